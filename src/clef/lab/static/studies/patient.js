// One patient of a cohort: their plausible plans, and a verdict on any change to their record.

import { answerSection } from "../answer.js";
import { Answer } from "../api.js";
import { button, card, empty, heading, split, table } from "../controls.js";
import { h } from "../dom.js";
import { percent } from "../format.js";
import { makePicker } from "../picker.js";
import { PERIODS_EXPLAINED } from "./flow.js";

const PERIODS = ["History", "Past", "Last"];
const ROLES = {
  immutable: "chronic",
  controllable: "controllable",
  intervention: "intervention",
  unclassified: "context",
};
const MOST_CONCEPTS = 40;

const drawPlans = ({ patient, facts, risk, plans, summary }) => [
  heading(`Patient ${patient}`, facts.join(", ")),
  card(
    `Predicted risk ${percent(risk)}. ${plans.length ? "Plausible plans that lower it:" : summary}`,
    plans.length > 0 &&
      table(
        ["Plan", "Expected risk", "Likeliest changes", "Risk with them"],
        plans.map((plan) => [
          plan.plan,
          percent(plan.expected_risk),
          plan.changes.replaceAll("; ", "\n") || "none",
          percent(plan.counterfactual_risk),
        ]),
        { class: "plans" },
      ),
    h(
      "small",
      plans.length > 0 &&
        "These risks are the model's and have no interval. Before you trust a plan, check in " +
          "What if that its effect is detected. ",
      PERIODS_EXPLAINED,
    ),
  ),
];

const drawVerdict = ({ violations }) =>
  violations.length
    ? h(
        "div.error",
        { role: "status" },
        h("b", "Refused"),
        h(
          "ul",
          violations.map(({ feature, constraint, reason }) =>
            h("li", h("b", feature), `: ${reason} (${constraint}).`),
          ),
        ),
      )
    : h(
        "p.good",
        { role: "status" },
        h("b", "Plausible. "),
        "This change breaks none of the three constraints.",
      );

/** The concepts to list, by role, each as its features. Of too many, the patient's own are kept. */
function conceptsOf(record) {
  const has = (features) => features.some(({ value }) => value);
  const rank = ([{ role }]) => Object.keys(ROLES).indexOf(role);
  const isContext = ([{ role }]) => role === "unclassified";
  const all = [...Map.groupBy(record, ({ concept }) => concept).values()];
  const kept = all
    .toSorted((a, b) => isContext(a) - isContext(b) || has(b) - has(a))
    .slice(0, MOST_CONCEPTS);
  return { shown: kept.sort((a, b) => rank(a) - rank(b)), total: all.length };
}

function recordEditor(question, { patient, record }, verdict) {
  const coded = Object.fromEntries(record.map(({ name, value }) => [name, value]));
  const stated = (name) => question.changes[name] ?? coded[name];

  function set(name, value) {
    question.patient = patient;
    if (value === coded[name]) delete question.changes[name];
    else question.changes[name] = value;
  }

  function cell({ name, carried_from, is_unknown }) {
    const sources = stated(name) ? [] : carried_from.filter(stated);
    const isCarried = sources.length > 0 && !(name in question.changes);
    // A code that is only carried forward goes when the ones that it is carried from do.
    const flip = () =>
      isCarried ? sources.forEach((earlier) => set(earlier, 0)) : set(name, 1 - stated(name));
    const absent = is_unknown && !coded[name] ? "unknown" : "no";
    const present = isCarried ? "○ carried" : "● yes";
    const isPresent = isCarried || stated(name) === 1;
    return button(isPresent ? present : absent, flip, {
      class: name in question.changes ? "cell changed" : "cell",
      "aria-label": name,
      "aria-pressed": String(isPresent),
    });
  }

  const { shown, total } = conceptsOf(record);
  return card(
    "Try a change to the record",
    h(
      "div.halves",
      h(
        "div",
        table(
          ["Concept", ...PERIODS],
          shown.map((features) => [
            [features[0].title, h("small", ` ${ROLES[features[0].role]}`)],
            ...PERIODS.map((_, period) =>
              features.filter((feature) => feature.period === period).map(cell),
            ),
          ]),
          { class: "record" },
        ),
        h(
          "small",
          "A chronic code is carried forward from the period in which it was coded. ",
          shown.length < total && `${shown.length} of ${total} concepts.`,
        ),
      ),
      Object.keys(question.changes).length
        ? h(
            "div",
            button("Undo the changes", () => (question.changes = {})),
            answerSection(verdict, drawVerdict),
          )
        : empty(
            "Switch any cell, such as a chronic diagnosis, to see whether that could have " +
              "happened.",
          ),
    ),
  );
}

function build({ source }) {
  const [plans, verdict] = [new Answer(source, "plans"), new Answer(source, "verdict")];
  const [anyone, planned] = [makePicker(source), makePicker(source)];
  return (question) => {
    const { patient, changes } = question;
    const onpick = ({ value }) => Object.assign(question, { patient: value, changes: {} });
    plans.to({ patient });
    verdict.to(Object.keys(changes).length ? { patient, changes } : null);
    return split(
      [
        anyone({
          label: "Patient",
          placeholder: "An id, or diabetes age>=65",
          view: "patients",
          onpick,
        }),
        planned({
          label: "Patients with a plan",
          placeholder: "Most helped first",
          view: "planned",
          onpick,
        }),
        h("p.small", "Plans are searched for among the patients at the highest risk."),
      ],
      answerSection(plans, drawPlans),
      plans.value &&
        (patient ?? plans.value.patient) === plans.value.patient &&
        recordEditor(question, plans.value, verdict),
    );
  };
}

export const patient = { name: "Patient", start: () => ({ patient: null, changes: {} }), build };
