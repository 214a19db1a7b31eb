"""How `clef seqcf` prints each result."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from clef.seqcf import evidence_summaries, summaries
from clef.seqcf.cohort.study import CAVEAT
from clef_cli.console import notes, print_json, print_table, results

if TYPE_CHECKING:
    from clef.seqcf.cohort.building import Build
    from clef.seqcf.fitted_study import FittedStudy
    from clef.seqcf.models.graph import Graph
    from clef.seqcf.questions.audit import Audit
    from clef.seqcf.questions.cascade import Cascades
    from clef.seqcf.questions.plans import Explanation
    from clef.seqcf.questions.plausibility import Verdicts
    from clef.seqcf.questions.simulation import Simulation
    from clef.seqcf.trials.result import Trial

MOST_ROWS = 25


def result(found: Any, view: Callable[[Any], None], as_json: bool, *written: Path | None) -> None:
    if as_json:
        print_json(found.to_dict())
    else:
        view(found)
    for path in filter(None, written):
        notes.print(f"Wrote {path}")


def build(built: "Build") -> None:
    _table("Events", built.rows)
    _table(built.study.name, built.steps)
    _table("Patients with each concept", built.concepts.rename({"such_as": "such as"}))
    patients, cases = built.cohort.height, built.cohort["outcome"].sum()
    _say(f"{patients:,} patients: {cases:,} cases and {patients - cases:,} controls.")


def audit(found: "Audit") -> None:
    _table(
        f"Violations among {found.patients.height:,} patients",
        summaries.constraints(found.constraints),
    )
    _table("By feature", summaries.features(found), most=None)
    _table("Persistence: risk of the code in Last", summaries.persistence(found), most=None)
    if found.unchecked:
        _say(summaries.unchecked(found))
    _unclassified(found.unclassified)


def verdicts(found: "Verdicts") -> None:
    rows = found.counterfactuals
    _table(
        f"Violations among {rows.height:,} counterfactuals",
        summaries.constraints(found.constraints),
    )
    _table("Features that violate a constraint", found.violations.cast({"patient_id": pl.String}))
    _say(f"{rows['plausible'].sum():,} of {rows.height:,} are plausible.")


def cascades(found: "Cascades") -> None:
    if found.paths.is_empty():
        _say(f"{summaries.NO_CASCADE} Name one with --path, or lower the study's gamma.")
    elif found.paths.height > 1:
        _table("Cascades to the outcome", summaries.ranking(found), most=None)
    _table("Steps, with 95% intervals", summaries.comparisons(found.steps), most=None)
    _evidence(summaries.named_steps(found.steps), "exposed")
    _table("Confounding by indication", summaries.comparisons(found.indication), most=None)
    _evidence(summaries.named_steps(found.indication))
    _table(
        "Largest differences between treated and untreated patients",
        summaries.imbalance(found),
        most=None,
    )
    _say(evidence_summaries.LEGEND)
    _say(CAVEAT)


def graph(found: "Graph") -> None:
    _table("Edges between features", summaries.edges(found))
    _edge_counts(found)


def fitted(found: "FittedStudy") -> None:
    _table(f"Outcome model: {found.study.name}", summaries.performance(found.performance))
    _table("Calibration", pl.DataFrame(found.performance.calibration))
    _edge_counts(found.graph)
    if found.cohort.covariates:
        _say(f"Baseline covariates: {evidence_summaries.listed(found.cohort.covariates)}.")
    _unclassified(found.cohort.unclassified)
    _say("The study's folder holds patient-level data, so protect it as you do the cohort.")


def explanation(found: "Explanation") -> None:
    plans = found.plans.select(
        pl.col("patient_id").cast(pl.String).alias("patient"),
        pl.col("plan").str.replace_all(" + ", "\n+ ", literal=True),
        "risk",
        pl.col("expected_shift").alias("fall"),
        pl.col("changes").str.replace_all("; ", "\n").alias("likeliest changes"),
    )
    _table("Plans, with the expected fall in risk", plans, most=9)
    if plans.height:
        _table(
            "Means over all plans, given each plan's likeliest changes", summaries.metrics(found)
        )
    _say(summaries.plan_coverage(found))
    _say(CAVEAT)


def simulation(found: "Simulation") -> None:
    effects = summaries.effects(found)
    stacked = effects.with_columns(pl.col("difference (95%)").str.replace(r" \(", "\n("))
    _table(f"What if we {found.question}?", stacked, most=None)
    _evidence(summaries.named_effects(found))
    _say("Crude rates compare the patients who were already treated this way with the rest.")
    _say(summaries.among_measured(found))
    _say(summaries.unaffected(found))
    _say(summaries.overlap(found))
    _say(evidence_summaries.LEGEND if found.changed else "")
    _say(CAVEAT)


def trial(found: "Trial") -> None:
    _table("Protocol", found.protocol)
    _table("Flow of patients", found.flow)
    _table("The eligible, and how their follow-up ended", evidence_summaries.trial_groups(found))
    _table("Standardised differences", evidence_summaries.trial_balance(found))
    _table(f"Cumulative risk: {found.question}", evidence_summaries.trial_risks(found))
    _table("Evidence", evidence_summaries.trial_evidence(found))
    _say(evidence_summaries.LEGEND + "\n")
    _say(evidence_summaries.trial_answer(found))
    _say(CAVEAT)


def _evidence(named: list[tuple[str, dict]], arms: str = "treated") -> None:
    _table("Evidence", evidence_summaries.evidence(named, arms), most=None)
    if cautions := evidence_summaries.cautions(named):
        _say("\n".join([*cautions, ""]))


def _edge_counts(found: "Graph") -> None:
    _say(f"Edges: {', '.join(f'{n:,} {kind}' for kind, n in found.counts().items() if n)}.")


def _unclassified(concepts: list[str]) -> None:
    if concepts:
        _say(summaries.unclassified(concepts))


def _table(title: str, frame: pl.DataFrame, most: int | None = MOST_ROWS) -> None:
    if frame.height:
        shown = frame.head(most or frame.height)
        cut = f" (first {shown.height} of {frame.height:,})" if shown.height < frame.height else ""
        print_table(title + cut, shown.columns, shown.rows())
        _say(summaries.footnote(shown.select(pl.col(pl.String))))


def _say(text: str) -> None:
    if text:
        results.print(text, soft_wrap=True)
