// Controls and small pieces of layout. An input shows `owner[name]`, and sets it at every key.

import { h } from "./dom.js";

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

export const link = (label, onclick, attributes = {}) =>
  button(label, onclick, { class: "quiet", ...attributes });

export const removeButton = (what, onclick) =>
  link("×", onclick, { class: "quiet remove", "aria-label": `Remove ${what}` });

export const chip = (label, onclick) =>
  button(`${label} ×`, onclick, { class: "chip", "aria-label": `Remove ${label}` });

export const field = (label, control) => h("label.field", h("span", label), control);

export const without = (list, item) => list.filter((other) => other !== item);

export const anyNumber = () => true;
export const isPositive = (value) => value > 0;
export const isNotNegative = (value) => value >= 0;

/** A number that it does not `accept` is ignored, and goes back to the last good one on leaving. */
export function numberInput(
  owner,
  name,
  { accepts = isPositive, mayBeEmpty = false, ...attributes } = {},
) {
  return h("input", {
    type: "number",
    step: "any",
    value: owner[name] ?? "",
    ...attributes,
    oninput({ target }) {
      if (Number.isFinite(target.valueAsNumber) && accepts(target.valueAsNumber))
        owner[name] = target.valueAsNumber;
      else if (mayBeEmpty && target.value === "" && !target.validity.badInput) owner[name] = null;
    },
    onblur() {}, // which redraws it
  });
}

export const slider = (owner, name, attributes) =>
  h("input", {
    type: "range",
    value: owner[name],
    oninput: ({ target }) => (owner[name] = target.valueAsNumber),
    ...attributes,
  });

export const textInput = (owner, name, attributes = {}) =>
  h("input", {
    type: "text",
    spellcheck: "false",
    autocomplete: "off",
    value: owner[name],
    oninput: ({ target }) => (owner[name] = target.value),
    ...attributes,
  });

export const toggle = (owner, name, label) =>
  h(
    "label.toggle",
    h("input", {
      type: "checkbox",
      checked: owner[name],
      onchange: ({ target }) => (owner[name] = target.checked),
    }),
    label,
  );

/** `choices` are pairs of any value and its label. */
export function select(owner, name, choices, { chosen = () => {}, ...attributes } = {}) {
  return h(
    "select",
    {
      value: Math.max(
        choices.findIndex(([value]) => value === owner[name]),
        0,
      ),
      ...attributes,
      onchange({ target }) {
        owner[name] = choices[target.selectedIndex][0];
        chosen();
      },
    },
    choices.map(([, label], index) => h("option", { value: index }, label)),
  );
}

export const table = (columns, rows, attributes = {}) =>
  h(
    "div.scroll",
    h(
      "table",
      attributes,
      h(
        "thead",
        h(
          "tr",
          columns.map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      h(
        "tbody",
        rows.map(([first, ...cells]) =>
          h(
            "tr",
            h("th", { scope: "row" }, first),
            cells.map((cell) => h("td", cell)),
          ),
        ),
      ),
    ),
  );

export const card = (title, ...content) => h("section.card", title && h("h3", title), content);

export const split = (controls, ...content) =>
  h("div.split", h("aside", controls), h("div.content", content));

export const heading = (title, about) => h("div.title", h("h2", title), h("span", about));

export const empty = (text) => h("p.empty", text);

/** Headline figures, each of a label, a value and a remark. */
export const tiles = (...figures) =>
  h(
    "dl.tiles",
    figures.map(([label, value, remark]) =>
      h("div", h("dt", label), h("dd", value), h("dd.small", remark)),
    ),
  );

export const verdictBadge = (verdict) => h("span.verdict", { "data-verdict": verdict }, verdict);
