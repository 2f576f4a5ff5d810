// Speed against arithmetic intensity, under the two measured limits.

const PLOT = { left: 56, top: 8, bottom: 254, height: 290, largestRadius: 15 };
const intensity = (row) => row.operations / row.bytes;
const isPlotted = (row) => row.gflops > 0 && row.bytes > 0;

// From `from` to `to` in pixels, with some room around the values.
function logScale(values, from, to) {
  const logs = values.map(Math.log10).sort((a, b) => a - b);
  const low = logs[0] - 0.3, high = logs.at(-1) + 0.3;
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power++) {
    for (const factor of high - low < 3 ? [1, 2, 5] : [1]) ticks.push(factor * 10 ** power);
  }
  const least = 10 ** low, most = 10 ** high;
  const at = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  return { at, least, most, ticks: ticks.filter((tick) => least <= tick && tick <= most) };
}

function drawRoofline() {
  const plot = byId("roofline"), { left, top, bottom, height } = PLOT;
  const right = plot.clientWidth - 16, { gflops, gbps } = report.limits, ridge = gflops / gbps;
  // The small ones come last, and so on top.
  const rows = slowestFirst(state.rows.filter(isPlotted));
  const x = logScale([ridge / 5, ridge * 5, ...rows.map(intensity)], left, right);
  const y = logScale([gflops / 5, gflops, ...rows.map((row) => row.gflops)], bottom, top);

  const foot = Math.max(x.least, y.least / gbps);
  const corners = [[foot, foot * gbps], [ridge, gflops], [x.most, gflops]];
  const roof = corners.map(([across, up]) => [x.at(across), y.at(up)]);
  const [[footX, footY], [ridgeX, ridgeY]] = roof;
  const slope = (Math.atan2(ridgeY - footY, ridgeX - footX) * 180) / Math.PI;
  const turned = (atX, atY, degrees, text) =>
    svg("g", { transform: `translate(${atX} ${atY}) rotate(${degrees})` }, text);
  const point = (row) => {
    const r = Math.max(PLOT.largestRadius * Math.sqrt(row.seconds / rows[0].seconds), 3);
    return mark(svg("circle", { cx: x.at(intensity(row)), cy: y.at(row.gflops), r }), row);
  };

  plot.setAttribute("height", height);
  plot.replaceChildren(
    ...x.ticks.flatMap((tick) => [
      gridLine(x.at(tick), top, x.at(tick), bottom),
      label(x.at(tick), bottom + 15, "middle", rounded(tick)),
    ]),
    ...y.ticks.flatMap((tick) => [
      gridLine(left, y.at(tick), right, y.at(tick)),
      label(left - 6, y.at(tick) + 4, "end", rounded(tick)),
    ]),
    label((left + right) / 2, height - 3, "middle", "Arithmetic intensity, FLOP per byte"),
    turned(11, (top + bottom) / 2, -90, label(0, 0, "middle", "GFLOP/s")),
    svg("polyline", { points: roof.join(" "), class: "roof" }),
    turned(ridgeX, ridgeY, slope, label(-16, -7, "end", `memory: ${rounded(gbps)} GB/s`)),
    label(ridgeX + 8, ridgeY - 7, "start", `arithmetic: ${rounded(gflops)} GFLOP/s`),
  );
  for (const row of rows) plot.append(point(row));
  byId("roofline-note").textContent = rooflineNote(rows);
}

function rooflineNote(plotted) {
  const others = state.rows.filter((row) => isKernel(row) && !isPlotted(row));
  const share = percent(others.reduce((sum, row) => sum + row.share, 0), 1);
  return [
    plotted.length ? "Area shows time." : "No kernel to plot.",
    plotted.some((row) => row.gbps_of_limit > 1) ? "Cached data can beat the memory limit." : "",
    others.length
      ? `Left out, with no operations: ${count(others.length)} (${share} of the time).`
      : "",
  ].join(" ");
}
