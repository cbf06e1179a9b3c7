// Builds elements, and formats figures. A string only ever becomes a text node, so nothing in a run can be markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const figure = (value) => (value == null ? "" : Number(value.toPrecision(3)).toLocaleString("en", {maximumSignificantDigits: 3}));
const signed = (value) => (value > 0 ? "+" : "") + value.toFixed(2);
const percent = (value) => (value == null ? "" : `${Math.round(100 * value)}%`);
const note = (...text) => html("p", {class: "note"}, text);

function table(headings, rows) {
  const head = html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading))));
  return html("table", {}, head, html("tbody", {}, rows));
}

const row = (cells, attributes = {}) => html("tr", attributes, cells.map((cell) => html("td", {}, cell)));

function menu(label, choices, chosen, change) {
  const options = choices.map(([value, text]) => html("option", {value, selected: value === chosen}, text));
  return html("select", {"aria-label": label, change: (event) => change(event.target.value)}, options);
}

// All of the page's state is in the address, so that links and the back button work.
const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function address(changes) {
  return "#" + new URLSearchParams(Object.entries({...state(), ...changes}).filter(([, value]) => value != null));
}

const go = (changes) => (location.hash = address(changes));
