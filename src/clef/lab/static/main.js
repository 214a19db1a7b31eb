// The frame of the page: a tab for each run and study, and in each, its views.

import { errorBox } from "./answer.js";
import { Answer } from "./api.js";
import { button, empty, link } from "./controls.js";
import { h, mount } from "./dom.js";
import { count, plural } from "./format.js";
import { cells } from "./runs/cells.js";
import { evidence } from "./runs/evidence.js";
import { trajectory } from "./runs/trajectory.js";
import { save, state } from "./state.js";
import { audit, cascades, graph } from "./studies/findings.js";
import { patient } from "./studies/patient.js";
import { simulation } from "./studies/simulation.js";
import { trial } from "./studies/trial.js";

// A view has a `name`, the question to `start` from, and `build`, which returns a function from a
// question to the page. With `suits`, it is offered only for some sources, and with `leads`, some
// open on it.
const KINDS = {
  run: {
    label: "Run",
    views: [trajectory, evidence, cells],
    facts: ({ dataset, subjects, variables, is_time_course }) =>
      `${plural(subjects, is_time_course ? "walk" : "subject")} of ${dataset}, ` +
      `${plural(variables, "variable")}`,
  },
  study: {
    label: "Cohort",
    views: [simulation, trial, patient, audit, graph, cascades],
    facts: ({ study, patients, cases, auroc }) =>
      `${study}: ${plural(patients, "patient")}, ${count(cases)} with the outcome, held-out ` +
      `AUROC ${auroc.toFixed(2)}`,
  },
};

const tab = (label, isOpen, open, title = null) =>
  button(label, open, { "aria-current": String(isOpen), title });

/** Returns a function that describes the source's tab. */
function sourceTab({ kind, path }, source) {
  const overviewAnswer = new Answer(source, "overview");
  const built = new Map();
  return () => {
    const { value: overview, error } = overviewAnswer.to({});
    if (error) return h("div.content", h("h2", `This ${kind} can't be shown`), errorBox(error));
    if (!overview) return h("div.content", { "aria-busy": "true" }, empty("Opening…"));

    const own = (state.sources[path] ??= { view: null, questions: {} });
    const views = KINDS[kind].views.filter(({ suits }) => suits?.(overview) ?? true);
    const view =
      views.find(({ name }) => name === own.view) ??
      views.find(({ leads }) => leads?.(overview)) ??
      views[0];
    const questionOf = ({ name, start }) => (own.questions[name] ??= start(overview));
    const open = (other, changes) => {
      own.view = other.name;
      Object.assign(questionOf(other), changes);
    };
    if (!built.has(view)) built.set(view, view.build({ source, overview, open }));
    return [
      h(
        "div.subheader",
        h(
          "nav",
          { "aria-label": "Views" },
          views.map((each) => tab(each.name, each === view, () => open(each))),
        ),
        h("p", KINDS[kind].facts(overview)),
        link("Start again", () => delete own.questions[view.name]),
      ),
      h("div", { key: view.name }, built.get(view)(questionOf(view))),
    ];
  };
}

const sources = await (await fetch("api/sources")).json();
const tabs = sources.map(sourceTab);
mount(document.getElementById("lab"), () => {
  const opened = Math.max(
    sources.findIndex(({ path }) => path === state.tab),
    0,
  );
  const content = tabs[opened]();
  save();
  return [
    h(
      "header",
      h("h1", "Clef lab"),
      h(
        "nav",
        { "aria-label": "Runs and studies" },
        sources.map(({ kind, name, path }, index) =>
          tab(
            [h("small", `${KINDS[kind].label} `), name],
            index === opened,
            () => (state.tab = path),
            path,
          ),
        ),
      ),
      h("p", "Hypotheses from observational data, not advice on care."),
    ),
    h("main", { key: opened }, content),
  ];
});
