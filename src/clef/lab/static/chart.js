// Charts in SVG. A mark has the `ys` that the axis must hold, and `draw(x, y)`, which is given the
// scales from data to percentages of the plot. Labels are HTML, so a chart fits any width.

import { h } from "./dom.js";
import { number } from "./format.js";

export const INK = "#1F2933";
export const GREY = "#6B7785";
export const BLUE = "#0072B2";
export const VERMILION = "#D55E00";
const CLOCK_STEPS = [1, 2, 3, 6, 12, 24, 48, 60, 120, 240];
const MARGIN = 0.06; // of the values' range, above and below them

const isKnown = (value) => value != null;
const pair = (x, y) => `${x.toFixed(2)} ${y.toFixed(2)}`;

/** The stretches of indices at which a series is known. */
function stretches(series) {
  const found = [[]];
  series.forEach((value, index) => (isKnown(value) ? found.at(-1).push(index) : found.push([])));
  return found.filter((indices) => indices.length);
}

export const line = (xs, ys, { colour, dashes = [], width = 2, isFaint = false }) => ({
  ys,
  draw: (x, y) =>
    h("path", {
      d: stretches(ys)
        .map((indices) => `M${indices.map((i) => pair(x(xs[i]), y(ys[i]))).join("L")}h.01`)
        .join(""),
      stroke: colour,
      "stroke-width": isFaint ? 1.5 : width,
      "stroke-dasharray": dashes.join(" ") || null,
      "stroke-linecap": dashes.length ? "butt" : "round",
      opacity: isFaint ? 0.45 : null,
    }),
});

export const band = (xs, lower, upper, { colour }) => ({
  ys: [...lower, ...upper],
  draw(x, y) {
    const edge = (indices, ys) => indices.map((i) => pair(x(xs[i]), y(ys[i]))).join("L");
    const d = stretches(lower)
      .map((indices) => `M${edge(indices, upper)}L${edge(indices.toReversed(), lower)}Z`)
      .join("");
    // At a single time, the outline is all there is to see.
    return h("path", {
      d,
      class: "band",
      style: `fill: ${colour}`,
      stroke: xs.length === 1 ? colour : null,
      "stroke-width": 8,
    });
  },
});

/** Round caps on strokes of no length, which stay round however the plot is stretched. */
export const dots = (xs, ys, { colour, size = 5, isHollow = false, opacity = null }) => ({
  ys,
  draw(x, y) {
    const d = ys
      .map((value, i) => (isKnown(value) ? `M${pair(x(xs[i]), y(value))}h.01` : ""))
      .join("");
    const layer = (stroke, width) =>
      h("path", {
        d,
        stroke,
        "stroke-width": width,
        "stroke-linecap": "round",
        "stroke-opacity": opacity,
      });
    return [layer(colour, size), isHollow && layer("#fff", size - 2.5)];
  },
});

export const level = (value, { colour = GREY, dashes = "" } = {}) => ({
  ys: [value],
  draw: (_, y) =>
    h("path", {
      d: `M0 ${y(value)}H100`,
      class: "level",
      stroke: colour,
      "stroke-dasharray": dashes || null,
    }),
});

export const upright = (value, { colour = GREY, dashes = "" } = {}) => ({
  ys: [],
  draw: (x) =>
    h("path", { d: `M${x(value)} 0V100`, stroke: colour, "stroke-dasharray": dashes || null }),
});

/** A strip around each x, which has `describe(index)` as its tooltip. */
export const strips = (xs, describe, onclick = null) => ({
  ys: [],
  draw: (x) =>
    xs.map((value, i) => {
      const [before, here, after] = [xs[i - 1], value, xs[i + 1]].map((each) =>
        isKnown(each) ? x(each) : null,
      );
      const left = here - (isKnown(before) ? here - before : (after ?? here + 10) - here) / 2;
      const right = isKnown(after) ? (here + after) / 2 : 2 * here - left;
      return h(
        "rect.strip",
        { x: left, width: right - left, height: 100, onclick: onclick && (() => onclick(i)) },
        h("title", describe(i)),
      );
    }),
});

/** About `wanted` round numbers in a range. With `inTime`, a step of 6 or 12 is round too. */
function roundTicks([low, high], wanted, inTime = false) {
  const least = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(least));
  const endsOnRange = (each) => each >= least && each < 2.5 * least && high % each === 0;
  const step =
    (inTime && CLOCK_STEPS.find(endsOnRange)) ||
    [1, 2, 5, 10].map((digit) => digit * power).find((each) => each >= least);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from(
    { length: Math.floor(high / step + 1e-9) - first + 1 },
    (_, index) => (first + index) * step,
  );
}

function logTicks([low, high]) {
  const decades = Array.from(
    { length: Math.ceil(Math.log10(high / low)) + 2 },
    (_, index) => 10 ** (Math.floor(Math.log10(low)) + index),
  );
  return decades
    .flatMap((power) => [power, 3 * power])
    .filter((tick) => tick >= low && tick <= high);
}

export function extent(values) {
  const known = values.filter(isKnown);
  const low = known.reduce((a, b) => Math.min(a, b), known[0] ?? 0);
  const high = known.reduce((a, b) => Math.max(a, b), low);
  const margin = (high - low) * MARGIN || Math.abs(high) * MARGIN || 1;
  return [low - margin, high + margin];
}

/**
 * `x` and `y` may each have a `range`, a `title` and a `format`, and `x` may be `inTime` or
 * `isLog`. With `x.isBare` there are no axes. `label` is for those who can't see it.
 */
export function chart({ x, y = {}, label, height }, ...layers) {
  const marks = layers.flat(Infinity).filter(Boolean);
  const yRange = y.range ?? extent(marks.flatMap(({ ys }) => ys));
  const bent = x.isLog ? Math.log : (value) => value;
  const [left, right] = x.range.map(bent);
  const across = (value) => (100 * (bent(value) - left)) / (right - left);
  const down = (value) => (100 * (yRange[1] - value)) / (yRange[1] - yRange[0]);
  const plot = (...grid) =>
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      grid,
      marks.map((mark) => mark.draw(across, down)),
    );
  const frame = { role: "img", "aria-label": label, style: height && `height: ${height}px` };
  if (x.isBare) return h("div.chart.bare", { ...frame }, plot());

  const xTicks = x.isLog ? logTicks(x.range) : roundTicks(x.range, 7, x.inTime);
  const yTicks = roundTicks(yRange, 6);
  const grid = [
    ...xTicks.map((value) => `M${across(value)} 0V100`),
    ...yTicks.map((value) => `M0 ${down(value)}H100`),
  ];
  const tick = (axis, value, style) =>
    h("span", { style }, (axis.format ?? ((each) => number(each, 6)))(value));
  return h(
    "div.chart",
    { ...frame },
    h("div.y-title", y.title),
    h(
      "div.y-ticks",
      yTicks.map((value) => tick(y, value, `top: ${down(value)}%`)),
    ),
    plot(h("path.grid", { d: grid.join("") })),
    h(
      "div.x-ticks",
      xTicks.map((value) => tick(x, value, `left: ${across(value)}%`)),
    ),
    h("div.x-title", x.title),
  );
}

/** A curve's entry in a legend. */
export const key = ({ name, colour, dashes = [] }) =>
  h(
    "span.key",
    h(
      "svg",
      { width: 22, height: 8, "aria-hidden": "true" },
      h("path", {
        d: "M0 4H22",
        stroke: colour,
        "stroke-width": 2.5,
        "stroke-dasharray": dashes.join(" ") || null,
      }),
    ),
    name,
  );
