// The evidence view: which treatments move which variables, and one pair's curve and diagnostics.

import { answerSection } from "../answer.js";
import { Answer } from "../api.js";
import {
  BLUE,
  GREY,
  VERMILION,
  band,
  chart,
  dots,
  extent,
  key,
  level,
  line,
  strips,
} from "../chart.js";
import { button, card, chip, link, table, verdictBadge } from "../controls.js";
import { h } from "../dom.js";
import { capital, change, count, duration, fixed, inBrackets, number, plural } from "../format.js";
import { makePicker } from "../picker.js";

const SIGNS = {
  raises: "▲",
  lowers: "▼",
  "not detected": "·",
  guess: "?",
  "cannot be estimated": "",
};
const COLOURS = { raises: VERMILION, lowers: BLUE };
const LOG_RANGE = 30; // a curve whose lags span more than this factor is drawn on a log scale

const estimateOf = ({ estimate, lower, upper }) =>
  estimate == null ? "–" : change(estimate, lower, upper);

function signOf({ verdict, may_be_chance, estimate }) {
  if (!may_be_chance) return SIGNS[verdict];
  return estimate > 0 ? "△" : "▽";
}

function summary({ tally, controls_false_discoveries }) {
  const of = (verdict) => tally[verdict] ?? 0;
  const detected = of("raises") + of("lowers");
  const pairs = Object.values(tally).reduce((sum, each) => sum + each);
  return h(
    "p",
    { role: "status" },
    h("b", detected ? `${plural(detected, "effect")} detected ` : "No effect is detected "),
    `among ${plural(pairs, "pair")} of a treatment and a variable. ` +
      `${count(of("not detected"))} are not detected, which does not show that there is none, `,
    `and ${count(of("cannot be estimated"))} cannot be estimated. `,
    controls_false_discoveries
      ? "The false discovery rate is held at 5%."
      : "These verdicts are not corrected for multiple testing.",
  );
}

function verdictMap({ map, variables, controls_false_discoveries }, choose, isChosen) {
  const cell = (pair) =>
    button(signOf(pair), () => choose(pair), {
      "data-verdict": pair.verdict,
      "aria-pressed": String(isChosen(pair)),
      title: `${pair.label} on ${pair.variable}: ${pair.verdict}`,
      "aria-label": `${pair.label} on ${pair.variable}: ${pair.verdict}`,
    });
  return card(
    "The treatments with the clearest effects",
    table(
      ["", ...variables.map((name) => h("span", name))],
      map.map((pairs) => [pairs[0].label, ...pairs.map(cell)]),
      { class: "map" },
    ),
    h(
      "small",
      "▲ raises, ▼ lowers, ",
      controls_false_discoveries && "△ ▽ would be detected if asked about alone, ",
      "· not detected, blank cannot be estimated.",
    ),
  );
}

const clearestList = ({ clearest }, choose, unit) =>
  card(
    "The clearest effects of one usual dose",
    table(
      ["Effect", "After", "Treated", "Change (95%)", "Verdict"],
      clearest.map((pair) => [
        link(`${pair.label} on ${pair.variable}`, () => choose(pair)),
        duration(pair.at, unit),
        count(pair.treated),
        [h("span.change", estimateOf(pair)), h("small", ` ${pair.variable_unit}`)],
        [
          verdictBadge(pair.verdict),
          pair.note && h("small.evidence", pair.may_be_chance ? "could be chance" : pair.note),
        ],
      ]),
      { class: "clearest" },
    ),
  );

function curveChart({ curve: { at, estimate, lower, upper }, clearest }, unit) {
  const colour = COLOURS[clearest.verdict] ?? GREY;
  const isLog = at.at(-1) > LOG_RANGE * at[0];
  // The band of a thinly measured end would flatten the rest.
  const widths = upper.map((high, index) => high - lower[index]);
  const usual = 3 * widths.toSorted((a, b) => a - b)[widths.length >> 1];
  const inView = [
    0,
    ...[estimate, lower, upper].flatMap((series) =>
      series.filter((_, index) => widths[index] <= usual),
    ),
  ];
  return [
    chart(
      {
        x: {
          range: isLog ? [at[0], at.at(-1)] : [0, at.at(-1) * 1.02],
          isLog,
          inTime: true,
          title: `time since the dose${inBrackets(unit)}`,
        },
        y: { range: extent(inView), title: `change${inBrackets(clearest.variable_unit)}` },
        label: "The effect over time. The table below has the numbers.",
        height: 230,
      },
      band(at, lower, upper, { colour }),
      level(0),
      line(at, estimate, { colour }),
      dots([clearest.at], [clearest.estimate], { colour, size: 8 }),
      strips(
        at,
        (index) =>
          `${duration(at[index], unit)}: ${change(estimate[index], lower[index], upper[index])}`,
      ),
    ),
    h("div.legend", key({ name: "Adjusted effect, with its 95% interval", colour })),
  ];
}

function pairDetail(answer, selection, unit) {
  const { clearest, lags, curve } = answer;
  const { label, variable, dose, verdict, overlap, imbalance } = clearest;
  const listed = selection?.map
    .flat()
    .find(({ code, variable: other }) => code === clearest.code && other === variable);
  const notes = [
    ...new Set(
      [listed?.may_be_chance && listed.note, ...lags.map(({ note }) => note)].filter(Boolean),
    ),
  ];
  const given =
    dose == null ? "recorded dose" : `usual dose of ${number(dose)} ${clearest.unit ?? ""}`.trim();
  const term = (name, value, meaning) =>
    value != null && h("p.small", h("b", `${name} ${fixed(value, 2)}. `), meaning);
  return [
    h("div.row", h("h2", `${capital(label)} on ${variable}`), verdictBadge(verdict)),
    h("small", `One ${given} against none, for the average recipient, asked about alone.`),
    curve.at.length > 0 && curveChart(answer, unit),
    notes.length > 0 &&
      h(
        "div.note",
        notes.map((note) => h("p", `${capital(note)}.`)),
      ),
    table(
      [capital(unit || "lag"), "Treated", "Crude", "Adjusted (95%)", "E-value", "Verdict"],
      lags.map((row) => [
        number(row.at),
        count(row.treated),
        number(row.crude, 2),
        estimateOf(row),
        number(row.e_value, 3),
        verdictBadge(row.verdict),
      ]),
    ),
    term(
      "Overlap",
      overlap,
      "It is 1 where the history says nothing about who is treated, and 0 where it says " +
        "everything.",
    ),
    term(
      "Imbalance",
      imbalance,
      `The last ${variable} was this many standard deviations higher before a dose than otherwise.`,
    ),
    clearest.e_value != null &&
      h(
        "p.small",
        h("b", "E-value. "),
        "A hidden confounder would need this risk ratio, with both the treatment and the " +
          "variable, to explain the estimate away.",
      ),
  ];
}

function build({ source, overview }) {
  const [all, one] = [new Answer(source, "effects"), new Answer(source, "effect")];
  const [codePicker, variablePicker] = [makePicker(source), makePicker(source)];
  const unit = overview.time_unit;
  return (question) => {
    const { code, variable } = question;
    const pairOf = (row) => row && { code: row.code, variable: row.variable };
    all.to({ code, variable });
    const pair = question.pair ?? pairOf(all.value?.clearest[0]) ?? null;
    one.to(pair);
    const choose = (row) => (question.pair = pairOf(row));
    const isChosen = (row) => row.code === pair.code && row.variable === pair.variable;
    const narrow = (changes) => Object.assign(question, changes, { pair: null });
    return h(
      "div.content.wide",
      h(
        "div.row.fields",
        h("h2", "Which treatments move which variables"),
        code !== "" && chip(all.value?.clearest[0].label ?? code, () => narrow({ code: "" })),
        variable !== "" && chip(variable, () => narrow({ variable: "" })),
        codePicker({
          label: "Treatment",
          placeholder: "All",
          view: "codes",
          onpick: ({ value }) => narrow({ code: value }),
        }),
        variablePicker({
          label: "Variable",
          placeholder: "All",
          view: "variables",
          onpick: ({ value }) => narrow({ variable: value }),
        }),
      ),
      h(
        "div.evidence-view",
        answerSection(all, (found) => [
          summary(found),
          !code && !variable && verdictMap(found, choose, isChosen),
          clearestList(found, choose, unit),
        ]),
        pair &&
          h(
            "div.card.detail",
            answerSection(one, (found) => pairDetail(found, all.value, unit), {
              said: all.value?.cautions,
            }),
          ),
      ),
    );
  };
}

export const evidence = {
  name: "Evidence",
  suits: ({ codes }) => codes > 0,
  start: () => ({ code: "", variable: "", pair: null }),
  build,
};
