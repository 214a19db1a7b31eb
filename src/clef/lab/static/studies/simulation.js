// What if a subgroup had been given, or spared, some interventions?

import { answerSection } from "../answer.js";
import { Answer } from "../api.js";
import {
  button,
  card,
  empty,
  field,
  link,
  select,
  split,
  tiles,
  verdictBadge,
  without,
} from "../controls.js";
import { h } from "../dom.js";
import { capital, percent, points } from "../format.js";
import { PERIODS_EXPLAINED, flowDiagram } from "./flow.js";
import { makeSubgroupControls } from "./subgroup.js";

const settingOf = ({ name, usual }) => ({ action: "give", drug: name, period: usual });

function drawSimulation({ question, comparable, extrapolated, flow, html }) {
  const outcome = flow.nodes.find(({ feature }) => feature === "outcome");
  return [
    h("h2", `What if we ${question}?`),
    h("p", { class: extrapolated ? "note" : null }, comparable),
    tiles(
      [
        "Outcome, adjusted",
        `${percent(outcome.factual)} → ${percent(outcome.counterfactual)}`,
        "As it was, and as it would be",
      ],
      [
        "Change in points (95% interval)",
        points(outcome),
        [
          outcome.difference != null && verdictBadge(outcome.verdict),
          ` ${capital(outcome.caution ?? "")}`,
        ],
      ],
      [
        "Crude association",
        `${percent(outcome.crude_as_asked)} vs ${percent(outcome.crude_others)}`,
        "Already treated so, against the rest. Not adjusted.",
      ],
    ),
    card(
      null,
      flowDiagram(flow),
      h(
        "small",
        "The largest changes in each period, in percentage points with 95% intervals. ▼ " +
          "lowers, ▲ raises, ≈ not detected, ! see the caution below. Point at a box to pick " +
          "out its arrows. ",
        PERIODS_EXPLAINED,
      ),
    ),
    h("div", { serverHtml: html }),
  ];
}

function settingControls(question, setting, interventions) {
  const chosen = () => interventions.find(({ name }) => name === setting.drug) ?? interventions[0];
  const keepPeriodValid = () =>
    chosen().periods.includes(setting.period) || (setting.period = chosen().usual);
  return h(
    "div.card.intervention",
    field(
      "Intervention",
      select(
        setting,
        "drug",
        interventions.map(({ name, title }) => [name, title]),
        { chosen: keepPeriodValid },
      ),
    ),
    field(
      "Action",
      select(setting, "action", [
        ["give", "Give"],
        ["withhold", "Withhold"],
      ]),
    ),
    field(
      "Period",
      select(
        setting,
        "period",
        chosen().periods.map((name) => [name, capital(name)]),
      ),
    ),
    link("Remove", () => (question.settings = without(question.settings, setting)), {
      "aria-label": `Remove ${setting.drug}`,
    }),
  );
}

function build({ source, overview: { interventions } }) {
  const answer = new Answer(source, "simulation");
  const subgroup = makeSubgroupControls(source, "subgroups");
  return (question) => {
    const { settings, where } = question;
    const named = (action) =>
      settings
        .filter((each) => each.action === action)
        .map(({ drug, period }) => `${drug}@${period}`);
    answer.to(settings.length ? { give: named("give"), withhold: named("withhold"), where } : null);
    return split(
      [
        subgroup(question),
        h("h3", "What if"),
        settings.map((setting) => settingControls(question, setting, interventions)),
        button("Add an intervention", () =>
          settings.push(settingOf(interventions[settings.length % interventions.length])),
        ),
      ],
      settings.length
        ? answerSection(answer, drawSimulation)
        : empty("Add an intervention on the left."),
    );
  };
}

export const simulation = {
  name: "What if",
  suits: ({ interventions }) => interventions.length > 0,
  start: ({ interventions }) => ({ settings: [settingOf(interventions[0])], where: [] }),
  build,
};
