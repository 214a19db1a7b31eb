"""One patient of a cohort: finding them, their plans, and a verdict on a change to their record."""

from functools import cached_property
from typing import Any, Literal

import polars as pl
from pydantic import Field

from clef.lab.answers import Answer, Question, command
from clef.lab.search import Roster, Search, by_name, listed
from clef.lab.studies.served import ServedStudy
from clef.seqcf import summaries
from clef.seqcf.cohort.table import ID, OUTCOME, Cohort
from clef.seqcf.cohort.titles import concept_title
from clef.seqcf.questions.plausibility import changed_row
from clef.tables.conversions import exactly

MOST_SEARCHED = 1_000  # for plans, of those at the highest risk


class Patient(Question):
    patient: str | None = None  # None for the one whose plan helps most


class Change(Question):
    patient: str
    changes: dict[str, Literal[0, 1]] = Field(min_length=1)


class Patients:
    def __init__(self, served: ServedStudy) -> None:
        self.served, self.fitted, self.cohort = served, served.fitted, served.fitted.cohort

    @cached_property
    def roster(self) -> Roster:
        cohort = self.cohort
        traits = {"had the outcome": pl.col(OUTCOME) == 1} | {
            feature.concept: pl.any_horizontal(
                exactly(each.name) == 1 for each in cohort.periods_of(feature.concept)
            )
            for feature in cohort.features
            if not cohort.is_measurement(feature)
        }
        return Roster(cohort.frame, ID, cohort.covariates, traits, concept_title)

    def with_a_plan(self, asked: Search) -> Answer:
        return listed(by_name(self._planned, asked.text, also="detail"))

    def plans(self, asked: Patient) -> Answer:
        name = asked.patient or self._first()
        patient = self.cohort.take(self.cohort.rows_of(pl.Series([name]), "--patient"))
        content = {
            "patient": name,
            "facts": self.roster.describe(name),
            "risk": self.fitted.risk(patient)["risk"][0],
            "record": _record(patient),
        }
        if not self._has_interventions:
            return Answer(content | {"plans": [], "summary": "The study has no interventions."})
        found, in_words = self.fitted.explain(patients=[name]), self.served.in_words
        plans = [
            {
                "plan": in_words(plan["plan"]),
                "expected_risk": plan["risk"] - plan["expected_shift"],
                "changes": in_words(plan["changes"]),
                "counterfactual_risk": plan["counterfactual_risk"],
            }
            for plan in found.plans.to_dicts()
        ]
        return Answer(
            content | {"plans": plans, "summary": summaries.plan_coverage(found)},
            command(
                "seqcf", "explain", self.served.folder, "--patient", name, "--out", "plans.csv"
            ),
            {"plans.csv": found.table},
            found.plot if plans else None,
        )

    def verdict(self, asked: Change) -> Answer:
        found = self.fitted.check_change(asked.patient, asked.changes)
        violations = [
            {name: self.served.in_words(row[name]) for name in ("feature", "reason")}
            | {"constraint": f"{row['constraint']}, {summaries.MEANINGS[row['constraint']]}"}
            for row in found.violations.to_dicts()
        ]
        options = ["--counterfactuals", "change.parquet", "--out", "verdict.csv"]
        return Answer(
            {"violations": violations},
            command("seqcf", "audit", *self.served.cohort_arguments, *options),
            {"verdict.csv": lambda: found.violations},
            inputs={"change.parquet": changed_row(self.cohort, asked.patient, asked.changes)},
        )

    @property
    def _has_interventions(self) -> bool:
        return bool(self.fitted.structural_model.descendants)

    def _first(self) -> str:
        return str(self._planned["value"][0] if self._planned.height else self.cohort.frame[ID][0])

    @cached_property
    def _planned(self) -> pl.DataFrame:
        """`value, label, detail` of the patients who have a plan, by how much it helps."""
        rows = []
        if self._has_interventions:
            ids = self.fitted.risk().top_k(MOST_SEARCHED, by="risk")[ID]
            best = self.fitted.explain(patients=ids, plans=1).plans
            for plan in best.sort(-pl.col("expected_shift"), ID).to_dicts():
                risks = f"{plan['risk']:.0%} to {plan['risk'] - plan['expected_shift']:.0%}"
                detail = f"{self.served.in_words(plan['plan'])}: risk from {risks}"
                rows.append((str(plan[ID]), str(plan[ID]), detail))
        return pl.DataFrame(rows, dict.fromkeys(["value", "label", "detail"], str), orient="row")


def _record(patient: Cohort) -> list[dict[str, Any]]:
    """As coded. A chronic code also names the earlier columns that the models carry forward."""
    coded = patient.frame.row(0, named=True)
    return [
        vars(feature)
        | {
            "title": concept_title(feature.concept),
            "value": coded[feature.name],
            "is_unknown": (known := patient.measurement_of(feature)) and not coded[known.name],
            "carried_from": [
                earlier.name
                for earlier in patient.periods_of(feature.concept)
                if feature.role == "immutable" and earlier.period < feature.period
            ],
        }
        for feature in patient.features
        if not patient.is_measurement(feature)
    ]
