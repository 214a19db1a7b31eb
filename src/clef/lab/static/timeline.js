// The timeline: a lane for each edit, which can be dragged, above the recorded conditions.

import { PLANS } from "./charts.js";
import { button, count, fill, h, number } from "./dom.js";

const MOST_RECORDED = 5;

/**
 * `actions` has `moved()` while a slider is dragged, `settled()` when a value is final,
 * `remove(plan, edit)` and `withhold(code)`.
 */
export function timeline(actions) {
  const element = h("section", { class: "card timeline", "aria-label": "Timeline" });
  let step = "any";

  /** Edits move from one query to the next. */
  function snapTo(gap) {
    step = gap;
    for (const slider of element.querySelectorAll(".track > input")) slider.step = gap;
  }

  function draw({ plans, conditions, range: [from, to], timeUnit }) {
    const place = (time) => `${(100 * (time - from)) / (to - from)}%`;
    element.style.setProperty("--now", place(0));
    const lane = (name, track, end, attributes = {}) =>
      h("div", { class: "lane", ...attributes }, h("div", {}, name), h("div", { class: "track" }, track), h("div", {}, end));

    const editLane = (edit, plan) => {
      const title = `${edit.kind} ${edit.name}`;
      const when = h("output", {}, `+${number(edit.at)}`);
      const slider = h("input", {
        type: "range", min: 0, max: to, step, value: edit.at, "aria-label": `Time to ${title}`,
        oninput() {
          edit.at = this.valueAsNumber;
          when.value = `+${number(edit.at)}`;
          actions.moved();
        },
        onchange: actions.settled,
      });
      const remove = button("×", () => actions.remove(plan, edit), { class: "quiet", "aria-label": `Remove ${title}` });
      return lane(
        [h("b", { class: "badge" }, PLANS[plan].name.at(-1)), h("span", { title }, title)],
        [slider, h("div", { class: "amount" }, amountControl(edit, actions))],
        [when, remove],
        { class: "lane edit", style: `--plan: ${PLANS[plan].colour}` },
      );
    };

    const ticks = (times) => [...new Set(times.map((time) => Number.parseFloat(place(time)).toFixed(1)))]
      .map((left) => h("i", { style: `left: ${left}%` }));
    const recordedLane = ({ code, times }) => lane(h("span", { title: code }, code), ticks(times),
      times.some((time) => time >= 0) &&
        button("Withhold", () => actions.withhold(code), { class: "quiet", "aria-label": `Withhold ${code}` }));

    const recorded = conditions
      .map(({ code, times }) => ({ code, times: times.filter((time) => time >= from && time <= to) }))
      .filter(({ times }) => times.length);
    const rest = recorded.slice(MOST_RECORDED);
    const edits = plans.flatMap((plan, index) => plan.map((edit) => editLane(edit, index)));
    const wasOpen = element.querySelector("details")?.open;
    fill(element,
      lane(h("h3", {}, "Timeline"),
        [h("small", {}, number(from, 3)), h("b", {}, "now"), h("small", {}, `+${number(to)}`)],
        h("small", {}, timeUnit), { class: "lane axis" }),
      edits.length ? edits : h("p", { class: "empty" }, "Add an edit on the left, then drag it along the timeline."),
      recorded.slice(0, MOST_RECORDED).map(recordedLane),
      rest.length > 0 && h("details", { open: wasOpen },
        h("summary", {}, `${count(rest.length)} more recorded conditions`), rest.map(recordedLane)));
  }

  return { element, draw, snapTo };
}

function amountControl(edit, { moved, settled }) {
  if (edit.kind === "scale") {
    const shown = h("output", {}, `× ${edit.amount.toFixed(2)}`);
    return [
      h("input", {
        type: "range", min: 0, max: 3, step: 0.05, value: edit.amount, "aria-label": `Factor for ${edit.name}`,
        oninput() {
          edit.amount = this.valueAsNumber;
          shown.value = `× ${edit.amount.toFixed(2)}`;
          moved();
        },
        onchange: settled,
      }),
      shown,
    ];
  }
  return edit.amount != null && h("label", {}, "dose ",
    h("input", {
      type: "number", min: 0, step: "any", value: edit.amount, "aria-label": `Dose of ${edit.name}`,
      onchange() {
        if (this.value === "") this.value = edit.amount;
        edit.amount = this.valueAsNumber;
        settled();
      },
    }),
    ` ${edit.unit}`);
}
