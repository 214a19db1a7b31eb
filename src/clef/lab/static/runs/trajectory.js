// The trajectory view: its question, and the controls that choose a subject and a time.

import { answerSection, errorBox } from "../answer.js";
import { Answer } from "../api.js";
import {
  chip,
  empty,
  field,
  heading,
  numberInput,
  select,
  slider,
  split,
  toggle,
  without,
} from "../controls.js";
import { h } from "../dom.js";
import { inBrackets, plural } from "../format.js";
import { makePicker } from "../picker.js";
import { chancesCard } from "./chances.js";
import { makeDoseCard } from "./dose.js";
import { evidence } from "./evidence.js";
import { futuresOf } from "./futures.js";
import { makeActions, makePlanControls } from "./plans.js";
import { timeline } from "./timeline.js";

const start = ({ first, horizon, codes }) => ({
  subject: first,
  steps: null,
  back: null,
  horizon,
  later_conditions: true,
  usual_care: false,
  rollout: false,
  plans: { A: [] },
  thresholds: [],
  dose: null,
  pinned: [],
  page: 0,
  read_at: null,
  adding: { plan: "A", kind: codes ? "give" : "scale" },
});

/** What the server is asked, for the charts, the chances and the dose curve. */
function questionsOf(question, steps) {
  const {
    subject,
    later_conditions,
    horizon,
    rollout,
    thresholds,
    back,
    usual_care,
    pinned,
    page,
    read_at,
    dose,
  } = question;
  const bare = ({ label, unit, ...asked }) => asked;
  const plans = Object.fromEntries(
    Object.entries(question.plans).map(([letter, edits]) => [letter, edits.map(bare)]),
  );
  const moment = { subject, steps, later_conditions };
  const whatIf = { ...moment, horizon, plans, rollout, thresholds };
  return {
    futures: { ...whatIf, back, usual_care, pinned, page, read_at },
    chances: thresholds.length ? whatIf : null,
    dose: dose && { ...moment, ...bare(dose) },
  };
}

function build({ source, overview, open }) {
  const [record, futures, chances, dose] = ["record", "futures", "chances", "dose"].map(
    (view) => new Answer(source, view),
  );
  const [subjectPicker, variablePicker] = [makePicker(source), makePicker(source)];
  const planControls = makePlanControls(source, overview);
  const doseCard = makeDoseCard(source, overview);
  const unit = overview.time_unit;
  const progress = { waiting: 0, error: null };

  function timeControls(question, steps) {
    const { labels } = record.value;
    return [
      field(
        `Now: ${labels[steps - 1]} (step ${steps} of ${labels.length})`,
        slider(question, "steps", { min: 1, max: labels.length, value: steps }),
      ),
      h(
        "div.pair",
        field(
          `Back${inBrackets(unit)}`,
          numberInput(question, "back", { value: question.back ?? question.horizon }),
        ),
        field(`Ahead${inBrackets(unit)}`, numberInput(question, "horizon")),
      ),
      overview.codes > 0 && [
        field(
          "After now, with no plan",
          select(question, "later_conditions", [
            [true, "Treated as recorded"],
            [false, "No further treatment"],
          ]),
        ),
        toggle(question, "usual_care", "Also draw the forecast for usual care"),
      ],
    ];
  }

  return (question) => {
    const { value: subject, error, isBusy } = record.to({ subject: question.subject });
    const steps = subject && Math.min(question.steps ?? subject.steps, subject.times.length);
    if (subject && !isBusy) {
      const asked = questionsOf(question, steps);
      futures.to(asked.futures);
      chances.to(asked.chances);
      dose.to(asked.dose);
    }
    const actions = {
      ...makeActions(source, question, futures, progress),
      showEvidence: (code, variable) =>
        open(evidence, { code, variable: "", pair: { code, variable } }),
    };
    const said = futures.value?.cautions;
    return split(
      [
        subjectPicker({
          label: "Subject",
          placeholder: "Id or feature: age>=65",
          view: "subjects",
          onpick: ({ value }) => Object.assign(question, { subject: value, steps: null }),
        }),
        subject && timeControls(question, steps),
        planControls(question, actions),
        h("h3", "Charts"),
        variablePicker({
          label: "Show a variable first",
          placeholder: `Search ${plural(overview.variables, "variable")}`,
          view: "variables",
          onpick: ({ value }) => actions.pin(value),
        }),
        h(
          "div.row",
          question.pinned.map((name) =>
            chip(name, () => (question.pinned = without(question.pinned, name))),
          ),
        ),
      ],
      h(
        "div",
        { "aria-busy": String(isBusy || progress.waiting > 0) },
        progress.error && errorBox(progress.error),
        error && errorBox(error),
        !subject && !error && empty("Opening…"),
        subject && [
          heading(`Subject ${subject.subject}`, subject.facts.join(", ")),
          timeline(question, subject, subject.times[steps - 1], {
            overview,
            actions,
            step: futures.value?.offsets[0],
          }),
          question.dose && doseCard(question, dose, actions, said),
          answerSection(futures, (answer) =>
            futuresOf(question, answer, { chances: chances.value, unit, actions }),
          ),
          question.thresholds.length > 0 &&
            futures.value &&
            chancesCard(question, chances, futures.value, unit),
        ],
      ),
    );
  };
}

export const trajectory = { name: "Trajectory", start, build };
