import { ask, errorBox } from "./api.js";
import { loadPlotly } from "./charts.js";
import { cohortView } from "./cohort.js";
import { fill, h, tabs } from "./dom.js";
import { trajectoryView } from "./trajectory.js";

const KINDS = {
  run: { label: "Trajectory", build: trajectoryView },
  study: { label: "Cohort", build: cohortView },
};

async function open(panel, source, kind) {
  fill(panel, h("p", { class: "empty" }, "Opening…"));
  try {
    KINDS[kind].build(panel, source, await ask(source, "overview"));
  } catch (error) {
    fill(panel, h("div", { class: "content" }, h("h2", {}, `This ${kind} can't be shown`), errorBox(error)));
  }
}

const sources = await (await fetch("api/sources")).json();
if (sources[0]?.kind === "run") loadPlotly().catch(() => {}); // a head start; a chart reports a failure
tabs(document.querySelector("nav"), document.querySelector("main"),
  sources.map(({ kind, name }, source) => [
    [`${KINDS[kind].label} `, h("small", { title: name }, name.split(/[\\/]/).pop())],
    (panel) => open(panel, source, kind),
  ]));
