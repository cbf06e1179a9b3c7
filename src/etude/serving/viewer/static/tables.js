// Tables that never run off the window. One that is too wide is stacked: each row becomes a block of labelled cells.

// A column has a `title`, and `cell(row)` gives its content. It may `wrap` long text, and may have `sortBy(row)`.
// A column with no content is left out.
function table(name, columns, rows, keyOf) {
  const sorted = sortedRows(columns, rows);
  const cells = new Map(columns.map((column) => [column, sorted.map((row) => column.cell(row))]));
  const filled = columns.filter((column) => cells.get(column).some((content) => content != null));
  const body = sorted.map((row, n) => html("tr", {"data-key": keyOf(row)}, filled.map((column) =>
    html("td", {"data-label": column.title, class: column.wrap && "wrap"}, cells.get(column)[n]))));
  return html("table", {"aria-label": name, "data-key": name},
    html("thead", {}, html("tr", {}, filled.map(columnHeading))),
    html("tbody", {}, body));
}

function columnHeading({title, wrap, sortBy}) {
  const attributes = {scope: "col", class: wrap && "wrap", "data-key": title};
  if (!sortBy) return html("th", attributes, title);
  const {sort, order = "ascending"} = state();
  const next = sort === title && order === "descending" ? "ascending" : "descending";
  const button = html("button", {onclick: () => adjust({sort: title, order: next})}, title);
  return html("th", {...attributes, "aria-sort": sort === title && order}, button);
}

// Rows without a value come last in either order.
function sortedRows(columns, rows) {
  const {sort, order} = state();
  const sortBy = columns.find((column) => column.title === sort)?.sortBy;
  if (!sortBy) return rows;
  const sign = order === "descending" ? -1 : 1;
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", {numeric: true}) : a - b);
  const known = rows.filter((row) => sortBy(row) != null).sort((a, b) => sign * compare(sortBy(a), sortBy(b)));
  return [...known, ...rows.filter((row) => sortBy(row) == null)];
}

// The first cell of a row that opens an episode or a task.
const promptLink = (href, key, prompt) => html("a", {href, class: "prompt", "data-key": key}, prompt);

function fitTables() {
  for (const shown of document.querySelectorAll("table:not([data-stacked])")) {
    shown.toggleAttribute("data-stacked", shown.offsetWidth > shown.parentElement.clientWidth);
  }
}

function refitTables() {
  for (const shown of document.querySelectorAll("table")) shown.removeAttribute("data-stacked");
  fitTables();
}
