// The cohort views. Those that only show findings are drawn by the server.

import { answerArea } from "./api.js";
import { button, count, field, fill, h, tabs } from "./dom.js";
import { patientView } from "./patient.js";
import { picker } from "./picker.js";
import { simulationView } from "./simulation.js";

function findings(panel, source, view, { title, about, controls = () => [] }) {
  const body = h("div");
  const area = answerArea(source, view, body, ({ html }) => {
    body.innerHTML = html; // escaped by the server's templates
  });
  fill(panel, h("div", { class: "split" },
    h("aside", {}, h("p", {}, about), controls(area.update)),
    h("div", { class: "content" }, h("h2", {}, title), area.element)));
  area.update({});
}

const AUDIT = {
  title: "Patients for whom a naive counterfactual is implausible",
  about: "A tool that ignores time may erase a chronic diagnosis (P1), or make an abnormal result normal with no treatment to explain it (P2). These are the patients at risk of that.",
};

const graph = (source) => ({
  title: "What depends on what",
  about: "Each feature may depend on earlier ones. An intervention's change flows only along these edges.",
  controls: (update) => [
    picker({
      label: "Edges of one feature", placeholder: "Search features", source, view: "features",
      onpick: ({ value }) => update({ feature: value }),
    }),
    button("Show all", () => update({})),
  ],
});

const CASCADES = {
  title: "Chains of risk to the outcome",
  about: "Each step compares patients with and without the feature before it, crudely and adjusted.",
  controls: (update) => field("Your own path", h("input", {
    type: "text", placeholder: "N18_history,N17_last,outcome",
    onchange() {
      update({ path: this.value.trim() });
    },
  })),
};

export function cohortView(panel, source, overview) {
  const bar = h("nav", { "aria-label": "Cohort views" }), host = h("div");
  const facts = `${count(overview.patients)} patients, ${count(overview.cases)} with the outcome, held-out AUROC ${overview.auroc.toFixed(2)}`;
  fill(panel, h("div", { class: "subheader" }, bar, h("p", {}, h("b", {}, overview.study), ` ${facts}`)), host);
  tabs(bar, host, [
    ["What if", (view) => simulationView(view, source, overview)],
    ["Patient", (view) => patientView(view, source, overview)],
    ["Audit", (view) => findings(view, source, "audit", AUDIT)],
    ["Graph", (view) => findings(view, source, "graph", graph(source))],
    ["Cascades", (view) => findings(view, source, "cascades", CASCADES)],
  ]);
}
