// A subject's futures: what each plan does, a chart for each variable, and the plans side by side.

import { GREY, INK, band, chart, dots, key, level, line, strips, upright } from "../chart.js";
import { button, field, link, select, verdictBadge } from "../controls.js";
import { h } from "../dom.js";
import { count, duration, interval, number, percent, plural } from "../format.js";
import { thresholdControls } from "./chances.js";
import { comparison, sizeOf } from "./comparison.js";

/** What is said of a plan that clearly moves nothing. */
function nothingMoved({ doubted, not_detected, not_estimated }) {
  if (doubted.length) return "No effect stands out from chance.";
  if (not_detected) return `No effect is detected on ${plural(not_detected, "variable")}.`;
  if (not_estimated) return "Its effects cannot be estimated. The cautions say why.";
  return "It changes nothing in this time.";
}

/** What a plan does to the variables that it does not clearly move. */
function restOf(
  { moved, more_moved, doubted, more_doubted, not_detected, not_estimated },
  actions,
) {
  const anyDetected = moved.length + doubted.length > 0;
  const effect = ({ variable, verdict }) =>
    link(`${verdict} ${variable}`, () => actions.show(variable));
  return h(
    "small.rest",
    more_moved > 0 && `and ${count(more_moved)} more. `,
    doubted.length > 0 && [
      "Could be chance:",
      doubted.map(effect),
      more_doubted > 0 && `and ${count(more_doubted)} more. `,
    ],
    anyDetected && not_detected > 0 && ` Not detected on ${plural(not_detected, "other")}. `,
    (anyDetected || not_detected > 0) &&
      not_estimated > 0 &&
      `Cannot be estimated on ${count(not_estimated)}.`,
  );
}

function dosesGiven({ label, treated, doses, amount, unit }) {
  const total = amount == null ? "" : ` (${number(amount, 3)} ${unit ?? "in all"})`;
  const chance = `Chance of any ${label}: ${percent(treated, 0)}.`;
  return treated != null && `${chance} Expected doses: ${number(doses, 2)}${total}. `;
}

function timeClear({ trigger, factual, edited }) {
  const shares = `${percent(edited, 0)}, against ${percent(factual, 0)} with no plan`;
  return edited != null && `Time clear of ${trigger}: ${shares}. `;
}

function findingOf(finding, looks, actions) {
  const { plan, moved, doses, ranges } = finding;
  const effect = ({ variable, verdict }) => {
    const attributes = { class: "verdict", "data-verdict": verdict, title: "Show its chart" };
    const verb = verdict === "guess" ? "may move" : verdict;
    return button(`${verb} ${variable}`, () => actions.show(variable), attributes);
  };
  const rules = ranges.length > 0 && h("p", doses.map(dosesGiven), ranges.map(timeClear));
  return h(
    "div.finding",
    { "data-plan": plan },
    key(looks[plan]),
    h(
      "div",
      h(
        "div.row",
        moved.length ? moved.map(effect) : h("b", nothingMoved(finding)),
        restOf(finding, actions),
      ),
      rules,
    ),
  );
}

function panelChart(question, { variable, unit: valueUnit, measured, curves }, answer, unit) {
  const { offsets, looks, window, read_index } = answer;
  const drawn = Object.entries(curves);
  const seen = measured.time.filter((time) => time <= 0).length;
  const [past, later] = [[0, seen], [seen]].map((ends) => [
    measured.time.slice(...ends),
    measured.value.slice(...ends),
  ]);
  const describe = (index) =>
    [
      `+${duration(offsets[index], unit)}`,
      ...drawn.map(
        ([name, { value, lower, upper }]) =>
          `${looks[name].name}: ${number(value[index])} ${interval(lower[index], upper[index])}`,
      ),
    ].join("\n");
  return chart(
    {
      x: { range: window, title: `${unit || "time"} from now`, inTime: true },
      y: { title: valueUnit },
      label: `History and futures of ${variable}. The table below has the numbers.`,
    },
    drawn.map(
      ([name, { lower, upper, has_band }]) => has_band && band(offsets, lower, upper, looks[name]),
    ),
    upright(0),
    upright(offsets[read_index], { dashes: "2 3" }),
    question.thresholds.map(
      (threshold) =>
        threshold.variable === variable && level(threshold.value, { colour: INK, dashes: "6 3" }),
    ),
    line(...past, { colour: INK, width: 1 }),
    dots(...past, { colour: INK }),
    dots(...later, { colour: GREY, size: 7, isHollow: true }),
    drawn
      .toReversed()
      .map(([name, { value, is_faint }]) =>
        line(offsets, value, { ...looks[name], isFaint: is_faint }),
      ),
    strips(offsets, describe, (index) => (question.read_at = offsets[index])),
  );
}

/** The last measurement before now, where it is too old to be on the chart. */
function lastValue({ time, value }, [earliest]) {
  const last = time.findLastIndex((each) => each <= 0);
  if (last < 0) return " not yet measured";
  return time[last] < earliest && ` ${number(value[last])} at ${number(time[last], 3)}`;
}

function panelCard(question, panel, answer, { chances, unit, actions }) {
  const { variable, curves } = panel;
  const threshold = question.thresholds.find((each) => each.variable === variable);
  const verdicts = answer.findings.map(({ plan }) =>
    h(
      "div.row",
      { "data-plan": plan },
      h("b.badge", { style: `--plan: ${answer.looks[plan].colour}` }, plan),
      verdictBadge(curves[plan].change.verdict),
      sizeOf(curves[plan].change),
    ),
  );
  return h(
    "section.card.panel",
    { key: variable, "data-variable": variable },
    h(
      "div.panel-title",
      h("div", h("h3", variable), h("small", lastValue(panel.measured, answer.window))),
      !threshold &&
        link("Threshold", () => actions.threshold(variable), {
          "aria-label": `Set a threshold on ${variable}`,
        }),
      link("Scale", () => actions.scale(variable), { "aria-label": `Scale ${variable}` }),
    ),
    panelChart(question, panel, answer, unit),
    verdicts,
    threshold && thresholdControls(question, threshold, chances, answer, unit),
  );
}

/** The `context` has the answer about `chances`, the `unit` of time and the `actions`. */
export function futuresOf(question, answer, context) {
  const { panels, looks, offsets, findings, page, pages, read_index } = answer;
  const at = (offset) => `+${duration(offset, context.unit)}`;
  const isChosen = question.read_at != null;
  const anyChange = findings.some(({ moved, doubted }) => moved.length + doubted.length);
  const automatic = anyChange ? "main change" : "last time";
  const times = [
    [null, isChosen ? `the ${automatic}` : `${at(offsets[read_index])} (${automatic})`],
    ...offsets.map((offset) => [offset, at(offset)]),
  ];
  return [
    findings.length > 0 &&
      h(
        "section.card",
        { "aria-label": "What each plan does" },
        findings.map((finding) => findingOf(finding, looks, context.actions)),
      ),
    h(
      "div.row.spread",
      h(
        "div.legend",
        h("span", "● Measured"),
        h("span", "○ Later, not used"),
        Object.keys(panels[0].curves).map((name) => key(looks[name])),
      ),
      h(
        "div.row.inline",
        field(
          "Read at",
          select(question, "read_at", times, { value: isChosen ? read_index + 1 : 0 }),
        ),
        pages > 1 && [
          button("‹", () => (question.page = page - 1), {
            disabled: page === 0,
            "aria-label": "Previous charts",
          }),
          h("small", `${page + 1} of ${count(pages)}`),
          button("›", () => (question.page = page + 1), {
            disabled: page === pages - 1,
            "aria-label": "Next charts",
          }),
        ],
      ),
    ),
    h(
      "div.panels",
      panels.map((panel) => panelCard(question, panel, answer, context)),
    ),
    comparison(answer, context),
  ];
}
