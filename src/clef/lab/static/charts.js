// One variable's history and futures, drawn by Plotly.

import { h } from "./dom.js";

// Okabe and Ito's colours. Plans differ in their dashes too.
export const FACTUAL = { name: "Factual", colour: "#0072B2", dash: "solid" };
export const PLANS = [
  { name: "Plan A", colour: "#D55E00", dash: "solid" },
  { name: "Plan B", colour: "#009E73", dash: "6px,3px" },
  { name: "Plan C", colour: "#CC79A7", dash: "2px,2px" },
  { name: "Plan D", colour: "#E69F00", dash: "8px,2px,2px,2px" },
];
export const DETECTED = ["raises", "lowers"];
const INK = "#1F2933", GREY = "#6B7785", FAINT = "#E9ECF0";
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };

let loading;
export const loadPlotly = () => (loading ??= new Promise((onload, fail) => {
  const onerror = () => fail(new Error("The plotting library did not load. Reload this page."));
  document.head.append(h("script", { src: "plotly/plotly.min.js", onload, onerror }));
}));

// Plotly reads some HTML in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function band(times, curve, { colour }) {
  const known = (_, at) => curve.lower[at] != null;
  const [x, lower, upper] = [times, curve.lower, curve.upper].map((series) => series.filter(known));
  return {
    x: [...x, ...x.toReversed()], y: [...upper, ...lower.toReversed()], hoverinfo: "skip",
    mode: "lines", fill: "toself", fillcolor: `${colour}22`, line: { width: x.length > 1 ? 0 : 2, color: colour },
  };
}

function line(x, { value, lower, upper }, { name, colour, dash }) {
  return {
    x, y: value, name, mode: x.length > 8 ? "lines" : "lines+markers", line: { color: colour, dash, width: 2 },
    customdata: lower.map((low, index) => [low, upper[index]]),
    hovertemplate: `${name}: %{y:.4~r} (%{customdata[0]:.3~r} to %{customdata[1]:.3~r})<extra></extra>`,
  };
}

function points({ time, value }, kept, style) {
  return {
    x: time.filter(kept), y: value.filter((_, index) => kept(time[index])),
    hovertemplate: "Measured: %{y:.4~r}<extra></extra>", ...style,
  };
}

/** True where a plan's curve can be told from the factual one by eye, and is more than noise. */
const departs = ({ value, lower, upper }, plan) =>
  plan?.change.verdict.some((verdict) => [...DETECTED, "guess"].includes(verdict)) &&
  Boolean(plan.value.some((edited, at) => edited != null && Math.abs(edited - value[at]) > (upper[at] - lower[at]) / 200));

export function drawChart(element, { measured, factual, plans }, x, { range, timeLabel, unit }) {
  const moved = plans.flatMap((plan, index) => (departs(factual, plan) ? [[plan, PLANS[index]]] : []));
  const since = measured.time.findLast((time) => time < range[0]) ?? -Infinity;
  const traces = [
    band(x, factual, FACTUAL),
    ...(moved.length === 1 ? moved.map(([plan, look]) => band(x, plan, look)) : []),
    points(measured, (time) => time >= since && time <= 0, { mode: "lines+markers", line: { color: INK, width: 1 }, marker: { size: 5 } }),
    points(measured, (time) => time > 0 && time <= range[1], { mode: "markers", marker: { size: 6, color: GREY, symbol: "circle-open" } }),
    ...moved.map(([plan, look]) => line(x, plan, look)),
    line(x, factual, FACTUAL),
  ];
  const axis = (text) => ({ title: { text: plain(text), standoff: 6 }, gridcolor: FAINT, zeroline: false });
  const layout = {
    margin: { l: 52, r: 8, t: 4, b: 36 }, showlegend: false, hovermode: "x",
    font: { family: "system-ui, sans-serif", size: 11, color: INK },
    xaxis: { ...axis(timeLabel), range, zeroline: true, zerolinecolor: GREY },
    yaxis: { ...axis(unit), fixedrange: true },
  };
  // Most edits leave most variables alone, and drawing is the slow part.
  const drawn = JSON.stringify([traces, layout]);
  if (element.drawn === drawn) return undefined;
  element.drawn = drawn;
  return Plotly.react(element, traces, layout, CONFIG);
}
