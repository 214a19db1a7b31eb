"""Whether counterfactuals, from any tool, keep to P1, P2 and P3. Shapes: M rows, F features."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.study import PERIODS, StudySource
from clef.seqcf.cohort.table import ID, Cohort, CohortSource, Feature, read_cohort, read_rows
from clef.seqcf.models.conditionals import Mechanisms
from clef.seqcf.models.screening import screened
from clef.seqcf.questions.auditing import count_constraints
from clef.tables.conversions import exactly
from clef.tables.reading import TableSource

if TYPE_CHECKING:
    from clef.seqcf.fitting import FittedStudy

log = logging.getLogger(__name__)

CONSTRAINTS = ("P1", "P2", "P3")
_VIOLATION_SCHEMA = pl.Schema(
    {"row": pl.Int64, "constraint": pl.String, "feature": pl.String, "reason": pl.String}
)


@dataclass(frozen=True, eq=False)
class Verdicts:
    counterfactuals: pl.DataFrame  # a row each: what it breaks, and the paper's metrics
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


def audit_counterfactuals(
    cohort: CohortSource, counterfactuals: TableSource, study: "StudySource | FittedStudy" = None
) -> Verdicts:
    """Check each row against its patient. A column that the rows lack counts as unchanged.

    P2 and P3 are judged by a fitted study or its folder where one is given, and otherwise by a
    graph and models learned from this cohort.
    """
    from clef.seqcf.fitting import FittedStudy

    if isinstance(study, str | Path) and Path(study).is_dir():
        study = FittedStudy.load(study)
    if isinstance(study, FittedStudy):
        return judge(study.mechanisms, study.patients(cohort), counterfactuals)
    cohort = read_cohort(cohort, study)
    if len(cohort.unclassified) == len({feature.concept for feature in cohort.features}):
        raise ClefError(
            f"The audit could check nothing: no concept of {cohort.label} is in the study's "
            "taxonomy. Class them in a --study file; `clef seqcf study` prints one to start from."
        )
    log.info("P2 and P3 are learned from this cohort; --study STUDY_DIR uses a fitted study's.")
    cohort = screened(cohort)
    return judge(Mechanisms.learn(cohort), cohort, counterfactuals)


def judge(mechanisms: Mechanisms, cohort: Cohort, counterfactuals: TableSource) -> Verdicts:
    design = mechanisms.design
    given = read_rows(counterfactuals, cohort.study, "counterfactuals")
    patients = cohort.take(cohort.rows_of(given.frame[ID], given.label))
    proposed = _overlaid(patients, given)
    coded, stated = design.encode(patients), design.encode(proposed)
    before, after = design.encode(patients.filled()), stated.copy()
    chronic = design.with_role("immutable")
    after[:, chronic] = np.maximum(after[:, chronic], before[:, chronic])

    features = slice(design.outcome)
    dropped = np.zeros_like(before[:, features], bool)
    dropped[:, chronic] = coded[:, chronic] > stated[:, chronic]
    offences = [
        ("P1", dropped, _why_permanent),
        ("P1", _lapsed(mechanisms, after), lambda f: f"{f.concept} is chronic, so it can't lapse"),
        ("P2", uncaused(mechanisms, before, after), lambda f: _why_uncaused(cohort, f)),
        ("P3", unlikely(mechanisms, before, after), lambda _: _why_unlikely(cohort)),
    ]
    rows = [
        (row + 1, constraint, design.nodes[column].name, reason(design.nodes[column]))
        for constraint, offending, reason in offences
        for row, column in np.argwhere(offending).tolist()
    ]
    altered = _altered_covariates(patients, proposed)
    rows += [(row + 1, "P2", name, "no intervention changes a covariate") for row, name in altered]
    violations = pl.DataFrame(rows, _VIOLATION_SCHEMA, orient="row").sort("row", "constraint")

    changed = (before != after)[:, features] | dropped
    extra = np.bincount(np.array([row for row, _ in altered], int), minlength=len(patients))
    numbered = patients.frame.select(pl.int_range(1, pl.len() + 1).alias("row"), ID)
    broken = {
        name: pl.col("row").is_in(violations.filter(constraint=name)["row"].to_list())
        for name in CONSTRAINTS
    }
    verdicts = numbered.with_columns(**broken).with_columns(
        plausible=~pl.any_horizontal(CONSTRAINTS),
        actionable=changed[:, design.with_role("intervention")].any(1),
        sparsity=changed.sum(1) + extra,
    )
    return Verdicts(verdicts, numbered.join(violations, on="row", maintain_order="right"))


def uncaused(mechanisms: Mechanisms, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """P2 [M, F]: changes with no path from a changed intervention."""
    changed = (before != after)[:, : mechanisms.design.outcome]
    return changed & (changed[:, list(mechanisms.reach)] @ mechanisms.accounts_for == 0)


def unlikely(mechanisms: Mechanisms, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """P3 [M, F]: changes to a value that the rest of the row makes improbable."""
    design = mechanisms.design
    changed = (before != after)[:, : design.outcome]
    for column in np.flatnonzero(changed.any(0)).tolist():
        chance = mechanisms.model(column).probability(after)
        chance = np.where(after[:, column] == 1, chance, 1 - chance)
        changed[:, column] &= chance <= design.cohort.study.epsilon
    return changed


def proposal(cohort: Cohort, patient: object, changes: Mapping[str, int]) -> pl.DataFrame:
    """One patient's filled row with some features changed."""
    row = cohort.take(cohort.rows_of(pl.Series([str(patient)]), "The question")).filled().frame
    named = {cohort.named(name, "The change").name: value for name, value in changes.items()}
    return row.with_columns(pl.lit(value).alias(name) for name, value in named.items())


def _overlaid(patients: Cohort, given: Cohort) -> Cohort:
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


def _lapsed(mechanisms: Mechanisms, after: np.ndarray) -> np.ndarray:
    """Chronic codes [M, F] that a counterfactual adds and then lets go."""
    design = mechanisms.design
    lapsed = np.zeros((len(after), design.outcome), bool)
    for concept in design.cohort.study.taxonomy.immutable:
        columns = [design.index[feature.name] for feature in design.cohort.periods_of(concept)]
        for earlier, later in pairwise(columns):
            lapsed[:, later] = after[:, earlier] > after[:, later]
    return lapsed


def _why_permanent(feature: Feature) -> str:
    period = PERIODS[feature.period].title()
    return (
        f"{feature.concept} is chronic and the patient has it in {period}, so it can't be removed"
    )


def _why_uncaused(cohort: Cohort, feature: Feature) -> str:
    drugs = " or ".join(cohort.study.treatments_for(feature.concept))
    return "no changed intervention leads to it" + (f"; an earlier {drugs} would" if drugs else "")


def _why_unlikely(cohort: Cohort) -> str:
    return f"its probability, given the rest of the row, is at most {cohort.study.epsilon:g}"
