// The timeline: a lane for each edit, which can be dragged, above the recorded conditions.

import {
  anyNumber,
  empty,
  isNotNegative,
  link,
  numberInput,
  removeButton,
  slider,
  textInput,
  without,
} from "../controls.js";
import { h } from "../dom.js";
import { duration, number, plural } from "../format.js";

const MOST_RECORDED = 3;
// In percent of the track. The past has a scale of its own, so that the future keeps its room.
const NOW = 30;

const lane = (name, track, end, attributes = {}) =>
  h("div.lane", attributes, h("div", name), h("div.track", track), h("div", end));

/** The controls for an edit's dose, factor or level, and a rule's condition. */
function settings(edit, timeUnit, actions) {
  const part = (...content) => h("span.setting", content);
  if (edit.kind === "hold")
    return part(
      "at",
      numberInput(edit, "amount", { accepts: anyNumber, "aria-label": `Level of ${edit.label}` }),
    );
  if (edit.kind === "scale") {
    return part(
      slider(edit, "amount", {
        min: 0,
        max: 3,
        step: 0.05,
        "aria-label": `Slide the factor for ${edit.label}`,
      }),
      "×",
      numberInput(edit, "amount", {
        accepts: isNotNegative,
        "aria-label": `Factor for ${edit.label}`,
      }),
    );
  }
  return [
    edit.amount != null &&
      part(
        !edit.unit && "dose",
        numberInput(edit, "amount", {
          accepts: isNotNegative,
          "aria-label": `Dose of ${edit.label}`,
        }),
        edit.unit,
      ),
    edit.kind === "give" &&
      link("Dose curve", () => actions.dose(edit.name), {
        "aria-label": `Dose curve of ${edit.label}`,
      }),
    edit.kind === "rule" && [
      part("when", textInput(edit, "when", { "aria-label": `When to give ${edit.label}` })),
      part(
        "every",
        numberInput(edit, "every", { "aria-label": `Time between checks for ${edit.label}` }),
        timeUnit,
      ),
    ],
  ];
}

function editLane(question, letter, edit, { overview, actions, step }) {
  const title = `${edit.kind === "rule" ? "give" : edit.kind} ${edit.label}`;
  const look = overview.looks[letter];
  return lane(
    [
      h("span", { title: edit.name }, h("b.badge", { title: look.name }, letter), ` ${title}`),
      settings(edit, overview.time_unit, actions),
    ],
    slider(edit, "at", {
      min: 0,
      max: question.horizon,
      step: step ?? "any",
      "aria-label": `Slide the time to ${title}`,
    }),
    [
      edit.kind === "give" ? "at +" : "from +",
      numberInput(edit, "at", { accepts: isNotNegative, "aria-label": `Time to ${title}` }),
      removeButton(title, () => (question.plans[letter] = without(question.plans[letter], edit))),
    ],
    {
      class: edit.at > question.horizon ? "lane edit beyond" : "lane edit",
      style: `--plan: ${look.colour}`,
      "data-plan": letter,
    },
  );
}

function recordedLanes({ horizon, later_conditions }, back, conditions, now, actions) {
  const place = (time) => (NOW + time * (time < 0 ? NOW / back : (100 - NOW) / horizon)).toFixed(1);
  const isInView = (time) => time >= -back && time <= (later_conditions ? horizon : 0);
  return conditions.flatMap(({ code, label, times }) => {
    const shown = times.map((time) => time - now).filter(isInView);
    if (!shown.length) return [];
    return lane(
      h("span", { title: code }, label),
      [...new Set(shown.map(place))].map((left) => h("i", { style: `left: ${left}%` })),
      shown.some((time) => time >= 0) &&
        link("Withhold", () => actions.withhold(code, label), {
          "aria-label": `Withhold ${label}`,
        }),
      { key: code },
    );
  });
}

/** The `context` has the run's `overview`, the `actions`, and the `step` between queries. */
export function timeline(question, { conditions }, now, context) {
  const unit = context.overview.time_unit;
  const back = question.back ?? question.horizon;
  const edits = Object.keys(question.plans)
    .sort()
    .flatMap((letter) =>
      question.plans[letter].map((edit) => editLane(question, letter, edit, context)),
    );
  const recorded = recordedLanes(question, back, conditions, now, context.actions);
  const rest = recorded.slice(MOST_RECORDED);
  return h(
    "section.card.timeline",
    { "aria-label": "Timeline", style: `--now: ${NOW}%` },
    lane(
      h("h3", "Timeline"),
      [
        h("small", number(-back)),
        h("b", "now"),
        h("small", `+${duration(question.horizon, unit)}`),
      ],
      null,
      { class: "lane axis" },
    ),
    edits.length ? edits : empty("Add to a plan on the left, then drag it along the timeline."),
    recorded.slice(0, MOST_RECORDED),
    rest.length > 0 &&
      h("details", h("summary", plural(rest.length, "more recorded condition")), rest),
  );
}
