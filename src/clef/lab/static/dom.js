// The page is described afresh after every event, and only the differences reach the document.
// So a control keeps its focus, and a button outlives a redraw. Strings only ever become text.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = ["value", "checked"]; // set after the children, as a select needs its options

/**
 * Describes an element, such as `h("p.note", { role: "status" }, "Done")`. The attributes may be
 * left out. Children may be nested lists, and false or null is no child.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const hasAttributes = children[0]?.constructor === Object && !children[0].tag;
  const attributes = hasAttributes ? children.shift() : {};
  return { tag, attributes: { class: classes.join(" ") || null, ...attributes }, children };
}

let draw = () => {};
let isDue = false;
let isPressed = false;

/** Keeps `root` as `describe()` has it. */
export function mount(root, describe) {
  draw = () => patch(root, [describe()]);
  redraw();
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    if (!isPressed) draw();
  });
}

// An answer that arrived between press and release would move a button from under the pointer.
function release() {
  if (isPressed) redraw();
  isPressed = false;
}
addEventListener(
  "pointerdown",
  (event) => (isPressed = event.button === 0 && Boolean(event.target.closest("button"))),
);
addEventListener("click", release, true);
addEventListener("pointerup", () => setTimeout(release));
addEventListener("pointercancel", release);

/** Each child by its `key`, or else by its place in the nested lists. */
function* keyed(children, path = "") {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* keyed(child, `${path}${index}.`);
    else if (child !== false && child != null)
      yield [`${path}${child.attributes?.key ?? index}:${child.tag}`, child];
  }
}

function patch(parent, children) {
  const before = parent.drawn ?? new Map();
  parent.drawn = new Map();
  for (const [key, child] of keyed(children)) {
    const node = before.get(key) ?? create(child, parent);
    before.delete(key);
    parent.drawn.set(key, node);
    if (child.tag) update(node, child);
    else if (node.data !== String(child)) node.data = child;
  }
  for (const node of before.values()) node.remove();
  let next = parent.firstChild;
  for (const node of parent.drawn.values()) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create({ tag }, parent) {
  if (!tag) return document.createTextNode("");
  return tag === "svg" || parent.namespaceURI === SVG
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
}

function update(element, { attributes, children }) {
  const before = element.described ?? {};
  element.described = attributes;
  for (const name of Object.keys({ ...before, ...attributes })) {
    if (attributes[name] !== before[name] && !PROPERTIES.includes(name))
      setAttribute(element, name, attributes[name]);
  }
  if (!("serverHtml" in attributes)) patch(element, children);
  // A half-typed number, such as "0.", is left alone, and so is a list that is being browsed.
  const isInUse =
    element.type === "number" ||
    (element.tagName === "SELECT" && attributes.value === before.value);
  if (isInUse && element === document.activeElement) return;
  for (const name of PROPERTIES) {
    if (name in attributes && String(element[name]) !== String(attributes[name]))
      element[name] = attributes[name];
  }
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) element[name] = value && ((event) => thenRedraw(value(event)));
  else if (name === "style")
    element.style.cssText = value ?? ""; // which the security policy allows
  else if (name === "serverHtml")
    element.innerHTML = value; // escaped by the server's templates
  else if (name === "key" || value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

function thenRedraw(result) {
  redraw();
  if (result instanceof Promise) result.finally(redraw);
}
