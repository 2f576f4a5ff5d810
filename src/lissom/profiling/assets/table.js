// The rows, sorted and filtered. Browsers lay out long tables slowly, so they come in pages.

const PAGE_ROWS = 250;
const figure = (title, key, format) => ({ title, value: (row) => row[key], format });
const words = (title, value) => ({ title, value, format: String, isText: true });
const fixed = (scale, digits) => (value) => (value * scale).toFixed(digits);

const orderColumn = figure("#", "order", String);
const nameColumn = words("Kernel", (row) => row.name);
const totalColumn = figure("Total, ms", "seconds", fixed(1e3, 3));
const shareColumn = figure("Share", "share", (share) => percent(share, 1));
const columns = [
  orderColumn,
  nameColumn,
  figure("Calls", "calls", count),
  totalColumn,
  shareColumn,
  figure("Mean, µs", "mean_seconds", fixed(1e6, 1)),
  figure("Min, µs", "min_seconds", fixed(1e6, 1)),
  figure("Max, µs", "max_seconds", fixed(1e6, 1)),
  figure("GFLOP/s", "gflops", fixed(1, 1)),
  figure("of limit", "gflops_of_limit", percent),
  figure("GB/s", "gbps", fixed(1, 1)),
  figure("of limit", "gbps_of_limit", percent),
  ...report.metrics.map((title, i) => ({ title, value: (row) => row.metrics[i], format: count })),
  words("Nodes", (row) => row.nodes.join(", ") || null),
  words("Shapes", (row) => shapes(row) || null),
  words("Device", (row) => row.device),
];
const listing = { column: totalColumn, ascending: false, first: 0 };
const collate = new Intl.Collator("en", { numeric: true }).compare;

// Empty cells come last in both directions.
function listedRows() {
  const { column, ascending } = listing;
  const compare = column.isText ? collate : (a, b) => a - b;
  const keyed = state.rows.filter(matches).map((row) => [column.value(row), row]);
  keyed.sort(([a], [b]) =>
    a === null || b === null ? (a === null) - (b === null) : compare(a, b) * (ascending ? 1 : -1));
  return keyed.map(([, row]) => row);
}

function cell(column, row) {
  const value = column.value(row), text = value === null ? "" : column.format(value);
  const node = html("td", column.isText ? { class: "text", title: text } : {}, text);
  if (column === nameColumn) node.prepend(swatch(row));
  if (column === shareColumn) {
    node.className = "share";
    node.style.setProperty("--share", row.share);
  }
  return node;
}

function drawTable() {
  const rows = listedRows(), shown = rows.slice(listing.first, listing.first + PAGE_ROWS);
  const line = (row) => mark(html("tr", { tabindex: 0 }, ...columns.map((c) => cell(c, row))), row);
  byId("rows").replaceChildren(...shown.map(line));
  byId("scroller").scrollTop = 0;
  const last = listing.first + shown.length;
  byId("pages").hidden = shown.length === rows.length;
  byId("range").textContent = `${count(listing.first + 1)} to ${count(last)}`;
  byId("previous").disabled = listing.first === 0;
  byId("next").disabled = last === rows.length;
  const total = (key) => rows.reduce((sum, row) => sum + row[key], 0);
  byId("table-note").textContent =
    `${count(rows.length)} of ${count(state.rows.length)} rows: ` +
    `${duration(total("seconds"))}, ${percent(total("share"), 1)} of the time.`;
  columns.forEach((column, i) => {
    const direction = listing.ascending ? "ascending" : "descending";
    byId("head").children[i].ariaSort = column === listing.column ? direction : null;
  });
}

function listFrom(first) {
  listing.first = first;
  drawTable();
}

function sortBy(column) {
  const risesFirst = column.isText || column === orderColumn;
  listing.ascending = column === listing.column ? !listing.ascending : risesFirst;
  listing.column = column;
  listFrom(0);
}

// Scrolls the table alone: the page stays under the pointer.
function revealSelected() {
  const rows = listedRows(), exact = rows.findIndex(isExact);
  const index = exact < 0 ? rows.findIndex(isSelected) : exact;
  if (index < 0) return;
  const place = index % PAGE_ROWS;
  listFrom(index - place);
  const scroller = byId("scroller");
  scroller.scrollTop = byId("rows").children[place].offsetTop - scroller.clientHeight / 3;
}

function setUpTable() {
  for (const column of columns) {
    const button = html("button", {}, column.title);
    button.onclick = () => sortBy(column);
    byId("head").append(html("th", { scope: "col", class: column.isText ? "text" : "" }, button));
  }
  byId("previous").onclick = () => listFrom(listing.first - PAGE_ROWS);
  byId("next").onclick = () => listFrom(listing.first + PAGE_ROWS);
}
