// A subject's futures: what each plan does, a chart for each variable, and the plans side by side.

import { GREY, INK, band, chart, dots, key, level, line, strips, upright } from "../chart.js";
import { button, field, link, select, verdictBadge } from "../controls.js";
import { h } from "../dom.js";
import { count, duration, number, percent, plural } from "../format.js";
import { thresholdControls } from "./chances.js";
import { comparison, sizeOf } from "./comparison.js";

function findingOf({ plan, moved, more_moved, not_detected, not_estimated, doses, ranges }, looks, actions) {
  const others = [
    more_moved > 0 && `moves ${count(more_moved)} more`,
    moved.length > 0 && not_detected > 0 && `not detected on ${plural(not_detected, "other variable")}`,
    moved.length + not_detected > 0 && not_estimated > 0 && `cannot be estimated on ${plural(not_estimated, "variable")}`,
  ].filter(Boolean);
  const nothing = not_detected > 0 ? `No effect is detected on ${plural(not_detected, "variable")}.`
    : not_estimated > 0 ? "Its effects cannot be estimated. The cautions say why." : "It changes nothing in this time.";
  const given = ({ label, treated, doses: expected, amount, unit }) =>
    `Chance of any ${label}: ${percent(treated, 0)}. Expected doses: ${number(expected, 2)}${amount == null ? "" : ` (${number(amount, 3)} ${unit ?? "in all"})`}. `;
  const inRange = ({ trigger, factual, edited }) => `Time clear of ${trigger}: ${percent(edited, 0)}, against ${percent(factual, 0)} with no plan. `;
  return h("div", { class: "finding", "data-plan": plan },
    key(looks[plan]),
    h("div", {},
      h("div", { class: "row" },
        moved.map(({ variable, verdict }) => button(`${verdict === "guess" ? "may move" : verdict} ${variable}`, () => actions.show(variable),
          { class: "verdict", "data-verdict": verdict, title: "Show its chart" })),
        moved.length === 0 && h("b", {}, nothing),
        h("small", {}, others.join("; "))),
      ranges.length > 0 && h("p", {}, doses.filter(({ treated }) => treated != null).map(given), ranges.filter(({ edited }) => edited != null).map(inRange))));
}

function panelChart(question, { variable, unit: valueUnit, measured, curves }, answer, unit) {
  const { offsets, looks, window, read_index } = answer, drawn = Object.entries(curves);
  const seen = measured.time.filter((time) => time <= 0).length;
  const [past, later] = [[0, seen], [seen]].map((ends) => [measured.time.slice(...ends), measured.value.slice(...ends)]);
  const describe = (index) => [`+${duration(offsets[index], unit)}`, ...drawn.map(([name, { value, lower, upper }]) =>
    `${looks[name].name}: ${number(value[index])} (${number(lower[index], 3)} to ${number(upper[index], 3)})`)].join("\n");
  return chart(
    {
      x: { range: window, title: `${unit || "time"} from now`, inTime: true }, y: { title: valueUnit },
      label: `History and futures of ${variable}. The table below has the numbers.`,
    },
    drawn.map(([name, { lower, upper, has_band }]) => has_band && band(offsets, lower, upper, looks[name])),
    upright(0),
    upright(offsets[read_index], { dashes: "2 3" }),
    question.thresholds.map((threshold) => threshold.variable === variable && level(threshold.value, { colour: INK, dashes: "6 3" })),
    line(...past, { colour: INK, width: 1 }),
    dots(...past, { colour: INK }),
    dots(...later, { colour: GREY, size: 7, isHollow: true }),
    drawn.toReversed().map(([name, { value, is_faint }]) => line(offsets, value, { ...looks[name], isFaint: is_faint })),
    strips(offsets, describe, (index) => (question.read_at = offsets[index])));
}

/** The last measurement before now, where it is too old to be on the chart. */
function lastValue({ time, value }, [earliest]) {
  const last = time.findLastIndex((each) => each <= 0);
  if (last < 0) return " not yet measured";
  return time[last] < earliest && ` ${number(value[last])} at ${number(time[last], 3)}`;
}

function panelCard(question, panel, answer, { chances, unit, actions }) {
  const { variable, curves } = panel, threshold = question.thresholds.find((each) => each.variable === variable);
  const verdicts = answer.findings.map(({ plan }) => h("div", { class: "row", "data-plan": plan },
    h("b", { class: "badge", style: `--plan: ${answer.looks[plan].colour}` }, plan),
    verdictBadge(curves[plan].change.verdict),
    sizeOf(curves[plan].change)));
  return h("section", { key: variable, class: "card panel", "data-variable": variable },
    h("div", { class: "panel-title" },
      h("div", {}, h("h3", {}, variable), h("small", {}, lastValue(panel.measured, answer.window))),
      !threshold && link("Threshold", () => actions.threshold(variable), { "aria-label": `Set a threshold on ${variable}` }),
      link("Scale", () => actions.scale(variable), { "aria-label": `Scale ${variable}` })),
    panelChart(question, panel, answer, unit),
    verdicts,
    threshold && thresholdControls(question, threshold, chances, answer, unit));
}

/** The `context` has the answer about `chances`, the `unit` of time and the `actions`. */
export function futuresOf(question, answer, context) {
  const { panels, looks, offsets, findings, page, pages, read_index } = answer;
  const at = (offset) => `+${duration(offset, context.unit)}`, isChosen = question.read_at != null;
  const automatic = findings.some(({ moved }) => moved.length) ? "largest change" : "last time";
  const times = [[null, isChosen ? `the ${automatic}` : `${at(offsets[read_index])} (${automatic})`], ...offsets.map((offset) => [offset, at(offset)])];
  return [
    findings.length > 0 && h("section", { class: "card", "aria-label": "What each plan does" },
      findings.map((finding) => findingOf(finding, looks, context.actions))),
    h("div", { class: "row spread" },
      h("div", { class: "legend" },
        h("span", {}, "● Measured"), h("span", {}, "○ Later, not used"),
        Object.keys(panels[0].curves).map((name) => key(looks[name]))),
      h("div", { class: "row inline" },
        field("Read at", select(question, "read_at", times, { value: isChosen ? read_index + 1 : 0 })),
        pages > 1 && [
          button("‹", () => (question.page = page - 1), { disabled: page === 0, "aria-label": "Previous charts" }),
          h("small", {}, `${page + 1} of ${count(pages)}`),
          button("›", () => (question.page = page + 1), { disabled: page === pages - 1, "aria-label": "Next charts" }),
        ])),
    h("div", { class: "panels" }, panels.map((panel) => panelCard(question, panel, answer, context))),
    comparison(answer, context),
  ];
}
