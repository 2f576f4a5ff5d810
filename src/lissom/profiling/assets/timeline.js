// The last run, with a lane for each device.

const AXIS = 20, LANE = 40, LETTER_WIDTH = 7.3, SHORTEST_VIEW = 1e-7;
const timeline = byId("timeline");
const devices = [...new Set(report.calls.map((row) => row.device))];
const runEnd = report.timeline.reduce(
  (end, [, start, seconds]) => Math.max(end, start + seconds), SHORTEST_VIEW);
const view = { start: 0, span: runEnd };
const secondsOf = new WeakMap();

function drawTimeline() {
  if (!report.timeline.length) return;
  const width = timeline.clientWidth, height = AXIS + LANE * devices.length;
  const x = (time) => ((time - view.start) / view.span) * width;
  const parts = timeAxis(x, width, height);
  // Calls within one pixel are drawn once, but a dimmed one never hides one that is not.
  const drawnTo = new Map();
  for (const [index, start, seconds] of report.timeline) {
    if (start > view.start + view.span || start + seconds < view.start) continue;
    const row = report.calls[index], lane = devices.indexOf(row.device);
    const left = clamp(x(start), 0, width - 1), right = Math.min(x(start + seconds), width);
    const layer = 2 * lane + isDimmed(row);
    if (right < drawnTo.get(layer)) continue;
    drawnTo.set(layer, Math.max(right, left + 1));
    const y = AXIS + LANE * lane, length = Math.max(right - left - 0.5, 1);
    const bar = mark(svg("rect", { x: left, y, width: length, height: LANE - 4 }), row);
    secondsOf.set(bar, seconds);
    parts.push(bar);
    const room = Math.floor((length - 6) / LETTER_WIDTH);
    if (room < 6 || isDimmed(row)) continue;
    const name = shortened(row.name, room);
    parts.push(svg("text", { x: left + 4, y: y + LANE / 2 + 2, class: "name" }, name));
  }
  timeline.setAttribute("height", height);
  timeline.replaceChildren(...parts);
}

// Kernels' names often differ only in the number at the end.
const shortened = (name, room) =>
  name.length > room ? `${name.slice(0, room - 4)}…${name.slice(-3)}` : name;

function timeAxis(x, width, height) {
  const least = (view.span * 90) / Math.max(width, 1), power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const [scale, unit] = timeUnit(view.start + view.span);
  const parts = [];
  for (let tick = Math.ceil(view.start / step); x(tick * step) < width - 50; tick++) {
    const left = x(tick * step), text = `${+(tick * step * scale).toPrecision(10)} ${unit}`;
    parts.push(gridLine(left, 2, left, height), label(left + 4, 13, "start", text));
  }
  return parts;
}

function pan(fraction) {
  view.start = clamp(view.start + fraction * view.span, 0, runEnd - view.span);
  drawTimeline();
}

function zoom(factor, anchor = 0.5) {
  const span = clamp(view.span / factor, SHORTEST_VIEW, runEnd);
  view.start += anchor * (view.span - span);
  view.span = span;
  pan(0);
}

function timelineNote() {
  const kept = report.timeline.length;
  if (!kept) return "This report has no timeline.";
  const part = kept < report.events
    ? `Cut short: the first ${count(kept)} of the last run's ${count(report.events)} events.`
    : `The last run, ${duration(runEnd)}.`;
  return `${part} Scroll to zoom, and drag to move.`;
}

function setUpTimeline() {
  byId("timeline-note").textContent = timelineNote();
  byId("zoom").hidden = timeline.toggleAttribute("hidden", !report.timeline.length);
  byId("zoom-in").onclick = () => zoom(2);
  byId("zoom-out").onclick = () => zoom(0.5);
  byId("zoom-reset").onclick = () => zoom(0);
  timeline.onwheel = (event) => {
    const { left, width } = timeline.getBoundingClientRect();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / width);
    else if (event.deltaY > 0 && view.span === runEnd) return; // the page scrolls instead
    else zoom(2 ** (-event.deltaY / 200), (event.clientX - left) / width);
    event.preventDefault();
  };
  timeline.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
    const fraction = { ArrowLeft: -0.2, ArrowRight: 0.2 }[event.key];
    if (factor) zoom(factor);
    if (fraction) pan(fraction);
  };
  let grip = null;
  timeline.onpointerdown = (event) => (grip = event.clientX);
  timeline.onpointerleave = () => (grip = null);
  timeline.onpointermove = (event) => {
    if (!event.buttons || grip === null) return;
    // A click may wobble. Past that the pointer is captured, so the release selects nothing.
    if (!timeline.hasPointerCapture(event.pointerId) && Math.abs(event.clientX - grip) < 4) return;
    timeline.setPointerCapture(event.pointerId);
    pan((grip - event.clientX) / timeline.clientWidth);
    grip = event.clientX;
  };
}
