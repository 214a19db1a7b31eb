// The cells in their own layout: by fate or day, and by one fate's chance or the change in it.

import { chart, dots, extent } from "../chart.js";
import { card, field, select } from "../controls.js";
import { h } from "../dom.js";
import { number, percent, signed } from "../format.js";

// Okabe and Ito's colours, and three more. Rarer fates share grey.
const FATES = [
  "#0072B2",
  "#D55E00",
  "#009E73",
  "#CC79A7",
  "#E69F00",
  "#56B4E9",
  "#332288",
  "#882255",
  "#999933",
];
const OTHER = "#8894A0";
const RISING = ["#DDE2E7", "#9ECAE1", "#4292C6", "#08519C", "#08204B"];
const DIVERGING = ["#08519C", "#6BAED6", "#DDE2E7", "#F0A070", "#A83C00"];
const DAYS = ["#E6C229", "#5EC962", "#21918C", "#3B528B", "#440154"];
const SHADES = 20;

export const fateColour = (index) => FATES[index] ?? OTHER;

/** The colour at a share of the way along a ramp. */
function shade(ramp, share) {
  const place = share * (ramp.length - 1);
  const below = Math.min(Math.floor(place), ramp.length - 2);
  return (
    `color-mix(in srgb, ${ramp[below]}, ${ramp[below + 1]} ` +
    `${Math.round(100 * (place - below))}%)`
  );
}

/** `groups` has a number for each cell, and the groups are drawn in order of their `height`. */
function scatter({ x, y }, groups, { colourOf, height = (group) => group }, label) {
  const members = Map.groupBy(
    [...groups.keys()].filter((cell) => groups[cell] != null),
    (cell) => groups[cell],
  );
  const size = x.length > 2000 ? 3.5 : 6;
  const frame = { x: { range: extent(x), isBare: true }, y: { range: extent(y) } };
  return chart(
    { ...frame, label, height: 300 },
    [...members]
      .sort(([a], [b]) => height(a) - height(b))
      .map(([group, cells]) =>
        dots(
          cells.map((cell) => x[cell]),
          cells.map((cell) => y[cell]),
          { colour: colourOf(group), size, opacity: 0.85 },
        ),
      ),
  );
}

/** Values from `low` to `high` on a ramp, with its key. Those furthest from 0 are on top. */
function shaded(points, values, { ramp, low, high, format }, label) {
  const steps = values.map((value) =>
    value == null ? null : Math.round((SHADES * (value - low)) / (high - low || 1)),
  );
  const look = {
    colourOf: (step) => shade(ramp, step / SHADES),
    height: (step) => Math.abs(low + (step / SHADES) * (high - low)),
  };
  return [
    scatter(points, steps, look, label),
    h(
      "div.legend.ramp",
      format(low),
      h("i", { style: `background: linear-gradient(to right, ${ramp})` }),
      format(high),
    ),
  ];
}

export function embeddings(question, { points, fate, summary, has_edits }) {
  const reach = Math.max(0.01, ...points.value.map(Math.abs));
  const days = {
    ramp: DAYS,
    low: Math.min(...points.day),
    high: Math.max(...points.day),
    format: (day) => `day ${number(day)}`,
  };
  const scale = has_edits
    ? {
        ramp: DIVERGING,
        low: -reach,
        high: reach,
        format: (change) => `${signed(100 * change, 0)} points`,
      }
    : { ramp: RISING, low: 0, high: 1, format: (chance) => percent(chance, 0) };
  const title = `${has_edits ? "The edits' change in the chance" : "The chance"} of ${fate}`;
  const entry = (name, colour) =>
    h("span.key", h("i.swatch", { style: `background: ${colour}` }), name);
  return h(
    "div.halves.embeddings",
    card(
      null,
      h(
        "div.inline",
        field(
          "Colour by",
          select(question, "colour", [
            ["likeliest", "likeliest fate, with no edit"],
            ["day", "day"],
          ]),
        ),
      ),
      question.colour === "day"
        ? shaded(points, points.day, days, "The cells, by day")
        : [
            scatter(
              points,
              points.likeliest,
              { colourOf: fateColour },
              "The cells, by their likeliest fate",
            ),
            h(
              "div.legend",
              summary
                .slice(0, FATES.length)
                .map((row, index) => entry(row.fate, fateColour(index))),
              summary.length > FATES.length && entry("others", OTHER),
            ),
          ],
    ),
    card(title, shaded(points, points.value, scale, title)),
  );
}
