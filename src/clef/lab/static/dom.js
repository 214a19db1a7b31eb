// Elements and numbers. Strings only ever become text nodes, so users' text stays text.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export const h = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces an element's children. Nested lists are flattened, and false or null is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

export const options = (pairs) => pairs.map(([value, label]) => h("option", { value }, label));

export const table = (columns, rows, attributes = {}) =>
  h("table", attributes,
    h("thead", {}, h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, rows.map(([first, ...cells]) =>
      h("tr", {}, h("th", { scope: "row" }, first), cells.map((cell) => h("td", {}, cell))))));

/** Buttons that each show one panel, which is built when it is first chosen. */
export function tabs(bar, host, entries) {
  const panels = [];
  const choose = (chosen) => {
    panels[chosen] ??= host.appendChild(h("div"));
    panels.forEach((panel, index) => (panel.hidden = index !== chosen));
    buttons.forEach((tab, index) => tab.setAttribute("aria-current", index === chosen));
    if (!panels[chosen].hasChildNodes()) entries[chosen][1](panels[chosen]);
  };
  const buttons = entries.map(([label], index) => button(label, () => choose(index)));
  fill(bar, buttons);
  choose(0);
}

const minus = (text) => text.replace("-", "−");
export const count = (value) => value.toLocaleString("en");
export const number = (value, digits = 4) =>
  minus((value + 0).toLocaleString("en", { maximumSignificantDigits: digits }));
export const signed = (value, decimals) =>
  minus(value.toLocaleString("en", {
    signDisplay: "exceptZero", minimumFractionDigits: decimals, maximumFractionDigits: decimals,
  }));
export const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
export const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** "Insulin@past" as "Insulin in Past", and "N17_last=0" as "no N17 in Last". */
export const spoken = (text) => text.replace(/([^\s;]+)[@_](history|past|last)\b(=[01])?/gi,
  (_, concept, period, value) => `${value === "=0" ? "no " : ""}${concept} in ${capital(period)}`);
