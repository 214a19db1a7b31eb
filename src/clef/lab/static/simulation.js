// What if a subgroup had been given, or spared, some interventions?

import { answerArea } from "./api.js";
import { button, capital, field, fill, h, options, percent, spoken } from "./dom.js";
import { direction, flowDiagram, points } from "./flow.js";
import { picker } from "./picker.js";

const tile = (label, value, note) => h("div", {}, h("dt", {}, label), h("dd", {}, value), h("dd", { class: "small" }, note));

function drawSimulation(body, { question, comparable, extrapolated, flow, html }, { where }) {
  const outcome = flow.nodes.find(({ feature }) => feature === "outcome");
  const verdict = { falls: "The outcome becomes rarer", rises: "The outcome becomes commoner", unclear: "The interval holds 0" };
  const details = h("div");
  details.innerHTML = html; // escaped by the server's templates
  fill(body,
    h("h2", {}, `What if we ${spoken(question)}${where.length ? `, where ${where.join(" and ")}` : ""}?`),
    h("p", { class: extrapolated ? "note" : null }, comparable),
    h("dl", { class: "tiles" },
      tile("Outcome, adjusted", `${percent(outcome.factual)} → ${percent(outcome.counterfactual)}`, "As it was, and as it would be"),
      tile("Change in points (95% interval)", points(outcome),
        capital([outcome.difference != null && verdict[direction(outcome)], outcome.caution].filter(Boolean).join(", but "))),
      tile("Crude association", `${percent(outcome.crude_as_asked)} vs ${percent(outcome.crude_others)}`,
        "Already treated so, against the rest. Not adjusted.")),
    h("section", { class: "card" }, flowDiagram(flow),
      h("small", {}, "The largest changes in each period, in percentage points with 95% intervals. ▼ falls, ▲ rises, ≈ the interval holds 0, ! see the caution below.")),
    details);
}

export function simulationView(panel, source, { interventions }) {
  const drugs = interventions.map(({ name }) => name);
  if (!drugs.length) {
    fill(panel, h("p", { class: "empty" }, "This cohort has no interventions. List them in the study's taxonomy, and fit again."));
    return;
  }
  const body = h("div"), rows = h("div"), chips = h("div", { class: "row" });
  const area = answerArea(source, "simulation", body, (answer, question) => drawSimulation(body, answer, question));
  const settings = new Set(), where = new Set();

  function update() {
    fill(chips, where.size ? [...where].map((text) => button(`${text} ×`, () => {
      where.delete(text);
      update();
    }, { class: "chip", "aria-label": `Remove ${text}` })) : h("small", {}, "Everyone"));
    const question = { give: [], withhold: [], where: [...where] };
    for (const { action, drug, period } of settings) question[action.value].push(`${drug.value}@${period.value}`);
    if (settings.size) area.update(question);
    else area.idle("Add an intervention on the left.");
  }

  function addSetting() {
    const periods = () => interventions[drug.selectedIndex].periods;
    const offerPeriods = () => fill(period, options(periods().map((name) => [name, capital(name)])));
    const action = h("select", { onchange: update }, options([["give", "Give"], ["withhold", "Withhold"]]));
    const period = h("select", { onchange: update });
    const drug = h("select", {
      onchange() {
        const before = period.value;
        offerPeriods();
        if (periods().includes(before)) period.value = before;
        update();
      },
    }, options(drugs.map((name) => [name, name])));
    drug.selectedIndex = settings.size % drugs.length;
    offerPeriods();
    const setting = { action, drug, period };
    const row = rows.appendChild(h("div", { class: "card setting" },
      field("Intervention", drug), field("Action", action), field("Period", period),
      button("Remove", () => {
        settings.delete(setting);
        row.remove();
        update();
      }, { class: "quiet" })));
    settings.add(setting);
    update();
  }

  fill(panel, h("div", { class: "split" },
    h("aside", {},
      picker({
        label: "Subgroup", placeholder: "Search, or type age>=65", source, view: "subgroups", free: true,
        onpick({ value }) {
          where.add(value);
          update();
        },
      }),
      chips, h("h3", {}, "What if"), rows, button("Add an intervention", addSetting)),
    h("div", { class: "content" }, area.element)));
  addSetting();
}
