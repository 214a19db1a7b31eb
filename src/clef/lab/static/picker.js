// A searchable list, after the ARIA combobox pattern. The server does the searching.

import { ask } from "./api.js";
import { count, field, fill, h } from "./dom.js";

let made = 0;

/** `view` names the search, or is a function that does. With `free`, any text can be entered. */
export function picker({ label, placeholder, source, view, onpick, free = false }) {
  const id = `picker-${made++}`;
  const list = h("ul", { id, role: "listbox", hidden: true, "aria-label": label, tabindex: -1 });
  let matches = [], active = 0, latest = Promise.resolve();

  const input = h("input", {
    type: "text", role: "combobox", placeholder, autocomplete: "off", spellcheck: "false",
    "aria-controls": id, "aria-expanded": "false", "aria-autocomplete": "list",
    oninput: search, onclick: search, onblur: () => expand(false), onkeydown,
  });
  list.onmousedown = (event) => event.preventDefault(); // keeps the focus in the input

  function expand(open) {
    list.hidden = !open;
    input.ariaExpanded = String(open);
  }

  function search() {
    const asked = (latest = ask(source, typeof view === "function" ? view() : view, { text: input.value })
      .catch((error) => ({ matches: [], problem: error.message }))
      .then((found) => asked === latest && show(found)));
  }

  function show(found) {
    matches = found.matches;
    const more = found.total - matches.length;
    const nothing = free ? "Press Enter to use it as typed." : "Nothing matches.";
    fill(list,
      matches.map((match, index) =>
        h("li", { id: `${id}-${index}`, role: "option", onclick: () => pick(match) },
          h("b", {}, match.value), h("small", {}, match.detail))),
      !matches.length && h("li", { role: "presentation" }, found.problem ?? nothing),
      more > 0 && h("li", { role: "presentation" }, `${count(more)} more. Type to narrow.`));
    expand(document.activeElement === input);
    highlight(0);
  }

  function highlight(index) {
    if (!matches.length) return input.removeAttribute("aria-activedescendant");
    active = (index + matches.length) % matches.length;
    matches.forEach((_, row) => (list.children[row].ariaSelected = String(row === active)));
    input.setAttribute("aria-activedescendant", `${id}-${active}`);
    list.children[active].scrollIntoView({ block: "nearest" });
  }

  function pick(match) {
    input.value = "";
    expand(false);
    onpick(match);
  }

  async function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (list.hidden) search();
      else highlight(active + step);
    } else if (event.key === "Escape") {
      expand(false);
    } else if (event.key === "Enter") {
      await latest;
      const typed = input.value.trim();
      const whole = free && active === 0 && /[=<>]./.test(typed); // age>=6 is not age>=64
      if (whole || (free && typed && !matches.length)) pick({ value: typed });
      else if (!list.hidden && matches.length) pick(matches[active]);
    }
  }

  return h("div", { class: "picker" }, field(label, input), list);
}
