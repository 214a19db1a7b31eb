// The trajectory view: its controls, and the question that they make.

import { answerArea, ask, errorBox } from "./api.js";
import { PLANS } from "./charts.js";
import { button, count, field, fill, h, options } from "./dom.js";
import { futures } from "./futures.js";
import { picker } from "./picker.js";
import { timeline } from "./timeline.js";

const MOST_PINNED = 6;

/** A length of time. Anything but a positive number goes back to the last good one. */
function span(length, onchange) {
  return h("input", {
    type: "number", min: 0, step: "any", value: length,
    onchange() {
      if (this.valueAsNumber > 0) length = this.valueAsNumber;
      this.value = length;
      onchange(length);
    },
  });
}

export function trajectoryView(panel, source, overview) {
  const { units } = overview, timeUnit = units.time ? ` (${units.time})` : "";
  const state = { horizon: overview.horizon, later_conditions: true, rollout: false, page: 0 };
  const plans = [[]];
  let record, wanted, active = 0, pinned = [];

  const now = () => record.times[state.steps - 1];
  const range = () => [-(lookBack.valueAsNumber || state.horizon), state.horizon];

  /** While a slider is dragged, the charts keep their places. */
  function update({ dragging = false } = {}) {
    if (!record) return;
    area.update({
      ...state,
      plans: plans.map((plan) => plan.map(({ kind, name, at, amount }) => ({ kind, name, at, amount }))),
      first_variables: dragging && state.page === 0 ? charts.shown() : pinned,
    });
  }

  function refresh() {
    if (!record) return;
    nowLabel.textContent = `Now: ${record.labels[state.steps - 1]} (step ${state.steps} of ${record.times.length})`;
    const conditions = record.conditions.map(({ code, times }) => ({
      code, times: times.map((time) => time - now()).filter((time) => state.later_conditions || time <= 0),
    }));
    lanes.draw({ plans, conditions, range: range(), timeUnit: units.time ?? "" });
    fill(pins, pinned.map((name) => button(`${name} ×`, () => {
      pinned = pinned.filter((other) => other !== name);
      refresh();
    }, { class: "chip", "aria-label": `Stop showing ${name} first` })));
    update();
  }

  function add(edit) {
    plans[active].push({ at: 0, amount: edit.kind === "scale" ? 0.5 : null, ...edit });
    state.page = 0;
    refresh();
  }

  function choosePlan(index) {
    active = index;
    plans[index] ??= [];
    const hadFocus = planButtons.contains(document.activeElement);
    fill(planButtons,
      plans.map((_, plan) => button(PLANS[plan].name, () => choosePlan(plan),
        { class: "plan", style: `--plan: ${PLANS[plan].colour}`, "aria-pressed": String(plan === active) })),
      plans.length < PLANS.length && button("+ Plan", () => choosePlan(plans.length), { "aria-label": "Add a plan" }));
    if (hadFocus) planButtons.children[index].focus();
  }

  async function openSubject(subject) {
    wanted = subject;
    try {
      const found = await ask(source, "record", { subject });
      if (subject !== wanted) return;
      record = found;
      Object.assign(state, { subject, steps: record.steps });
      Object.assign(nowSlider, { max: record.times.length, value: record.steps });
      fill(heading, h("h2", {}, `Subject ${subject}`), h("span", {}, record.detail));
      fill(problem);
      refresh();
    } catch (error) {
      fill(problem, errorBox(error));
    }
  }

  const lanes = timeline({
    moved: () => update({ dragging: true }),
    settled: () => update(),
    withhold: (name) => add({ kind: "withhold", name }),
    remove(plan, edit) {
      plans[plan] = plans[plan].filter((other) => other !== edit);
      refresh();
      kind.focus();
    },
  });
  const charts = futures({ units, timeLabel: units.time ? `${units.time} from now` : "time from now" }, {
    scale: (name) => add({ kind: "scale", name }),
    turnTo(page) {
      state.page = page;
      update();
    },
  });
  const area = answerArea(source, "futures", charts.element, (answer) => {
    lanes.snapTo(answer.offsets[0]);
    return charts.draw(answer, range());
  });

  const heading = h("div", { class: "row title" }), problem = h("div");
  const planButtons = h("div", { class: "row", role: "group", "aria-label": "The plan to add to" });
  const pins = h("div", { class: "row" }), nowLabel = h("span");
  const nowSlider = h("input", {
    type: "range", min: 1,
    oninput() {
      state.steps = this.valueAsNumber;
      refresh();
    },
  });
  const lookBack = span(state.horizon, refresh);
  const lookAhead = span(state.horizon, (horizon) => {
    state.horizon = horizon;
    for (const edit of plans.flat()) edit.at = Math.min(edit.at, horizon);
    refresh();
  });
  const toggle = (name, label) => h("label", { class: "toggle" },
    h("input", {
      type: "checkbox", checked: state[name],
      onchange() {
        state[name] = this.checked;
        refresh();
      },
    }), label);
  const kinds = [["give", "Give a drug or factor"], ["withhold", "Withhold one"], ["scale", "Scale a variable's concept"]];
  const kind = h("select", {}, options(overview.codes ? kinds : kinds.slice(2)));

  fill(panel, h("div", { class: "split" },
    h("aside", {},
      picker({
        label: "Subject", placeholder: `Search ${count(overview.subjects)} subjects`, source, view: "subjects",
        onpick: ({ value }) => openSubject(value),
      }),
      field(nowLabel, nowSlider),
      h("div", { class: "pair" }, field(`Back${timeUnit}`, lookBack), field(`Ahead${timeUnit}`, lookAhead)),
      h("h3", {}, "What if"),
      planButtons,
      field("Edit", kind),
      picker({
        label: "Add to the plan", placeholder: "Search by name", source,
        view: () => (kind.value === "scale" ? "variables" : "codes"),
        onpick: ({ value, dose, unit }) => add({
          kind: kind.value, name: value,
          ...(kind.value === "give" && dose != null && { amount: Number(dose.toPrecision(6)), unit }),
        }),
      }),
      toggle("later_conditions", "Keep the conditions recorded after now"),
      toggle("rollout", "Roll out step by step, so that a scaled concept moves other variables"),
      h("h3", {}, "Charts"),
      picker({
        label: "Show a variable first", placeholder: `Search ${count(overview.variables)} variables`, source, view: "variables",
        onpick({ value }) {
          pinned = [...new Set([value, ...pinned])].slice(0, MOST_PINNED);
          state.page = 0;
          refresh();
        },
      }),
      pins),
    h("div", { class: "content" }, problem, heading, lanes.element, area.element)));
  choosePlan(0);
  openSubject(overview.first);
}
