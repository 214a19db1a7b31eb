"""The patients for whom a naive counterfactual is implausible (the paper's Table 2)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.reading import CohortSource, read_cohort
from clef.seqcf.cohort.study import StudySource
from clef.seqcf.cohort.table import HISTORY, ID, LAST, Cohort
from clef.seqcf.cohort.titles import concept_title
from clef.seqcf.models.relative_risk import RATIO_SCHEMA, ZERO_CELL_FOOTNOTE, TwoByTwo, share

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONSTRAINT_SCHEMA = pl.Schema({"constraint": pl.String, "violations": pl.Int64, "rate": pl.Float64})


@dataclass(frozen=True, eq=False)
class Audit:
    """A constraint that could not be checked has null counts, never zeros."""

    constraints: pl.DataFrame  # P1, P2 and either, over patients
    features: pl.DataFrame  # among patients who have the concept in Last
    persistence: pl.DataFrame  # risk in Last, with and without the concept in History
    patients: pl.DataFrame  # each patient's violations
    unchecked: dict[str, str]  # concepts of the taxonomy, and why
    unclassified: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "patients": self.patients.height,
            "violations": dict(self.constraints.select("constraint", "violations").iter_rows()),
            "rates": dict(self.constraints.select("constraint", "rate").iter_rows()),
            "features": self.features.to_dicts(),
            "persistence": self.persistence.to_dicts(),
            "unchecked": self.unchecked,
            "unclassified": self.unclassified,
        }

    def plot(self) -> "Figure":
        from clef.plots.study import persistence_figure

        titles = pl.Series("concept", map(concept_title, self.persistence["concept"]), pl.String)
        return persistence_figure(self.persistence.with_columns(titles), ZERO_CELL_FOOTNOTE)


@dataclass(frozen=True)
class _Check:
    concept: str
    constraint: str
    present: pl.Series  # in Last
    violated: pl.Series
    definition: str


def audit(cohort: CohortSource, study: StudySource = None) -> Audit:
    """Count P1 and P2 violations in the table as coded, without carrying chronic codes forward."""
    cohort = read_cohort(cohort, study)
    taxonomy = cohort.study.taxonomy
    results = {concept: _immutability(cohort, concept) for concept in taxonomy.immutable}
    results |= {concept: _coherence(cohort, concept) for concept in taxonomy.controllable}
    checks = [result for result in results.values() if isinstance(result, _Check)]
    unchecked = {concept: why for concept, why in results.items() if isinstance(why, str)}
    if not checks:
        concepts = list(dict.fromkeys(feature.concept for feature in cohort.features))
        raise ClefError(
            f"The audit could check nothing in {cohort.label}. P1 needs the _history and _last "
            f"columns of an immutable concept ({', '.join(taxonomy.immutable)}), and P2 the _last "
            f"column of a controllable one ({', '.join(taxonomy.controllable)}) beside its "
            f"intervention's _history. The cohort has {', '.join(concepts[:12])}.\n"
            "Classify its concepts in a --study file; `clef seqcf study` prints one to start from."
        )
    patients = cohort.frame.select(
        ID, P1=_any(checks, "P1"), P2=_any(checks, "P2"), either=_any(checks, "P1", "P2")
    )
    return Audit(
        constraints=count_constraints(patients.drop(ID)),
        features=pl.DataFrame([_feature_row(check) for check in checks]),
        persistence=_persistence(cohort),
        patients=patients,
        unchecked=unchecked,
        unclassified=cohort.unclassified,
    )


def count_constraints(flags: pl.DataFrame) -> pl.DataFrame:
    rows = [(c.name, None if c.has_nulls() else c.sum(), c.mean()) for c in flags]
    return pl.DataFrame(rows, CONSTRAINT_SCHEMA, orient="row")


def _immutability(cohort: Cohort, concept: str) -> _Check | str:
    history, last = cohort.find(concept, HISTORY), cohort.find(concept, LAST)
    if not (history and last):
        return f"no column {concept}_{'last' if history else 'history'}"
    present = cohort.frame[last.name] == 1
    violated = present & (cohort.frame[history.name] == 1)
    return _Check(concept, "P1", present, violated, "also in History")


def _coherence(cohort: Cohort, concept: str) -> _Check | str:
    last, treatments = cohort.find(concept, LAST), cohort.study.treatments_for(concept)
    recorded = [found for drug in treatments if (found := cohort.find(drug, HISTORY))]
    if not last:
        return f"no column {concept}_last"
    if treatments and not recorded:
        return f"no column {' or '.join(f'{drug}_history' for drug in treatments)}"
    present = violated = cohort.frame[last.name] == 1
    for drug in recorded:
        violated = violated & (cohort.frame[drug.name] == 0)
    lacking = " or ".join(drug.concept for drug in recorded)
    definition = f"no {lacking} in History" if recorded else "no pathway in the study"
    return _Check(concept, "P2", present, violated, definition)


def _any(checks: list[_Check], *constraints: str) -> pl.Expr:
    flags = [pl.lit(check.violated) for check in checks if check.constraint in constraints]
    return pl.any_horizontal(flags) if flags else pl.lit(None, pl.Boolean)


def _feature_row(check: _Check) -> dict[str, object]:
    violations, present = int(check.violated.sum()), int(check.present.sum())
    return {
        "constraint": check.constraint,
        "concept": check.concept,
        "definition": check.definition,
        "violations": violations,
        "in_last": present,
        "rate": share(violations, present),
    }


def _persistence(cohort: Cohort) -> pl.DataFrame:
    rows = [
        {"concept": concept}
        | TwoByTwo.count(cohort.frame[history.name], cohort.frame[last.name]).row()
        for concept in cohort.study.taxonomy.immutable
        if (history := cohort.find(concept, HISTORY)) and (last := cohort.find(concept, LAST))
    ]
    return pl.DataFrame(rows, {"concept": pl.String, **RATIO_SCHEMA})
