// Choosing the patients that a question is about.

import { chip, without } from "../controls.js";
import { h } from "../dom.js";
import { makePicker } from "../picker.js";

/** Returns a function that describes the controls for a question's `where`. */
export function makeSubgroupControls(source, view) {
  const picker = makePicker(source);
  return (question) => [
    picker({
      label: "Subgroup",
      placeholder: "Search, or type age>=65",
      view,
      isFree: true,
      onpick: ({ value }) => (question.where = [...without(question.where, value), value]),
    }),
    h(
      "div.row",
      question.where.length
        ? question.where.map((text) =>
            chip(text, () => (question.where = without(question.where, text))),
          )
        : h("small", "Everyone"),
    ),
  ];
}
