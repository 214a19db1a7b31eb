// The dose curve: the chance of reaching a range at each dose that the data supports.

import { answerSection } from "../answer.js";
import { BLUE, VERMILION, chart, dots, extent, line, strips } from "../chart.js";
import { anyNumber, button, field, numberInput, removeButton } from "../controls.js";
import { h } from "../dom.js";
import { inBrackets, percent, roundPercent } from "../format.js";
import { makePicker } from "../picker.js";

function doseCurve({ code, label, unit, variable }, answer, actions) {
  const { doses, is_established } = answer;
  const best = doses.find((each) => each.best);
  const [none] = doses;
  const [sizes, chances] = [doses.map(({ dose }) => dose), doses.map(({ chance }) => chance)];
  function addBest() {
    actions.add({
      kind: "give",
      name: code,
      label,
      unit,
      amount: answer.unit === "dose" ? null : best.dose,
    });
    actions.show(variable);
  }
  function finding() {
    const untreated = `${percent(none.chance, 0)} with none`;
    if (!is_established)
      return `No dose is suggested, as no effect on ${variable} is established at that time.`;
    if (best === none) return `No dose raises the chance, which is ${untreated}.`;
    const both = `${percent(best.chance, 0)}, against ${untreated}`;
    return `${best.name} is the least dose with about the highest chance: ${both}.`;
  }
  return h(
    "div.halves",
    chart(
      {
        x: { range: extent(sizes), title: `dose${inBrackets(unit)}` },
        y: { range: [0, 1], title: "chance in range", format: roundPercent },
        label: "The chance of the range at each dose",
      },
      line(sizes, chances, { colour: BLUE, isFaint: !is_established }),
      dots(sizes, chances, { colour: BLUE, size: 6 }),
      dots([best.dose], [best.chance], { colour: VERMILION, size: 11 }),
      strips(sizes, (index) => `${doses[index].name}: ${percent(chances[index])}`),
    ),
    h(
      "div",
      h("p", { role: "status" }, h("b", finding())),
      h(
        "dl.doses",
        doses.map((each) =>
          h(
            "div",
            { class: each.best ? "best" : null },
            h("dt", each.name),
            h("dd", percent(each.chance)),
          ),
        ),
      ),
      best.dose > 0 && button(`Add ${best.name} to the plan`, addBest),
    ),
  );
}

export function makeDoseCard(source, { time_unit }) {
  const picker = makePicker(source);
  return (question, answer, actions, said) => {
    const { dose } = question;
    const end = { accepts: anyNumber, mayBeEmpty: true };
    return h(
      "section.card",
      { "aria-label": "Dose curve" },
      h(
        "div.row.spread",
        h("h3", `Dose curve: ${dose.label}, given now and without the plans`),
        removeButton("the dose curve", () => (question.dose = null)),
      ),
      h(
        "div.row.fields",
        picker({
          label: "Target",
          placeholder: dose.variable,
          view: "variables",
          onpick: ({ value }) => actions.doseTarget(value),
        }),
        field("From", numberInput(dose, "low", end)),
        field("To", numberInput(dose, "high", end)),
        field(`Read after${inBrackets(time_unit)}`, numberInput(dose, "lag")),
      ),
      answerSection(answer, (found) => doseCurve(dose, found, actions), { said }),
    );
  };
}
