// Changes the shown elements to equal newly built ones. What is the same stays in place, and with it the focus, the
// selection, an open menu and the scroll.

const HANDLERS = ["onclick", "onchange", "oninput", "onpointermove", "onpointerleave"];

// The reader sets the first, and `fitTables` the second.
const KEPT_ATTRIBUTES = ["open", "data-stacked"];

// Only a node of the same identity is reused. `data-key` tells apart those that would be mistaken for each other.
function identityOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return JSON.stringify([node.nodeName, node.getAttribute("class"), node.dataset.key]);
}

function patch(shown, built) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== built.data) shown.data = built.data;
    return;
  }
  const {value, checked} = built;
  patchAttributes(shown, built);
  patchChildren(shown, [...built.childNodes]);
  for (const name of HANDLERS) {
    if (shown[name] !== built[name]) shown[name] = built[name];
  }
  if (shown.matches("input, select") && shown.value !== value) shown.value = value;
  if (shown.matches("input")) shown.checked = checked;
}

function patchAttributes(shown, built) {
  for (const name of shown.getAttributeNames()) {
    if (!built.hasAttribute(name) && !KEPT_ATTRIBUTES.includes(name)) shown.removeAttribute(name);
  }
  for (const {name, value} of built.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

function patchChildren(parent, built) {
  const unused = Map.groupBy(parent.childNodes, identityOf);
  const children = built.map((node) => {
    const reused = unused.get(identityOf(node))?.shift();
    if (reused) patch(reused, node);
    return reused ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}
