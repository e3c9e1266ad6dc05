// Builds and updates elements. A string only ever becomes a text node or an attribute's value, so
// no text from a user, a worker or a model is read as markup.

export const byId = (id) => document.getElementById(id);

// Nested lists are flattened, and false is left out, so that `condition && child` is a child.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== false));
  return node;
}

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Gives `parent` these children. It changes only what differs, so that the reader's focus,
// selection and scrolling last from one poll to the next.
export function update(parent, ...children) {
  patchChildren(parent, html("div", {}, children));
}

function patchChildren(parent, wanted) {
  const nodes = [...wanted.childNodes];
  const oldNodes = [...parent.childNodes];
  nodes.forEach((node, i) => (oldNodes[i] ? patch(oldNodes[i], node) : parent.append(node)));
  for (const old of oldNodes.slice(nodes.length)) old.remove();
}

function patch(old, node) {
  if (old.isEqualNode(node)) return;
  if (node instanceof Text || old.nodeName !== node.nodeName || old.id !== node.id) {
    old.replaceWith(node);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    // Once a <details> is on the page, the reader decides whether it is open.
    if (name === "open") continue;
    if (node.hasAttribute(name)) old.setAttribute(name, node.getAttribute(name));
    else old.removeAttribute(name);
  }
  patchChildren(old, node);
}
