// Thresholds on the charts, and the chance of passing each one under each plan.

import { answerSection } from "../answer.js";
import { chart, key, line, strips, upright } from "../chart.js";
import { anyNumber, card, numberInput, removeButton, select, table, without } from "../controls.js";
import { h } from "../dom.js";
import { duration, number, percent, roundPercent } from "../format.js";

const SIGNS = [
  ["<", "below"],
  ["<=", "at most"],
  [">", "above"],
  [">=", "at least"],
];
const inWords = ({ variable, sign, value }) =>
  `${variable} ${new Map(SIGNS).get(sign)} ${number(value, 10)}`;

/** The query of `chances` at which the charts are read, or -1 while the two answers differ. */
const readIndex = (chances, futures) =>
  chances?.offsets.indexOf(futures.offsets[futures.read_index]) ?? -1;

/** Beneath a variable's chart. */
export function thresholdControls(question, threshold, chances, futures, unit) {
  const { variable } = threshold;
  const at = readIndex(chances, futures);
  const curves = chances?.thresholds.find((each) => each.variable === variable)?.curves;
  return h(
    "div.threshold",
    h(
      "div.row",
      "Chance of",
      select(threshold, "sign", SIGNS, { "aria-label": `Side of the threshold on ${variable}` }),
      numberInput(threshold, "value", {
        accepts: anyNumber,
        "aria-label": `Threshold on ${variable}`,
      }),
      removeButton(
        `the threshold on ${variable}`,
        () => (question.thresholds = without(question.thresholds, threshold)),
      ),
    ),
    curves &&
      at >= 0 &&
      h(
        "div.legend",
        `at +${duration(chances.offsets[at], unit)}:`,
        Object.entries(curves).map(([name, { chance }]) =>
          h(
            "b",
            { title: chances.looks[name].name },
            key({ ...chances.looks[name], name: percent(chance[at], 0) }),
          ),
        ),
      ),
  );
}

function thresholdChances(question, threshold, { offsets, looks }, at, unit) {
  const curves = Object.entries(threshold.curves);
  const time = `+${duration(offsets[at], unit)}`;
  const describe = (index) =>
    [
      `+${duration(offsets[index], unit)}`,
      ...curves.map(([name, { chance }]) => `${looks[name].name}: ${percent(chance[index])}`),
    ].join("\n");
  const highest = Math.max(0.05, ...curves.flatMap(([, { chance }]) => chance));
  return h(
    "div.halves",
    { "data-variable": threshold.variable },
    chart(
      {
        x: { range: [0, offsets.at(-1)], title: `${unit || "time"} from now`, inTime: true },
        y: { range: [0, Math.min(1.1 * highest, 1)], title: "chance", format: roundPercent },
        label: `The chance of ${inWords(threshold)} over time`,
      },
      upright(offsets[at], { dashes: "2 3" }),
      curves.map(([name, { chance }]) => line(offsets, chance, looks[name])),
      strips(offsets, describe, (index) => (question.read_at = offsets[index])),
    ),
    table(
      [inWords(threshold), `At ${time}`, `By ${time}`],
      curves.map(([name, { chance, chance_so_far }]) => [
        key(looks[name]),
        percent(chance[at]),
        percent(chance_so_far[at]),
      ]),
    ),
  );
}

export const chancesCard = (question, answer, futures, unit) =>
  card(
    "Chances",
    answerSection(
      answer,
      (chances) => {
        const at = readIndex(chances, futures);
        return (
          at >= 0 && [
            chances.thresholds.map((threshold) =>
              thresholdChances(question, threshold, chances, at, unit),
            ),
            h(
              "small",
              "“At” is for one measurement at that time. “By” is for any so far, " +
                `with one taken every ${duration(chances.offsets[0], unit)}.`,
            ),
          ]
        );
      },
      { said: futures.cautions },
    ),
  );
