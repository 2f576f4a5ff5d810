// What the views share. Text enters the page only as text nodes, and never as markup.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const state = { rows: report.kernels, selected: null, words: [] };

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("timeline").namespaceURI, tag), attributes, children);
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const gridLine = (x1, y1, x2, y2) => svg("line", { x1, y1, x2, y2, class: "grid" });

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const slowestFirst = (rows) => [...rows].sort((a, b) => b.seconds - a.seconds);
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format;
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const percent = (share, digits = 0) => `${(share * 100).toFixed(digits)}%`;
const timeUnit = (seconds) =>
  seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];

function duration(seconds) {
  const [scale, unit] = timeUnit(seconds);
  return `${rounded(seconds * scale)} ${unit}`;
}

function shapes(row) {
  if (!row.outputs.length) return "";
  const note = row.shapes_vary ? " (varies)" : "";
  return `${row.inputs.join(", ")} → ${row.outputs.join(", ")}${note}`;
}

// The slowest kernels each get a colour, and the rest share a grey.
const PALETTE = [
  "#5b9cf0", "#f29b4b", "#4dbd92", "#e87b8a", "#ad8fe8", "#dcc04a", "#52c0d6", "#c29a7c",
];
const isKernel = (row) => row.kind === "kernel";
const ranking = [...new Set(slowestFirst(report.kernels.filter(isKernel)).map((row) => row.name))];
const colors = new Map(PALETTE.map((color, rank) => [ranking[rank], color]));

function colored(node, row) {
  node.style.setProperty("--color", colors.get(row.name) ?? "#9aa3b0");
  return node;
}
const swatch = (row) => colored(html("span", { class: "swatch" }), row);

for (const rows of [report.calls, report.kernels]) {
  rows.forEach((row, index) => {
    row.order = index + 1;
    row.searched = [row.name, row.device, shapes(row), ...row.nodes].join("\n").toLowerCase();
  });
}

const matches = (row) => state.words.every((word) => row.searched.includes(word));
const isSelected = (row) => row.name === state.selected?.name;
const isExact = (row) =>
  row === state.selected || (row.site !== null && row.site === state.selected?.site);
const isDimmed = (row) => !matches(row) || (state.selected !== null && !isSelected(row));

// A mark is an element of any view that stands for a row, and selects it when clicked.
const rowOf = new WeakMap();
const rowAt = (event) => rowOf.get(event.target.closest(".mark"));

function mark(node, row) {
  rowOf.set(node, row);
  node.classList.add("mark");
  return highlight(colored(node, row));
}

function highlight(node) {
  const row = rowOf.get(node);
  node.classList.toggle("selected", isSelected(row));
  node.classList.toggle("exact", isExact(row));
  node.classList.toggle("dimmed", isDimmed(row));
  return node;
}
