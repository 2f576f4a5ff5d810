// Ties the views together: the selection, its details, the tooltip and the filter.

const TOOLTIP_NODES = 5;

function describe(row, { mostNodes = Infinity, seconds } = {}) {
  const rate = (key, unit) =>
    row[key] ? `${rounded(row[key])} ${unit}, ${percent(row[`${key}_of_limit`])} of the limit` : "";
  const calls = `${count(row.calls)} call${row.calls === 1 ? "" : "s"}`;
  const nodes = row.nodes.slice(0, mostNodes), hidden = row.nodes.length - nodes.length;
  const metrics = row.metrics.map((value) => (value === null ? "" : count(value)));
  const facts = [
    ["This call", seconds === undefined ? "" : duration(seconds)],
    ["Total", `${duration(row.seconds)} in ${calls}, ${percent(row.share, 1)} of the time`],
    ["Arithmetic", rate("gflops", "GFLOP/s")],
    ["Memory", rate("gbps", "GB/s")],
    ...report.metrics.map((name, i) => [name, metrics[i]]),
    ["Inputs", row.inputs.join("\n")],
    ["Outputs", row.outputs.join("\n") + (row.shapes_vary ? " (varies)" : "")],
    ["Nodes", [...nodes, ...(hidden ? [`and ${count(hidden)} more`] : [])].join("\n")],
  ];
  const items = facts
    .filter(([, text]) => text)
    .flatMap(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]);
  return [html("h3", {}, swatch(row), row.name), html("dl", {}, ...items)];
}

function drawDetails() {
  const row = state.selected ?? slowestFirst(state.rows.filter(matches))[0];
  const [title, note] = state.selected
    ? ["Selected", "Click it again, or press Escape, to clear."]
    : ["Slowest", row ? "Click a kernel in any view to select it." : "There are no rows."];
  byId("details-title").textContent = title;
  byId("details-note").textContent = note;
  byId("details").replaceChildren(...(row ? describe(row) : []));
}

function select(row) {
  state.selected = row === state.selected ? null : row;
  document.querySelectorAll(".mark").forEach(highlight);
  drawTimeline();
  drawDetails();
}

function showTooltip(event) {
  const tooltip = byId("tooltip"), row = event.target.closest("svg") && rowAt(event);
  tooltip.hidden = !row;
  if (!row) return;
  const seconds = secondsOf.get(event.target);
  tooltip.replaceChildren(...describe(row, { mostNodes: TOOLTIP_NODES, seconds }));
  const { clientWidth, clientHeight } = document.documentElement;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const fitsBelow = event.clientY + 18 + height < clientHeight;
  tooltip.style.left = `${clamp(event.clientX + 12, 0, clientWidth - width - 4)}px`;
  tooltip.style.top = `${Math.max(event.clientY + (fitsBelow ? 18 : -height - 12), 0)}px`;
}

function drawPlots() {
  drawTimeline();
  drawRoofline();
}

function applyControls() {
  state.rows = byId("by-site").checked ? report.calls : report.kernels;
  state.words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  listFrom(0);
  drawDetails();
  drawPlots();
}

byId("summary").append(...report.summary.map((line) => html("p", {}, line)));
byId("notes").append(...report.notes.map((note) => html("li", {}, note)));
setUpTimeline();
setUpTable();
applyControls();

document.oninput = applyControls;
document.onpointermove = showTooltip;
document.onscroll = () => (byId("tooltip").hidden = true);
window.onresize = drawPlots;
document.onclick = (event) => {
  if (!rowAt(event)) return;
  const inPlot = event.target.closest("svg");
  select(rowAt(event));
  if (inPlot) revealSelected();
};
document.onkeydown = (event) => {
  if (event.key === "Escape") select(null);
  if (rowAt(event) && ["Enter", " "].includes(event.key)) {
    event.preventDefault();
    select(rowAt(event));
  }
};
