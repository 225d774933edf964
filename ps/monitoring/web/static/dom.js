// Builds and updates the document. Strings only ever become text nodes or attribute values, so a
// name cannot become markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

const builder = (create) => (selector, ...children) => {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  node.classList.add(...classes);
  const { style = {}, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  // The Content-Security-Policy refuses style attributes, but not this.
  Object.assign(node.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
};

/** h("td.number", {title: "…"}, "text", node, [more]). Children that are falsy are left out. */
export const h = builder((tag) => document.createElement(tag));
export const svg = builder((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

/** Changes only what differs, which keeps focus, selection and scrolling, and saves repainting. */
export function fill(parent, ...children) {
  const wanted = present(children).map((each) => (each instanceof Node ? each : new Text(each)));
  const existing = [...parent.childNodes];
  wanted.forEach((node, k) => (existing[k] ? update(existing[k], node) : parent.append(node)));
  existing.slice(wanted.length).forEach((node) => node.remove());
}

const filledFor = new WeakMap();

/** As `fill`, for what seldom changes: `build` is called only if `key` is a new one. */
export function fillFor(key, parent, build) {
  // Times are written differently after midnight.
  const text = JSON.stringify([key, new Date().getDate()]);
  if (filledFor.get(parent) !== text) fill(parent, build());
  filledFor.set(parent, text);
}

function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeName !== wanted.nodeName) {
    node.replaceWith(wanted);
  } else if (node instanceof Text) {
    node.data = wanted.data;
  } else {
    for (const name of node.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (node.getAttribute(name) === value) continue;
      if (name === "style") node.style.cssText = value;
      else node.setAttribute(name, value);
    }
    fill(node, [...wanted.childNodes]);
  }
}

export function show(id, visible) {
  byId(id).toggleAttribute("hidden", !visible);
}

export function table(header, rows) {
  const cells = present(header).map((each) => (each instanceof Node ? each : h("th", each)));
  return h("div.scroll", h("table", h("thead", h("tr", cells)), h("tbody", rows)));
}

export const heading = (title, aside) =>
  h("div.heading", h("h2", title), aside && h("span.faint", aside));

export const swatch = (colour) => h("span.swatch", { style: { background: colour } });

const COLOURS = ["#2f7ed8", "#e8833a", "#1fa37a", "#b362d6", "#2aa9bd", "#a8952b", "#7d8896", "#d6527c"];

export const colour = (k) => COLOURS[k % COLOURS.length];
