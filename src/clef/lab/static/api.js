// Asking the server, and showing what comes with every answer: warnings, errors and exports.

import { button, fill, h } from "./dom.js";

const EXPORTS = { csv: "Table (CSV)", png: "Picture (PNG)", zip: "The command's inputs (ZIP)" };

/** Resolves to the answer or, for a view such as "futures.csv", to its file. */
export async function ask(source, view, question = {}) {
  const response = await fetch(`api/${source}/${view}`, {
    method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(question),
  }).catch(() => {
    throw new Error("The lab is not running. Start it again with clef lab, then reload this page.");
  });
  if (response.headers.get("Content-Type") === "application/json") {
    const answer = await response.json();
    if (answer.error) throw new Error(answer.error);
    return answer;
  }
  if (!response.ok) throw new Error("Clef failed on this question. Its terminal has the details.");
  return response.blob();
}

export const errorBox = (error) => h("p", { class: "error", role: "alert" }, error.message);

/**
 * The place where a view's answers appear. One question is in flight at a time, and of those
 * asked meanwhile only the last is sent, so that dragging never builds a queue.
 */
export function answerArea(source, view, body, draw) {
  const messages = h("div", { "aria-live": "polite" });
  const exports = h("div", { class: "exports" });
  const element = h("section", { class: "answer", "data-view": view }, messages, body, exports);
  let waiting = null;

  async function download(question, suffix) {
    try {
      const href = URL.createObjectURL(await ask(source, `${view}.${suffix}`, question));
      h("a", { href, download: `clef-${view}.${suffix}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      exports.append(errorBox(error));
    }
  }

  async function show(question) {
    const answer = await ask(source, view, question);
    body.hidden = false;
    await draw(answer, question);
    fill(messages, answer.cautions.length > 0 && h("p", { class: "note" }, answer.cautions.join("\n")));
    fill(exports,
      h("div", { class: "row" },
        answer.exports.map((suffix) => button(EXPORTS[suffix], () => download(question, suffix))),
        button("Copy the command", () => navigator.clipboard.writeText(answer.command))),
      h("pre", { tabindex: 0, "aria-label": "The command that gives this answer" }, answer.command));
  }

  function clear(message) {
    body.hidden = true;
    fill(exports);
    fill(messages, message);
  }

  async function update(question) {
    waiting = structuredClone(question);
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    while (waiting) {
      const next = waiting;
      waiting = null;
      if (next.idle) clear(h("p", { class: "empty" }, next.idle));
      else await show(next).catch((error) => clear(errorBox(error)));
    }
    element.ariaBusy = "false";
  }

  return { element, update, idle: (text) => update({ idle: text }) };
}
