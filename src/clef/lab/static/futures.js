// The answer of the trajectory view: a chart for each variable, and the plans side by side.

import { DETECTED, FACTUAL, PLANS, drawChart, loadPlotly } from "./charts.js";
import { button, count, field, fill, h, number, options, signed, svg, table } from "./dom.js";

const key = ({ name, colour, dash }) => h("span", { class: "key" },
  svg("svg", { width: 24, height: 8, "aria-hidden": "true" },
    svg("path", { d: "M0 4H24", stroke: colour, "stroke-width": 2.5, "stroke-dasharray": dash === "solid" ? null : dash })),
  name);

/** `actions` has `scale(variable)` and `turnTo(page)`. */
export function futures({ units, timeLabel }, actions) {
  const legend = h("div", { class: "legend" });
  const charts = h("div", { class: "charts" });
  const comparison = h("div", { class: "scroll" });
  const place = h("small");
  const back = button("Previous", () => actions.turnTo(last.page - 1));
  const forward = button("Next", () => actions.turnTo(last.page + 1));
  const readAt = h("select", { onchange: compare });
  const element = h("div", {},
    h("div", { class: "row spread" }, legend, h("div", { class: "row" }, place, back, forward)),
    charts,
    h("section", { class: "card" },
      h("div", { class: "row spread" }, h("h3", {}, "Side by side"), h("div", { class: "inline" }, field("Read at", readAt))),
      comparison,
      h("small", {}, "Values have 90% intervals for one measurement. Changes have 95% intervals for the fitted effect.")));
  const cards = [];
  let last;

  function makeCard() {
    const card = { title: h("h3"), verdict: h("small"), chart: h("div", { class: "chart", role: "img" }) };
    card.scale = button("Scale", () => actions.scale(card.variable), { class: "quiet" });
    card.element = charts.appendChild(
      h("section", { class: "card" }, h("div", { class: "row" }, card.title, card.verdict, card.scale), card.chart));
    return card;
  }

  /** The query at which the plans are furthest from the factual future, beyond doubt. */
  function peak() {
    const sizes = last.offsets.map((_, at) => Math.max(0, ...last.panels.flatMap(({ factual, plans }) =>
      plans.map((plan) => Math.abs(DETECTED.includes(plan?.change.verdict[at]) ? plan.change.difference[at] : 0) / (factual.upper[0] - factual.lower[0] || 1)))));
    return sizes.lastIndexOf(Math.max(...sizes));
  }

  const readIndex = () => (readAt.value === "" ? peak() : Number(readAt.value));

  /** Each chart has the verdicts of the table, at the time that it is read at. */
  function label() {
    const at = readIndex();
    cards.forEach(({ verdict }, index) => {
      const changes = last.panels[index]?.plans.filter((plan) => plan && plan.change.difference[at] !== 0) ?? [];
      const said = [...new Set(changes.map(({ change }) => change.verdict[at]))].join(", ");
      verdict.textContent = said && `${said} at +${number(last.offsets[at])}`;
    });
  }

  function compare() {
    const at = readIndex();
    label();
    const used = PLANS.filter((_, index) => last.panels[0].plans[index]);
    const value = (curve) => curve.value[at] == null ? "–" :
      [h("data", { value: curve.value[at] }, number(curve.value[at])), h("small", {}, ` (${number(curve.lower[at], 3)} to ${number(curve.upper[at], 3)})`)];
    const change = ({ difference, lower, upper, verdict }, width) => {
      if (difference[at] == null) return h("small", {}, verdict[at]);
      const decimals = Math.min(8, Math.max(0, 2 - Math.floor(Math.log10(width || 1))));
      const [middle, low, high] = [difference, lower, upper].map((series) => signed(series[at] ?? 0, decimals));
      return [h(DETECTED.includes(verdict[at]) ? "b" : "span", {}, middle),
        h("small", {}, low === high ? "" : ` (${low} to ${high})`, middle === signed(0, decimals) && low === high ? "" : ` ${verdict[at]}`)];
    };
    fill(comparison, table(
      [`At +${number(last.offsets[at])} ${units.time ?? ""}`, key(FACTUAL), ...used.flatMap((look) => [key(look), "Change"])],
      last.panels.map(({ variable, factual, plans }) => [
        [variable, h("small", {}, ` ${units[variable] ?? ""}`)],
        value(factual),
        ...plans.filter(Boolean).flatMap((plan) => [value(plan), change(plan.change, factual.upper[at] - factual.lower[at])]),
      ]),
      { "data-offset": last.offsets[at] }));
  }

  async function draw(answer, range) {
    const { panels, offsets, page, pages } = answer;
    if (String(offsets) !== String(last?.offsets)) {
      fill(readAt, options([["", "the largest change"], ...offsets.map((offset, at) => [at, `+${number(offset)}`])]));
    }
    last = answer;
    const edited = panels[0].plans.length > 0;
    fill(legend, h("span", {}, "● Measured"), h("span", {}, "○ Later, not used"), key(FACTUAL),
      PLANS.filter((_, index) => panels[0].plans[index]).map(key), h("small", {}, "Bands: 90% intervals"));
    place.textContent = `${edited ? "Most affected" : "Most measured"} first, page ${page + 1} of ${count(pages)}`;
    back.disabled = page === 0;
    forward.disabled = page === pages - 1;
    compare();

    await loadPlotly();
    while (cards.length < panels.length) cards.push(makeCard());
    cards.forEach((card, index) => (card.element.hidden = index >= panels.length));
    label();
    await Promise.all(panels.map((panel, index) => {
      const card = cards[index], { variable } = panel;
      card.variable = card.title.textContent = card.title.title = variable;
      card.scale.ariaLabel = `Scale ${variable}`;
      card.chart.ariaLabel = `History and futures of ${variable}. The table below has the numbers.`;
      return drawChart(card.chart, panel, offsets, { range, timeLabel, unit: units[variable] ?? "value as recorded" });
    }));
  }

  return { element, draw, shown: () => last?.panels.map(({ variable }) => variable) ?? [] };
}
