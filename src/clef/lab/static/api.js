// Asking the server.

import { redraw } from "./dom.js";

const TYPING_PAUSE = 350; // milliseconds, so that half-typed text draws no error

/** Resolves to the answer or, for a path such as "futures/picture.png", to that file. */
export async function ask(source, path, question = {}) {
  const response = await fetch(`api/${source}/${path}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(question),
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

let typedAt = -Infinity;
addEventListener(
  "input",
  ({ target }) => {
    if (target.matches("[type=text]:not([role=combobox])")) typedAt = performance.now();
  },
  true,
);

async function pauseInTyping() {
  for (let wait; (wait = typedAt + TYPING_PAUSE - performance.now()) > 0;) {
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}

/**
 * A view's answer, which follows the question that the page last put to it. One question is in
 * flight at a time, and only the newest waits behind it, so that dragging never builds a queue.
 */
export class Answer {
  value = null;
  error = null;
  #wanted = null;
  #answered = null;
  #work = null;

  constructor(source, view) {
    Object.assign(this, { source, view });
  }

  /** With null for a question, there is no answer. */
  to(question) {
    this.#wanted = question && JSON.stringify(question);
    if (this.isBusy) this.#work ??= this.#catchUp();
    return this;
  }

  get isBusy() {
    return this.#answered !== this.#wanted;
  }

  /** Resolves to the answer to the newest question, or to null if that has none. */
  async settled() {
    await this.#work;
    return this.value;
  }

  async file(name) {
    const answer = await this.settled();
    return answer?.files.includes(name)
      ? ask(this.source, `${this.view}/${name}`, JSON.parse(this.#answered))
      : null;
  }

  async #catchUp() {
    do {
      await pauseInTyping();
      const asked = this.#wanted;
      try {
        [this.value, this.error] = [
          asked && (await ask(this.source, this.view, JSON.parse(asked))),
          null,
        ];
      } catch (error) {
        [this.value, this.error] = [null, error.message];
      }
      this.#answered = asked;
      redraw();
    } while (this.isBusy);
    this.#work = null;
  }
}
