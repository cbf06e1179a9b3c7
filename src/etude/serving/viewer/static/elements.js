// Builds elements. A string only ever becomes a text node, so nothing in a run can be markup.

// A handler, such as `onclick`, must use its event's target: `patch` may move it to an element that is already shown.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (...text) => html("p", {class: "note"}, text);

const problem = (...text) => html("p", {class: "problem", role: "alert"}, text);

const problemList = (texts) => html("div", {class: "problems"}, [...new Set(texts)].map((text) => problem(text)));

// A page's heading can take the focus, which goes there when the element that had it is gone.
const heading = (...text) => html("h2", {tabindex: -1}, text);

const section = (title, ...content) => html("section", {"data-key": title}, html("h3", {}, title), content);

const folded = (title, ...content) => html("details", {"data-key": title}, html("summary", {}, title), content);

const badge = (text, kind = text) => html("span", {class: `badge ${kind.replaceAll(" ", "-")}`}, text);

const badges = (tags) => tags.map((tag) => [badge(tag), " "]);

// Each entry is a term and its description.
function definitions(entries) {
  return html("dl", {}, entries.map(([term, description]) => [html("dt", {}, term), html("dd", {}, description)]));
}

// Each choice is a value and its text.
function menu(label, choices, chosen, choose) {
  const options = choices.map(([value, text]) => html("option", {value, selected: value === chosen}, text));
  return html("select", {"aria-label": label, onchange: (event) => choose(event.target.value)}, options);
}

function checkbox(label, isChecked, change) {
  const onchange = (event) => change(event.target.checked);
  return html("input", {type: "checkbox", "aria-label": label, checked: isChecked, onchange});
}
