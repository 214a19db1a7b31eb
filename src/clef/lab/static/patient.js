// One patient of a cohort: their plausible plans, and a verdict on any change to their record.

import { answerArea } from "./api.js";
import { button, fill, h, percent, spoken, table } from "./dom.js";
import { picker } from "./picker.js";

const PERIODS = ["History", "Past", "Last"];
const ROLES = { immutable: "chronic", controllable: "controllable", intervention: "intervention", unclassified: "context" };
const MOST_CONCEPTS = 40;

function drawVerdict(body, { violations }) {
  fill(body, violations.length
    ? h("div", { class: "error", role: "status" }, h("b", {}, "Refused"),
      h("ul", {}, violations.map(({ feature, constraint, meaning, reason }) =>
        h("li", {}, h("b", {}, feature), `: ${reason} (${constraint}, ${meaning}).`))))
    : h("p", { class: "good", role: "status" }, h("b", {}, "Plausible. "), "This change breaks none of the three constraints."));
}

function recordEditor(source, patient, record) {
  const verdict = h("div"), changes = new Map(), cells = new Map();
  const area = answerArea(source, "verdict", verdict, (answer) => drawVerdict(verdict, answer));

  function update() {
    for (const [{ name, value }, cell] of cells) {
      const present = changes.get(name) ?? value;
      cell.textContent = present ? "● yes" : "no";
      cell.ariaPressed = String(Boolean(present));
      cell.classList.toggle("changed", changes.has(name));
    }
    if (changes.size) area.update({ patient, changes: Object.fromEntries(changes) });
    else area.idle("Switch any cell, or remove a chronic diagnosis, to see whether it could have happened.");
  }

  function replaceChanges(features) {
    changes.clear();
    for (const { name } of features) changes.set(name, 0);
    update();
  }

  function cell(feature) {
    cells.set(feature, button("", () => {
      if (!changes.delete(feature.name)) changes.set(feature.name, 1 - feature.value);
      update();
    }, { class: "cell", "aria-label": feature.name }));
    return cells.get(feature);
  }

  const has = (features) => features.some(({ value }) => value);
  const rank = (features) => Object.keys(ROLES).indexOf(features[0].role);
  const everything = [...Map.groupBy(record, ({ concept }) => concept).values()];
  const concepts = everything.toSorted((a, b) => (rank(a) === 3) - (rank(b) === 3) || has(b) - has(a))
    .slice(0, MOST_CONCEPTS).sort((a, b) => rank(a) - rank(b));
  const removals = concepts.filter((features) => features[0].role === "immutable" && has(features))
    .map((features) => button(`Remove ${features[0].concept}`, () => replaceChanges(features.filter(({ value }) => value))));
  const grid = table(["Concept", ...PERIODS], concepts.map((features) => [
    [features[0].concept, h("small", {}, ` ${ROLES[features[0].role]}`)],
    ...PERIODS.map((_, period) => features.filter((feature) => feature.period === period).map(cell)),
  ]), { class: "record" });
  update();
  return h("section", { class: "card" }, h("h3", {}, "Try a change to the record"),
    h("div", { class: "halves" },
      h("div", {}, grid, concepts.length < everything.length && h("small", {}, `${concepts.length} of ${everything.length} concepts.`)),
      h("div", {}, h("div", { class: "row" }, removals, button("Reset", () => replaceChanges([]))), area.element)));
}

export function patientView(panel, source, overview) {
  const body = h("div"), editor = h("div");
  const area = answerArea(source, "plans", body, ({ detail, risk, plans, summary, record }, { patient }) => {
    fill(body,
      h("div", { class: "row title" }, h("h2", {}, `Patient ${patient}`), h("span", {}, detail)),
      h("section", { class: "card" },
        h("h3", {}, `Predicted risk ${percent(risk)}. ${plans.length ? "Plausible plans that lower it:" : summary}`),
        plans.length > 0 && table(["Plan", "Expected risk", "Likeliest changes", "Risk with them"], plans.map((plan) => [
          spoken(plan.plan), percent(plan.risk - plan.expected_shift), spoken(plan.changes) || "none", percent(plan.counterfactual_risk),
        ]), { class: "plans" })));
    fill(editor, recordEditor(source, patient, record));
  });
  fill(panel, h("div", { class: "split" },
    h("aside", {}, picker({
      label: "Patient", placeholder: "Search by id or feature", source, view: "patients",
      onpick: ({ value }) => area.update({ patient: value }),
    })),
    h("div", { class: "content" }, area.element, editor)));
  area.update({ patient: overview.first });
}
