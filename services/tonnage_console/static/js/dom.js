// Builds elements, and brings the page up to date with new ones. Strings only ever become text nodes.

const SVG = "http://www.w3.org/2000/svg";
const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

/**
 * Return an element. `tag` may end in classes, as in "td.number", and `properties` may be left out.
 *
 * A property is an attribute, one of EVENTS, `style` as an object, or `key`, by which `patch` recognises the
 * element among its siblings. Properties and children that are null, undefined or false are left out.
 */
export function h(tag, ...rest) {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElement(name), classes, rest);
}

/** Return an SVG element, as `h` returns an HTML one. */
export function svg(tag, ...rest) {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElementNS(SVG, name), classes, rest);
}

function fill(element, classes, rest) {
  const { class: more, style, key, ...properties } = rest[0]?.constructor === Object ? rest.shift() : {};
  if (more) classes.push(more);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(properties)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.key = key;
  element.append(...rest.flat(Infinity).filter(isPresent));
  return element;
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

/** Make `parent`'s children equal to `wanted`. Nodes are kept, and so are focus, selection and typing. */
export function patch(parent, wanted) {
  const focused = document.activeElement;
  patchChildren(parent, wanted);
  // Moving an element takes the focus from it.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

function patchChildren(parent, wanted) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const children = wanted.map((fresh) => {
    const kept = unused.get(identity(fresh))?.shift();
    if (kept) patchNode(kept, fresh);
    return kept ?? fresh;
  });
  for (const nodes of unused.values()) nodes.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function identity(node) {
  return `${node.nodeName} ${node.key ?? node.classList?.[0] ?? ""}`;
}

function patchNode(kept, fresh) {
  if (kept.nodeType === Node.TEXT_NODE) {
    if (kept.data !== fresh.data) kept.data = fresh.data;
    return;
  }
  for (const name of new Set([...kept.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (kept.getAttribute(name) !== fresh.getAttribute(name)) copyAttribute(kept, fresh, name);
  }
  for (const name of EVENTS) kept[name] = fresh[name];
  // Patching its options takes them from `fresh`, which then has no value.
  const chosen = fresh.nodeName === "SELECT" ? fresh.value : null;
  patchChildren(kept, [...fresh.childNodes]);
  if (chosen !== null && kept.value !== chosen) kept.value = chosen;
}

function copyAttribute(kept, fresh, name) {
  // The content security policy forbids setting `style` as an attribute.
  if (name === "style") kept.style.cssText = fresh.style.cssText;
  else if (fresh.hasAttribute(name)) kept.setAttribute(name, fresh.getAttribute(name));
  else kept.removeAttribute(name);
  if (name === "value" && kept.value !== fresh.value) kept.value = fresh.value;
}
