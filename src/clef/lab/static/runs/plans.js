// Making plans: what can be done to the question, and the controls at the side that do it.

import { ask } from "../api.js";
import { button, field, removeButton, select, toggle, without } from "../controls.js";
import { h } from "../dom.js";
import { makePicker } from "../picker.js";

const LETTERS = ["A", "B", "C", "D"];
const MOST_PINNED = 6;
const KINDS = [
  ["give", "Give a treatment once"],
  ["rule", "Give it by a rule"],
  ["withhold", "Withhold a treatment"],
  ["dose", "Find a treatment's dose"],
  ["scale", "Scale a variable's concept"],
  ["hold", "Hold a variable at a level"],
];
const OF_A_VARIABLE = KINDS.filter(([kind]) => ["scale", "hold"].includes(kind));

/** Some wait for the server. `progress` counts those that are `waiting`, and holds any `error`. */
export function makeActions(source, question, futures, progress) {
  const { plan } = question.adding; // as it is now, even if another is chosen while one waits
  const add = (edit) => (question.plans[plan] ??= []).push({ at: 0, ...edit });

  function pin(variable) {
    question.pinned = [variable, ...without(question.pinned, variable)].slice(0, MOST_PINNED);
    question.page = 0;
  }

  /** The charts move only to make room for one that is not in view. */
  function show(variable) {
    if (!futures.value?.panels.some((panel) => panel.variable === variable)) pin(variable);
  }

  /** An action that starts from what the server suggests for a name. */
  const suggested = (view, act) => async (name) => {
    progress.error = null;
    progress.waiting++;
    await ask(source, view, { name }).then(
      (found) => act(name, found),
      (error) => (progress.error = error.message),
    );
    progress.waiting--;
  };

  return {
    add,
    pin,
    show,
    give: suggested("for-treatment", (name, { label, dose, unit, variable, is_detected }) => {
      add({ kind: "give", name, label, unit, amount: dose });
      if (is_detected) show(variable);
    }),
    rule: suggested("for-treatment", (name, { label, dose, unit, variable, when, every }) => {
      add({ kind: "rule", name, label, unit, amount: dose, when, every });
      show(variable);
    }),
    dose: suggested("for-treatment", (code, { label, unit, variable, low, high, lag }) => {
      question.dose = { code, label, unit, variable, low, high, lag };
    }),
    doseTarget: suggested("for-variable", (variable, { low, high }) =>
      Object.assign(question.dose ?? {}, { variable, low, high }),
    ),
    threshold: suggested("for-variable", (variable, { low }) => {
      if (!question.thresholds.some((each) => each.variable === variable))
        question.thresholds.push({ variable, sign: "<", value: low });
    }),
    hold: suggested("for-variable", (name, { held }) => {
      add({ kind: "hold", name, label: name, amount: held });
      show(name);
    }),
    withhold: (name, label) => add({ kind: "withhold", name, label }),
    scale(name) {
      add({ kind: "scale", name, label: name, amount: 0.5 });
      show(name);
    },
  };
}

function planButtons(question, looks) {
  const letters = Object.keys(question.plans).sort();
  const free = LETTERS.find((letter) => !letters.includes(letter));

  function choose(letter) {
    question.plans[letter] ??= [];
    question.adding.plan = letter;
  }

  function remove(letter) {
    delete question.plans[letter];
    if (question.adding.plan === letter) choose(without(letters, letter)[0] ?? LETTERS[0]);
  }

  return h(
    "div.row",
    { role: "group", "aria-label": "The plan to add to" },
    letters.map((letter) =>
      h(
        "span.plan",
        { key: letter, style: `--plan: ${looks[letter].colour}` },
        button(looks[letter].name, () => choose(letter), {
          "aria-pressed": String(letter === question.adding.plan),
        }),
        removeButton(looks[letter].name, () => remove(letter)),
      ),
    ),
    free && button("+ Plan", () => choose(free), { "aria-label": "Add a plan" }),
  );
}

export function makePlanControls(source, { looks, codes }) {
  const picker = makePicker(source);
  return (question, actions) => {
    const { kind } = question.adding;
    const isVariable = OF_A_VARIABLE.some(([each]) => each === kind);
    return [
      h("h3", "What if"),
      planButtons(question, looks),
      field("Action", select(question.adding, "kind", codes ? KINDS : OF_A_VARIABLE)),
      picker({
        label: isVariable ? "Variable" : "Treatment",
        placeholder: isVariable ? "Search by name" : "Search by name or brand",
        view: isVariable ? "variables" : "codes",
        onpick: ({ value, label }) => actions[kind](value, label),
      }),
      toggle(
        question,
        "rollout",
        "Roll out step by step, so that a scaled concept moves other variables",
      ),
    ];
  };
}
