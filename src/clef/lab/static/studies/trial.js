// The target trial: the outcome's risk if everyone started a treatment, or nobody did.

import { answerSection } from "../answer.js";
import { Answer } from "../api.js";
import { BLUE, GREY, INK, VERMILION, band, chart, key, level, line, strips } from "../chart.js";
import {
  card,
  field,
  isNotNegative,
  numberInput,
  select,
  split,
  tiles,
  verdictBadge,
} from "../controls.js";
import { h } from "../dom.js";
import { capital, number, percent, points, roundPercent } from "../format.js";
import { makeSubgroupControls } from "./subgroup.js";

const ARMS = {
  treated: { name: "Start", naive: "Naive: ever treated", colour: BLUE },
  untreated: { name: "Don't", naive: "Naive: never treated", colour: VERMILION },
};
const NAIVE = { dashes: [4, 3], width: 1.2 };

function riskCharts(curves) {
  const { time } = curves;
  const x = { range: [0, time.at(-1)], title: "days from the index event" };
  const arms = Object.entries(ARMS);
  const isEstimated = curves.difference.at(-1) != null;
  const day = (index) => `Day ${number(time[index])}`;
  const difference = (index) =>
    points({
      difference: curves.difference[index],
      lower: curves.lower[index],
      upper: curves.upper[index],
    });
  return h(
    "div.halves",
    card(
      "Cumulative risk of the outcome",
      chart(
        { x, y: { format: roundPercent }, label: "Each strategy's risk over time", height: 240 },
        arms.map(([arm, look]) => [
          band(time, curves[`${arm}_lower`], curves[`${arm}_upper`], look),
          line(time, curves[`naive_${arm}`], { ...look, ...NAIVE }),
          line(time, curves[arm], look),
        ]),
        strips(time, (index) =>
          [
            day(index),
            ...arms.map(([arm, { name }]) => `${name}: ${percent(curves[arm][index])}`),
          ].join("\n"),
        ),
      ),
      h(
        "div.legend",
        isEstimated && arms.map(([, look]) => key(look)),
        arms.map(([, { naive, colour }]) => key({ name: naive, colour, ...NAIVE })),
      ),
    ),
    isEstimated &&
      card(
        "Difference in risk, in points",
        chart(
          {
            x,
            y: { format: (share) => number(100 * share) },
            label: "The difference in risk over time",
            height: 240,
          },
          band(time, curves.lower, curves.upper, { colour: GREY }),
          level(0),
          line(time, curves.difference, { colour: INK }),
          strips(time, (index) => `${day(index)}: ${difference(index)}`),
        ),
        h("div.legend", key({ name: "Start less don't, with its 95% interval", colour: INK })),
      ),
  );
}

const drawTrial = ({ question, finding, at_horizon: end, evidence, curves, html }) => [
  h("h2", question),
  h("p", { class: evidence.caution ? "note" : null, role: "status" }, finding),
  tiles(
    [
      `Risk by day ${number(end.time, 6)}, adjusted`,
      `${percent(end.treated)} vs ${percent(end.untreated)}`,
      "If everyone started, and if nobody did",
    ],
    [
      "Difference in points (95% interval)",
      points(end),
      end.difference == null ? capital(evidence.caution) : verdictBadge(evidence.verdict),
    ],
    [
      "Naive comparison",
      `${percent(end.naive_treated)} vs ${percent(end.naive_untreated)}`,
      "Ever against never treated. Not adjusted.",
    ],
  ),
  riskCharts(curves),
  h("div", { serverHtml: html }),
];

const NO_RECORDS =
  "A trial needs the dated events that the cohort was built from, and a study does not keep " +
  "them. To emulate one here, start the lab with --records and the source that you gave to " +
  "clef seqcf build.";

function build({ source, overview: { interventions, has_records, kept_trials } }) {
  const [emulated, kept] = [new Answer(source, "trial"), new Answer(source, "kept-trial")];
  const subgroup = makeSubgroupControls(source, "eligibility");
  const canEmulate = has_records && interventions.length > 0;
  const choices = [
    ...(canEmulate ? [[null, "A new one"]] : []),
    ...kept_trials.map((name, index) => [index, name]),
  ];
  return (question) => {
    if (!choices.length)
      return h(
        "div.content",
        h("h2", "Target trial"),
        h("p.note", has_records ? "This study lists no interventions." : NO_RECORDS),
      );
    const { treat, grace, horizon, where } = question;
    const chosen = question.kept ?? choices[0][0];
    const answer =
      chosen === null ? emulated.to({ treat, grace, horizon, where }) : kept.to({ number: chosen });
    return split(
      [
        h(
          "p",
          "Everyone who is eligible at the index event is followed under two strategies: " +
            "start the treatment within the grace period, or don't.",
        ),
        kept_trials.length > 0 && field("Trial", select(question, "kept", choices)),
        chosen === null && [
          field(
            "Treatment",
            select(
              question,
              "treat",
              interventions.map(({ name, title }) => [name, title]),
            ),
          ),
          field("Start within (days)", numberInput(question, "grace", { accepts: isNotNegative })),
          field("Ahead (days)", numberInput(question, "horizon")),
          subgroup(question),
        ],
        !has_records && h("p.small", NO_RECORDS),
      ],
      answerSection(answer, drawTrial),
    );
  };
}

const start = ({ interventions, usual_grace, follow_up_days }) => ({
  kept: null,
  treat: interventions[0]?.name,
  grace: usual_grace,
  horizon: follow_up_days,
  where: [],
});

export const trial = { name: "Target trial", start, build };
