// An intervention's change, flowing period by period to the outcome.

import { h } from "../dom.js";
import { capital, percent, points } from "../format.js";

export const PERIODS_EXPLAINED =
  "History is before the first index event, Past runs from it to the last one, and Last follows.";
const PERIODS = ["History", "Past", "Last", "Outcome"];
const SIGNS = { lowers: "▼ ", raises: "▲ ", "not detected": "≈ " };
// Every column has the same rows, so the gutters between them run straight across.
const WIDTH = 1000;
const BOX_WIDTH = 196;
const GUTTER = 24;
const LANE = 6;
const TOP = 30;
const TIP = 7;
const FIGURES_HEIGHT = 58;
const LINE_HEIGHT = 16;
const LETTERS_A_LINE = 18;

let pointedAt = null;

function box(node) {
  const { feature, title, set, verdict, difference, caution, x, y, height } = node;
  const lines =
    set == null
      ? [
          h(
            "b",
            `${SIGNS[verdict] ?? ""}${points(node)}${caution && difference != null ? " !" : ""}`,
          ),
          h("small", `${percent(node.factual)} → ${percent(node.counterfactual)}`),
          h("small", `crude: ${percent(node.crude_as_asked)} vs ${percent(node.crude_others)}`),
        ]
      : h("span", set ? "given to all" : "withheld from all");
  const share = (length) => `${(100 * length) / WIDTH}%`;
  return h(
    "div",
    {
      class: "box",
      "data-feature": feature,
      "data-verdict": set == null ? verdict : "set",
      title: feature,
      style: `left: ${share(x)}; width: ${share(BOX_WIDTH)}; top: ${y}px; height: ${height}px`,
      onpointerenter: () => (pointedAt = feature),
      onpointerleave: () => (pointedAt = null),
    },
    h("h4", capital(title)),
    lines,
  );
}

const bend = ([x, y], [toX, toY]) => `C${(x + toX) / 2} ${y} ${(x + toX) / 2} ${toY} ${toX} ${toY}`;

/** An arrow that skips a column passes it in a gutter, and never behind a box. */
function route(from, to, columnLeft) {
  const start = [from.x + BOX_WIDTH, from.y + from.height / 2];
  const end = [to.x - TIP, to.y + to.height / 2];
  if (from.column === to.column) {
    const side = from.x - 30;
    return `M${from.x} ${start[1]}C${side} ${start[1]} ${side} ${end[1]} ${end.join(" ")}`;
  }
  if (to.column === from.column + 1) return `M${start.join(" ")}${bend(start, end)}`;
  // Arrows from different columns have lanes of their own.
  const gutter =
    (to.y < from.y ? from.y - GUTTER / 2 : from.y + from.height + GUTTER / 2) +
    LANE * (0.5 - from.column);
  const enter = [columnLeft(from.column + 1), gutter];
  const leave = [columnLeft(to.column - 1) + BOX_WIDTH, gutter];
  return `M${start.join(" ")}${bend(start, enter)}H${leave[0]}${bend(leave, end)}`;
}

function arrow(from, to, columnLeft) {
  const y = to.y + to.height / 2;
  const isPicked = [from.feature, to.feature].includes(pointedAt);
  return h(
    "g",
    {
      class: isPicked ? "picked" : pointedAt && "dimmed",
      "data-from": from.feature,
      "data-to": to.feature,
    },
    h("path", { d: route(from, to, columnLeft) }),
    h("polygon", { points: `${to.x - TIP},${y - 4} ${to.x},${y} ${to.x - TIP},${y + 4}` }),
  );
}

export function flowDiagram({ nodes, edges }) {
  const columns = PERIODS.map((name, period) => ({
    name,
    members: nodes.filter((node) => node.period === period),
  })).filter(({ members }) => members.length);
  const boxHeight =
    FIGURES_HEIGHT +
    LINE_HEIGHT * Math.ceil(Math.max(...nodes.map(({ title }) => title.length)) / LETTERS_A_LINE);
  const rows = Math.max(...columns.map(({ members }) => members.length));
  const pitch = boxHeight + GUTTER;
  const columnLeft = (column) => (column * (WIDTH - BOX_WIDTH)) / Math.max(columns.length - 1, 1);
  const placed = new Map(
    columns.flatMap(({ members }, column) =>
      members.map((node, row) => [
        node.feature,
        {
          ...node,
          column,
          height: boxHeight,
          x: columnLeft(column),
          y: TOP + pitch * (row + Math.floor((rows - members.length) / 2)),
        },
      ]),
    ),
  );
  const height = TOP + rows * pitch;
  if (!placed.has(pointedAt)) pointedAt = null;
  return h(
    "div.flow",
    { style: `height: ${height}px` },
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      edges.map(([from, to]) => arrow(placed.get(from), placed.get(to), columnLeft)),
    ),
    columns.map(({ name }, column) =>
      h("h3", { style: `left: ${(100 * columnLeft(column)) / WIDTH}%` }, name),
    ),
    [...placed.values()].map(box),
  );
}
