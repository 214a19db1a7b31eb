// An intervention's change, flowing period by period to the outcome.

import { percent, signed, svg } from "./dom.js";

const PERIODS = ["History", "Past", "Last", "Outcome"];
const WIDTH = 1000, BOX = { width: 214, height: 72, gap: 10 }, TOP = 26;

export const points = ({ difference, lower, upper }) => (difference == null
  ? "cannot be estimated"
  : `${signed(100 * difference, 1)} (${signed(100 * lower, 1)} to ${signed(100 * upper, 1)})`);

export const direction = ({ lower, upper }) => (upper < 0 ? "falls" : lower > 0 ? "rises" : "unclear");

function box(node) {
  const lines = node.set == null
    ? [
      node.difference == null ? points(node)
        : `${{ falls: "▼", rises: "▲", unclear: "≈" }[direction(node)]} ${points(node)}${node.caution ? " !" : ""}`,
      `${percent(node.factual)} → ${percent(node.counterfactual)}`,
      `crude: ${percent(node.crude_as_asked)} vs ${percent(node.crude_others)}`,
    ]
    : [node.set ? "given to all" : "withheld from all"];
  const name = node.concept.length > 24 ? `${node.concept.slice(0, 23)}…` : node.concept;
  return svg("g", {
    class: node.set == null ? direction(node) : "set", transform: `translate(${node.x} ${node.y})`, "data-feature": node.feature,
  },
    svg("title", {}, node.feature),
    svg("rect", { width: BOX.width, height: BOX.height, rx: 7 }),
    [name, ...lines].map((text, row) => svg("text", { x: 10, y: 17 + 16 * row }, text)));
}

function arrow(from, to) {
  const [x, y, end] = [from.x + BOX.width, from.y + BOX.height / 2, to.y + BOX.height / 2];
  const d = from.x === to.x
    ? `M${x} ${y}C${x + 28} ${y} ${x + 28} ${end} ${x + 2} ${end}`
    : `M${x} ${y}C${x + 45} ${y} ${to.x - 45} ${end} ${to.x - 2} ${end}`;
  return svg("path", { d, "marker-end": "url(#tip)" });
}

export function flowDiagram({ nodes, edges }) {
  const columns = PERIODS.map((name, period) => ({ name, members: nodes.filter((node) => node.period === period) }))
    .filter(({ members }) => members.length);
  const pitch = BOX.height + BOX.gap, rows = Math.max(...columns.map(({ members }) => members.length));
  const left = (column) => 1 + (column * (WIDTH - BOX.width - 2)) / Math.max(columns.length - 1, 1);
  const placed = new Map(columns.flatMap(({ members }, column) => members.map((node, row) =>
    [node.feature, { ...node, x: left(column), y: TOP + pitch * (row + (rows - members.length) / 2) }])));
  return svg("svg", { class: "flow", viewBox: `0 0 ${WIDTH} ${TOP + rows * pitch}`, role: "img", "aria-label": "Changes by period. The table below has the numbers." },
    svg("marker", { id: "tip", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
      svg("polygon", { points: "0,0 8,4 0,8" })),
    columns.map(({ name }, column) => svg("text", { x: left(column), y: 14, class: "period" }, name)),
    edges.map(([from, to]) => arrow(placed.get(from), placed.get(to))),
    [...placed.values()].map(box));
}
