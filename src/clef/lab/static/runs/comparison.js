// The plans side by side at one time, with the verdict and the evidence beside each change.

import { key } from "../chart.js";
import { card, link, verdictBadge } from "../controls.js";
import { h } from "../dom.js";
import { change, count, duration, fixed, interval, number } from "../format.js";

/** The size of a plan's change, where it has one. */
export const sizeOf = ({ difference, lower, upper, verdict }) =>
  difference != null && verdict !== "unchanged" && change(difference, lower, upper);

function evidenceLine(
  { code, label, variable, treated, e_value, overlap, estimate, note },
  actions,
) {
  const figures =
    estimate == null
      ? []
      : [
          treated != null && `${count(treated)} treated`,
          overlap != null && `overlap ${fixed(overlap, 2)}`,
          e_value != null && `E‑value ${fixed(e_value, 1)}`,
        ];
  return h(
    "small.evidence",
    link(`${label}:`, () => actions.showEvidence(code, variable), {
      "aria-label": `Evidence for ${label} on ${variable}`,
    }),
    ` ${[...figures, note].filter(Boolean).join(", ")}`,
  );
}

function variableRows({ variable, unit, curves }, { looks, read_index: at, findings }, actions) {
  const entries = Object.entries(curves);
  return h(
    "tbody",
    { "data-variable": variable },
    entries.map(([name, curve], row) =>
      h(
        "tr",
        { "data-curve": name },
        row === 0 &&
          h("th", { scope: "rowgroup", rowspan: entries.length }, variable, h("small", ` ${unit}`)),
        h("td", key(looks[name])),
        h(
          "td.value",
          number(curve.value[at]),
          curve.value[at] != null && h("small", " ", interval(curve.lower[at], curve.upper[at])),
        ),
        findings.length > 0 && [
          h("td.change", curve.change && sizeOf(curve.change)),
          h("td", curve.change && verdictBadge(curve.change.verdict)),
          h(
            "td",
            curve.is_set && h("small.evidence", "Set by you, and not estimated"),
            curve.evidence?.map((each) => evidenceLine(each, actions)),
          ),
        ],
      ),
    ),
  );
}

export function comparison(answer, { unit, actions }) {
  const { panels, looks, offsets, read_index, findings } = answer;
  const hasPlans = findings.length > 0;
  const columns = [
    "Variable",
    "Curve",
    "Value (90%)",
    ...(hasPlans ? ["Change (95%)", "Verdict", "Evidence"] : []),
  ];
  return card(
    `Side by side, at +${duration(offsets[read_index], unit)}`,
    h(
      "div.scroll",
      h(
        "table.comparison",
        { "data-offset": offsets[read_index] },
        h(
          "thead",
          h(
            "tr",
            columns.map((name) => h("th", { scope: "col" }, name)),
          ),
        ),
        panels.map((panel) => variableRows(panel, answer, actions)),
      ),
    ),
    h(
      "small",
      "Values and bands have 90% intervals for one measurement. ",
      hasPlans && [
        `Changes are from “${looks.factual.name}”, and a faint curve has no detected effect. `,
        "About 1 in 20 effects that are really 0 is detected by chance. Counts of the " +
          "treated are for one usual dose, as long after the edit.",
      ],
    ),
  );
}
