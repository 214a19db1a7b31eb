"""Whether counterfactuals, from any tool, satisfy P1, P2 and P3. Shapes: M rows, F features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from clef.seqcf.cohort.reading import read_counterfactuals
from clef.seqcf.cohort.study import PERIODS
from clef.seqcf.cohort.table import ID, Cohort, Feature
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.audit import count_constraints
from clef.tables.conversions import exactly
from clef.tables.reading import TableSource

CONSTRAINTS = ("P1", "P2", "P3")
_VIOLATION_SCHEMA = pl.Schema(
    {"row": pl.Int64, "constraint": pl.String, "feature": pl.String, "reason": pl.String}
)


@dataclass(frozen=True, eq=False)
class Verdicts:
    counterfactuals: (
        pl.DataFrame
    )  # a row each: which constraints it violates, and the paper's metrics
    violations: pl.DataFrame  # a row for each offending feature, with the reason

    @property
    def constraints(self) -> pl.DataFrame:
        flags = self.counterfactuals.select(*CONSTRAINTS, any=~pl.col("plausible"))
        return count_constraints(flags)

    def to_dict(self) -> dict[str, Any]:
        return {
            "counterfactuals": self.counterfactuals.height,
            "plausible": self.counterfactuals["plausible"].sum(),
            "violations": dict(self.constraints.select("constraint", "violations").iter_rows()),
            "offending": self.violations.to_dicts(),
            "rows": self.counterfactuals.to_dicts(),
        }


def check_counterfactuals(
    structural_model: StructuralModel, cohort: Cohort, counterfactuals: TableSource
) -> Verdicts:
    design = structural_model.design
    given = read_counterfactuals(counterfactuals, cohort)
    patients = cohort.take(cohort.rows_of(given.frame[ID], given.label))
    proposed = _with_changes(patients, given)
    coded, stated = design.encode(patients), design.encode(proposed)
    before, after = design.encode(patients.carried_forward()), stated.copy()
    chronic = design.with_role("immutable")
    after[:, chronic] = np.maximum(after[:, chronic], before[:, chronic])

    features = slice(design.outcome)
    dropped = np.zeros_like(before[:, features], bool)
    dropped[:, chronic] = coded[:, chronic] > stated[:, chronic]
    checks = [
        ("P1", dropped, _why_permanent),
        (
            "P1",
            _not_persisting(structural_model, after),
            lambda f: f"{f.concept} is chronic, so it must be present in later periods too",
        ),
        (
            "P2",
            violates_coherence(structural_model, before, after),
            lambda f: _why_incoherent(cohort, f),
        ),
        (
            "P3",
            violates_plausibility(structural_model, before, after),
            lambda _: _why_improbable(cohort),
        ),
    ]
    rows = [
        (row + 1, constraint, design.nodes[column].name, reason(design.nodes[column]))
        for constraint, offending, reason in checks
        for row, column in np.argwhere(offending).tolist()
    ]
    altered = _altered_covariates(patients, proposed)
    rows += [(row + 1, "P2", name, "no intervention changes a covariate") for row, name in altered]
    violations = pl.DataFrame(rows, _VIOLATION_SCHEMA, orient="row").sort("row", "constraint")

    changed = (before != after)[:, features] | dropped
    extra = np.bincount(np.array([row for row, _ in altered], int), minlength=len(patients))
    numbered = patients.frame.select(pl.int_range(1, pl.len() + 1).alias("row"), ID)
    violated = {
        name: pl.col("row").is_in(violations.filter(constraint=name)["row"].to_list())
        for name in CONSTRAINTS
    }
    verdicts = numbered.with_columns(**violated).with_columns(
        plausible=~pl.any_horizontal(CONSTRAINTS),
        actionable=changed[:, design.with_role("intervention")].any(1),
        sparsity=changed.sum(1) + extra,
    )
    return Verdicts(verdicts, numbered.join(violations, on="row", maintain_order="right"))


def violates_coherence(
    structural_model: StructuralModel, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """P2 [M, F]: changes with no path from a changed intervention."""
    changed = (before != after)[:, : structural_model.design.outcome]
    return changed & (
        changed[:, list(structural_model.descendants)] @ structural_model.explains == 0
    )


def violates_plausibility(
    structural_model: StructuralModel, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """P3 [M, F]: changes to a value that the rest of the row makes improbable."""
    design = structural_model.design
    changed = (before != after)[:, : design.outcome]
    for column in np.flatnonzero(changed.any(0)).tolist():
        chance = structural_model.model(column).probability(after)
        chance = np.where(after[:, column] == 1, chance, 1 - chance)
        changed[:, column] &= chance <= design.cohort.study.epsilon
    return changed


def changed_row(cohort: Cohort, patient: object, changes: Mapping[str, int]) -> pl.DataFrame:
    """One patient's row as coded, with some features changed."""
    row = cohort.take(cohort.rows_of(pl.Series([str(patient)]), "The question")).frame
    named = {cohort.named(name, "The change").name: value for name, value in changes.items()}
    return row.with_columns(pl.lit(value).alias(name) for name, value in named.items())


def _with_changes(patients: Cohort, given: Cohort) -> Cohort:
    columns = [
        given.frame[feature.name].alias(patients.named(feature.name, given.label).name)
        for feature in given.features
    ]
    columns += [
        given.frame[name].cast(patients.frame.schema[name], strict=False)
        for name in given.covariates
        if name in patients.covariates
    ]
    return replace(patients, frame=patients.frame.with_columns(columns))


def _altered_covariates(patients: Cohort, proposed: Cohort) -> list[tuple[int, str]]:
    altered = []
    for name in patients.covariates:
        old, new = exactly(name), pl.lit(proposed.frame[name])
        same = old.eq_missing(new)
        if patients.frame.schema[name].is_numeric():
            same |= old.is_close(new, rel_tol=1e-5).fill_null(False)
        altered += [(row, name) for row in patients.frame.select(~same).to_series().arg_true()]
    return altered


def _not_persisting(structural_model: StructuralModel, after: np.ndarray) -> np.ndarray:
    """Chronic codes [M, F] that a counterfactual adds in one period and omits in a later one."""
    design = structural_model.design
    absent_later = np.zeros((len(after), design.outcome), bool)
    for concept in design.cohort.study.taxonomy.immutable:
        columns = [design.index[feature.name] for feature in design.cohort.periods_of(concept)]
        for earlier, later in pairwise(columns):
            absent_later[:, later] = after[:, earlier] > after[:, later]
    return absent_later


def _why_permanent(feature: Feature) -> str:
    period = PERIODS[feature.period].title()
    return (
        f"{feature.concept} is chronic and the patient has it in {period}, so it can't be removed"
    )


def _why_incoherent(cohort: Cohort, feature: Feature) -> str:
    drugs = " or ".join(cohort.study.treatments_for(feature.concept))
    return "no changed intervention leads to it" + (
        f"; giving {drugs} earlier would" if drugs else ""
    )


def _why_improbable(cohort: Cohort) -> str:
    return f"its probability, given the rest of the row, is at most {cohort.study.epsilon:g}"
