// A time course's cells: where they lie, what they become, and which factors would change that.

import { answerSection } from "../answer.js";
import { Answer } from "../api.js";
import {
  anyNumber,
  card,
  field,
  heading,
  link,
  numberInput,
  removeButton,
  select,
  split,
  table,
  verdictBadge,
  without,
} from "../controls.js";
import { h } from "../dom.js";
import { count, number, percent, plural, points, signed } from "../format.js";
import { makePicker } from "../picker.js";
import { fateColour, embeddings } from "./embedding.js";

const KINDS = [
  ["hold", "Hold a gene at a level"],
  ["give", "Give a condition"],
  ["withhold", "Withhold a condition"],
];
const NO_CELLS =
  "Fates need the cells with their labels, which a run does not keep. Start the lab with " +
  "--cells and the .h5ad file that you gave to clef prepare wot.";
const NO_LABELS =
  "No column of obs divides the last day's cells into types. Add one to the file, and start " +
  "the lab again.";

function fateTable(question, { summary, has_edits, fate: chosen }) {
  const name = ({ fate }, index) =>
    link(
      [h("i.swatch", { style: `background: ${fateColour(index)}` }), fate],
      () => (question.fate = fate),
      { "aria-pressed": String(fate === chosen) },
    );
  const edited = (row) => [
    percent(row.edited),
    row.lower == null && row.difference != null ? signed(100 * row.difference, 1) : points(row),
    verdictBadge(row.verdict),
  ];
  return card(
    `Mean chances of ${plural(summary[0].cells, "cell")} before the last day`,
    table(
      [
        "Fate",
        ...(has_edits
          ? ["With no edit", "Edited", "Change in points (95%)", "Verdict"]
          : ["Chance"]),
      ],
      summary.map((row, index) => [
        name(row, index),
        percent(row.factual),
        ...(has_edits ? edited(row) : []),
      ]),
      { class: "fates" },
    ),
  );
}

/** An interval on a scale shared by all rows, over the range of the unrelated factors. */
function bar({ difference, lower, upper }, reach, control) {
  const place = (value) => 50 + (48 * value) / reach;
  const span = (from, to) => `left: ${place(from)}%; width: ${place(to) - place(from)}%`;
  return h(
    "div.bar",
    { "aria-hidden": "true" },
    h("i.control", { style: span(-control, control) }),
    h("i.interval", { style: span(lower ?? difference, upper ?? difference) }),
    h("i.estimate", { style: `left: ${place(difference)}%` }),
  );
}

function rankingTable(question, { factors, control, screened }) {
  const reach = Math.max(
    1e-3,
    control,
    ...factors.flatMap(({ difference, lower, upper }) => [difference, lower, upper].map(Math.abs)),
  );
  const describe = ({ kind, name, amount }) =>
    kind === "hold" ? `${name} held at ${number(amount)}` : name;
  return [
    !factors.some(({ verdict }) => verdict !== "not detected") &&
      h("p", { role: "status" }, h("b", "No factor stands out.")),
    table(
      ["Edit", "", "Change in points (95%)", "Basis", "Verdict", ""],
      factors.map((row) => [
        describe(row.planned),
        bar(row, reach, control ?? 0),
        h("span.change", points(row)),
        row.basis,
        verdictBadge(row.verdict),
        link(
          "Try it",
          () => {
            question.edits = [{ ...row.planned }];
            scrollTo(0, 0);
          },
          { "aria-label": `Try ${row.code}` },
        ),
      ]),
      { class: "ranking" },
    ),
    h(
      "small",
      `Each is tried alone, and ${count(screened)} were screened. `,
      control != null &&
        `Unrelated factors change the chance by up to ${number(100 * control, 2)} points, ` +
          "which is the grey band.",
    ),
  ];
}

const editRow = (question, edit) =>
  h(
    "div.row.edit",
    h("span", `${edit.kind} ${edit.name}`),
    edit.kind === "hold" &&
      h(
        "span.setting",
        "at",
        numberInput(edit, "amount", { accepts: anyNumber, "aria-label": `Level of ${edit.name}` }),
      ),
    removeButton(
      `${edit.kind} ${edit.name}`,
      () => (question.edits = without(question.edits, edit)),
    ),
  );

function build({ source, overview: { fate_columns, codes } }) {
  const [fates, ranking] = [new Answer(source, "fates"), new Answer(source, "ranking")];
  const picker = makePicker(source);
  return (question) => {
    if (!fate_columns?.length)
      return h("div.content", h("h2", "Fates"), h("p.note", fate_columns ? NO_LABELS : NO_CELLS));
    const { column, fate, edits, knock_out, kind } = question;
    const isHold = kind === "hold";
    const found = fates.to({ column, fate, edits }).value;
    if (!fates.isBusy) ranking.to(found && { column, fate: found.fate, knock_out });
    return split(
      [
        field(
          "Fates from",
          select(
            question,
            "column",
            fate_columns.map((name) => [name, name]),
          ),
        ),
        found &&
          field(
            "Fate",
            select(
              question,
              "fate",
              found.summary.map((row) => [row.fate, row.fate]),
            ),
          ),
        h("h3", "What if"),
        codes > 0 && field("Action", select(question, "kind", KINDS)),
        picker({
          label: isHold ? "Gene" : "Condition",
          placeholder: "Search by name",
          view: isHold ? "variables" : "codes",
          onpick: ({ value }) => edits.push({ kind, name: value, ...(isHold && { amount: 0 }) }),
        }),
        edits.map((edit) => editRow(question, edit)),
        h("p.small", "An edit acts on each cell from its own day. A level of 0 is a knock-out."),
      ],
      heading(
        "What each cell becomes",
        found && `${plural(found.cells, "cell")}. A fate is a cell's ${column} on the last day.`,
      ),
      answerSection(fates, (answer) => [embeddings(question, answer), fateTable(question, answer)]),
      found &&
        h(
          "section.card",
          h(
            "div.row.spread.inline",
            h("h3", `What moves cells towards ${ranking.value?.fate ?? found.fate}`),
            (ranking.value?.factors.some(({ planned }) => planned.kind === "hold") ?? true) &&
              field(
                "Each factor is",
                select(question, "knock_out", [
                  [false, "held high"],
                  [true, "knocked out"],
                ]),
              ),
          ),
          answerSection(ranking, (answer) => rankingTable(question, answer), {
            said: found.cautions,
          }),
        ),
    );
  };
}

export const cells = {
  name: "Fates",
  suits: ({ is_time_course }) => is_time_course,
  leads: ({ fate_columns }) => fate_columns?.length > 0,
  start: ({ fate_columns }) => ({
    column: fate_columns?.[0],
    fate: null,
    edits: [],
    knock_out: false,
    kind: "hold",
    colour: "likeliest",
  }),
  build,
};
