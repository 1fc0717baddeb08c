// Building elements. A string always becomes a text node, so nobody's name can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | (() => unknown)>} Attributes */

const SVG_TAGS = ["svg", "circle", "path", "polyline", "text"];

/**
 * @param {string} selector A tag and its classes, as in `button.quiet`.
 * @param {Attributes} attributes A function is the click handler. `tint` sets the CSS `--tint`.
 * @param {(Child | Child[])[]} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === undefined) continue;
    if (typeof value === "function") element.onclick = value;
    else if (name === "tint") element.style.setProperty("--tint", String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {(Child | Child[])[]} children */
function nodes(children) {
  return children.flat().flatMap((child) => {
    if (!child) return [];
    return typeof child === "string" ? new Text(child) : child;
  });
}

/**
 * Makes `parent` show `children`. It keeps the elements that it can, so that a refresh loses no
 * focus, selection or half-made click. An element is never kept for another `data-key`.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function render(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  wanted.forEach((fresh, place) => {
    const old = parent.childNodes[place];
    if (old?.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh)) update(old, fresh);
    else parent.insertBefore(fresh, old ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * @param {Node} old
 * @param {Node} fresh Of the same kind.
 */
function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const [kept, model] = /** @type {HTMLElement[]} */ ([old, fresh]);
  for (const name of kept.getAttributeNames()) {
    if (!model.hasAttribute(name)) kept.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    // The page's policy forbids the attribute, and allows the property.
    if (name === "style") kept.style.cssText = value;
    else if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  kept.onclick = model.onclick;
  render(kept, [...model.childNodes]);
}

/**
 * An element that the page's HTML is known to have.
 * @param {string} id
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}
