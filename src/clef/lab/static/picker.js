// A searchable list, after the ARIA combobox pattern. The server does the searching.

import { ask } from "./api.js";
import { field } from "./controls.js";
import { h, redraw } from "./dom.js";
import { count } from "./format.js";

// A list closes on the first click of a double click, so the second would land on what is beneath.
let hasJustPicked = false;
for (const type of ["mousedown", "click"]) {
  addEventListener(
    type,
    (event) => {
      if (event.detail < 2) hasJustPicked = false;
      if (!hasJustPicked) return;
      event.preventDefault();
      event.stopPropagation();
    },
    true,
  );
}

let made = 0;

/**
 * Returns a function that describes the picker. Of its options, `view` names the search, `onpick`
 * is given the match, and with `isFree` any criterion can be entered as typed.
 */
export function makePicker(source) {
  const id = `picker-${made++}`;
  let text = "";
  let found = null;
  let active = 0;
  let latest = null;
  let isEntering = false;

  async function search(view) {
    const asked = (latest = ask(source, view, { text }).catch((error) => ({
      matches: [],
      problem: error.message,
    })));
    const answer = await asked;
    if (asked === latest) [found, active] = [answer, 0];
  }

  function close() {
    found = latest = null;
  }

  return ({ label, placeholder, view, onpick, isFree = false }) => {
    const matches = found?.matches ?? [];
    const more = found?.total - matches.length;

    function pick(match) {
      text = "";
      close();
      const done = onpick(match);
      redraw();
      return done;
    }

    async function enter() {
      const typed = text.trim();
      const row = active;
      isEntering = true;
      const listed = (await latest)?.matches ?? [];
      isEntering = false;
      const isWhole = row === 0 && /[=<>]./.test(typed); // age>=6 is not age>=64
      if (isFree && typed && (isWhole || !listed.length)) return pick({ value: typed });
      return listed.length ? pick(listed[Math.min(row, listed.length - 1)]) : undefined;
    }

    function onkeydown(event) {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.key === "Escape") return close();
      if (event.key === "Enter") return isEntering || enter();
      if (!step) return undefined;
      event.preventDefault();
      if (!matches.length) return search(view);
      active = (active + step + matches.length) % matches.length;
      return document.getElementById(`${id}-${active}`).scrollIntoView({ block: "nearest" });
    }

    const option = (match, index) =>
      h(
        "li",
        {
          id: `${id}-${index}`,
          role: "option",
          "aria-selected": String(index === active),
          onclick() {
            hasJustPicked = true;
            return pick(match);
          },
        },
        h("b", match.label),
        h("small", match.detail),
      );

    const remark = (words) => h("li", { role: "presentation" }, words);
    return h(
      "div.picker",
      { "aria-busy": String(isEntering) },
      field(
        label,
        h("input", {
          type: "text",
          role: "combobox",
          placeholder,
          value: text,
          autocomplete: "off",
          spellcheck: "false",
          "aria-controls": id,
          "aria-expanded": String(found !== null),
          "aria-autocomplete": "list",
          "aria-activedescendant": matches.length > 0 && `${id}-${active}`,
          onclick: () => search(view),
          onblur: close,
          onkeydown,
          oninput({ target }) {
            [text, active] = [target.value, 0];
            return search(view);
          },
        }),
      ),
      // Pressing the list must leave the focus in the input.
      h(
        "ul",
        {
          id,
          role: "listbox",
          hidden: !found,
          "aria-label": label,
          tabindex: -1,
          onmousedown: (event) => event.preventDefault(),
        },
        matches.map(option),
        found &&
          !matches.length &&
          remark(
            found.problem ?? (isFree ? "Press Enter to use it as typed." : "Nothing matches."),
          ),
        more > 0 && remark(`${count(more)} more. Type to narrow.`),
      ),
    );
  };
}
