// What comes with every answer: its error or cautions, its files, and the command that repeats it.

import { button } from "./controls.js";
import { h } from "./dom.js";

const FEW_CAUTIONS = 2;
const failedExports = new WeakMap(); // by the value of the answer

export const errorBox = (message) => h("p.error", { role: "alert" }, message);

/** `draw` is given the answer's value. Cautions in `said` are already on the page. */
export function answerSection(answer, draw, { said = [] } = {}) {
  const { value, error, isBusy, view } = answer;
  return h(
    "section.answer",
    { "data-view": view, "aria-busy": String(isBusy) },
    error && errorBox(error),
    value && [
      cautions(value.cautions.filter((text) => !said.includes(text))),
      draw(value),
      exportsOf(answer),
    ],
    isBusy && !value && !error && h("p.empty", "Working…"),
  );
}

function cautions(texts) {
  const lines = texts.map((text) => h("p", text));
  const rest = lines.slice(FEW_CAUTIONS);
  return (
    texts.length > 0 &&
    h(
      "div.note",
      { role: "note" },
      rest.length > 1
        ? [
            lines.slice(0, FEW_CAUTIONS),
            h("details", h("summary", `${rest.length} more cautions`), rest),
          ]
        : lines,
    )
  );
}

function exportsOf(answer) {
  const { value } = answer;
  const reporting = (action) => () =>
    action().catch((error) => failedExports.set(answer.value ?? value, error.message));
  return (
    value.files.length > 0 &&
    h(
      "div.exports",
      h(
        "div.row",
        h("small", "Export"),
        value.files.map((file) =>
          button(
            file,
            reporting(() => download(answer, file)),
            { key: file },
          ),
        ),
        value.command !== "" &&
          button(
            "Copy the command",
            reporting(() => copyCommand(answer)),
          ),
      ),
      failedExports.has(value) && errorBox(failedExports.get(value)),
      value.command !== "" &&
        h(
          "details",
          h(
            "summary",
            "The command that gives this",
            value.files.includes("inputs.zip") && ", from the files in inputs.zip",
          ),
          h("pre", { tabindex: 0 }, value.command),
        ),
    )
  );
}

async function download(answer, name) {
  const file = await answer.file(name);
  if (!file) return;
  const href = URL.createObjectURL(file);
  const prefix = name.endsWith(".csv") ? "clef" : `clef-${answer.view}`;
  Object.assign(document.createElement("a"), { href, download: `${prefix}-${name}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function copyCommand(answer) {
  const value = await answer.settled();
  if (value) await navigator.clipboard.writeText(value.command);
}
