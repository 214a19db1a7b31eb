// The cohort's views that only show findings, which the server draws.

import { answerSection } from "../answer.js";
import { Answer } from "../api.js";
import { button, field, split, textInput } from "../controls.js";
import { h } from "../dom.js";
import { makePicker } from "../picker.js";

function findings({ name, title, about, suits, start = () => ({}), controls = () => null }) {
  function build({ source }) {
    const answer = new Answer(source, name.toLowerCase());
    const picker = makePicker(source);
    return (question) =>
      split(
        [h("p", about), controls(question, picker)],
        h("h2", title(answer.value)),
        answerSection(answer.to(question), ({ html }) => h("div", { serverHtml: html })),
      );
  }
  return { name, suits, start, build };
}

export const audit = findings({
  name: "Audit",
  suits: ({ has_constraints }) => has_constraints,
  title: () => "Patients for whom a naive counterfactual is implausible",
  about:
    "A tool that ignores time may erase a chronic diagnosis (P1), or make an abnormal result " +
    "normal with no treatment to explain it (P2). These are the patients at risk of that.",
});

export const graph = findings({
  name: "Graph",
  title: (answer) => (answer?.feature ? `The edges of ${answer.feature}` : "What depends on what"),
  about:
    "Each feature may depend on earlier ones. An intervention's change flows only along " +
    "these edges.",
  start: () => ({ feature: "" }),
  controls: (question, picker) => [
    picker({
      label: "Edges of one feature",
      placeholder: "Search features",
      view: "features",
      onpick: ({ value }) => (question.feature = value),
    }),
    question.feature !== "" && button("Show all", () => (question.feature = "")),
  ],
});

export const cascades = findings({
  name: "Cascades",
  title: () => "Chains of risk to the outcome",
  about:
    "Each step compares patients with and without the feature before it, crudely and adjusted.",
  start: () => ({ path: "" }),
  controls: (question, picker) => [
    field(
      "Your own path",
      textInput(question, "path", { placeholder: "Features, joined by commas" }),
    ),
    picker({
      label: "Add a step",
      placeholder: "Search features",
      view: "features",
      onpick: ({ value }) =>
        (question.path = [question.path.trim(), value].filter(Boolean).join(",")),
    }),
    question.path !== "" && button("Find the largest", () => (question.path = "")),
  ],
});
