"""Who enters a trial, how each one's follow-up ends, and what was known of them on the way.

Times are milliseconds from the index event. Shapes: N patients.
"""

import logging
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.concepts import is_lab
from clef.seqcf.cohort.eligibility import Enrolment, enrol
from clef.seqcf.cohort.periods import coded_at_end, in_baseline_window
from clef.seqcf.cohort.records import Records
from clef.seqcf.cohort.study import COMPETING
from clef.seqcf.cohort.subgroups import Where, parse_criteria, require_patients, selected
from clef.seqcf.cohort.table import HISTORY, MEASURED, OUTCOME, PAST, UNCLASSIFIED, Cohort, Feature
from clef.seqcf.models.screening import screen_cohort

log = logging.getLogger(__name__)


class Ending(IntEnum):
    HORIZON = 0
    OUTCOME = 1
    COMPETING = 2
    CENSORED = 3


@dataclass(frozen=True, eq=False)
class Participants:
    baseline: Cohort  # the confounders at the index event
    changes: pl.DataFrame  # patient (a row), time, feature (a position), value; in order of time
    start: np.ndarray  # [N] of the treatment; infinite if it never starts during follow-up
    exit: np.ndarray  # [N] at most the horizon
    ending: np.ndarray  # [N]
    flow: pl.DataFrame  # step, lost, remaining


def find_participants(
    records: Records, treatment: str, grace: int, horizon: int, where: Where
) -> Participants:
    enrolled = _followed(records, treatment, horizon)
    if enrolled.patients.is_empty():
        lost = ", ".join(f"{reason} ({count:,})" for reason, count, _ in enrolled.steps if count)
        raise ClefError(f"No patient is eligible for the trial. The reasons: {lost}.")
    baseline, changes = _confounders(records, enrolled.patients, treatment, grace)
    if criteria := parse_criteria(baseline, where):
        require_patients(baseline, criteria)
        chosen = pl.Series(selected(baseline, criteria))
        enrolled = enrolled.keep(pl.lit(chosen), f"not {' and '.join(c.text for c in criteria)}")
        baseline, patient = baseline.take(chosen.arg_true()), pl.col("patient")
        renumbered = pl.lit(chosen.cum_sum().cast(pl.Int64) - 1).gather(patient)
        changes = changes.filter(pl.lit(chosen).gather(patient)).with_columns(patient=renumbered)
    patients = enrolled.patients
    outcome = (patients["ending"] == Ending.OUTCOME).cast(pl.Int8).alias(OUTCOME)
    screened = screen_cohort(replace(baseline, frame=baseline.frame.with_columns(outcome)))
    return Participants(
        replace(screened, frame=screened.frame.drop(OUTCOME)),
        changes,
        patients["start"].cast(pl.Float64).fill_null(np.inf).to_numpy(),
        patients["exit"].to_numpy(),
        patients["ending"].to_numpy(),
        enrolled.flow(),
    )


def _followed(records: Records, treatment: str, horizon: int) -> Enrolment:
    """New users only, each with a `start`, an `exit` and an `ending`."""
    enrolled, study = enrol(records.subjects, records.timeline, records.study), records.study
    patients, elapsed = enrolled.patients, pl.col("time") - pl.col("first_index")
    for concept, first in (
        (treatment, elapsed.min().alias("start")),
        (COMPETING, elapsed.filter(elapsed > 0).min().alias("time_to_competing")),
    ):
        events = records.events.times_of(concept).join(patients, on="subject_id")
        found = events.group_by("subject_id").agg(first)
        patients = patients.join(found, on="subject_id", how="left", maintain_order="left")

    outcome, end = pl.col("time_to_outcome"), pl.col("time_to_first_end")
    if study.observed_days_after_end is not None:  # any recorded outcome counts, as in `build`
        end = pl.max_horizontal("time_to_end", outcome)
    end = pl.coalesce(end, _time_to_end_of_records(records, patients, horizon))
    patients = patients.with_columns(
        exit=pl.min_horizontal(outcome, "time_to_competing", end, horizon)
    )
    last = pl.col("exit")
    ending = (
        pl.when(outcome == last)
        .then(Ending.OUTCOME.value)
        .when(pl.col("time_to_competing") == last)
        .then(Ending.COMPETING.value)
        .when(last < horizon)
        .then(Ending.CENSORED.value)
        .otherwise(Ending.HORIZON.value)
    )
    start = pl.when(pl.col("start") <= last).then("start")
    return (
        replace(enrolled, patients=patients.with_columns(start, ending=ending))
        .keep((pl.col("start") >= 0).fill_null(True), f"{treatment} before the index")
        .keep(last > 0, "no follow-up")
    )


def _time_to_end_of_records(records: Records, patients: pl.DataFrame, horizon: int) -> pl.Expr:
    """Late entrants are followed only until the records stop.

    Where that would leave nobody at the horizon, times run from each patient's own index event,
    and the last of them is merely the last that happened.
    """
    latest = records.events.rows.select(pl.max("time")).collect(engine="streaming").item()
    if latest - (patients["first_index"].min() or 0) < horizon:
        return pl.lit(None, pl.Int64)
    return latest - pl.col("first_index")


def _confounders(
    records: Records, patients: pl.DataFrame, treatment: str, grace: int
) -> tuple[Cohort, pl.DataFrame]:
    """Each concept in History and since the index event. A lab has its latest result instead."""
    study, matched = records.study, records.events.matched
    concepts, roles = study.all_concepts, study.roles
    own_codes = matched.filter(concept=list(concepts).index(treatment))["code"].implode()
    # A concept that shares a code with the treatment would predict its start perfectly.
    overlapping = matched.filter(pl.col("code").is_in(own_codes))["concept"]
    usable = set(matched["concept"]) - set(overlapping)
    kept = {at: name for at, name in enumerate(concepts) if at in usable}
    labs = [at for at, name in kept.items() if is_lab(name, concepts[name])]
    diagnoses = [at for at in kept if at not in labs and roles.get(kept[at]) != "intervention"]
    features = [
        *(_feature(f"{name}_history", name, HISTORY) for name in kept.values()),
        *(
            _feature(f"{name}_{'latest' if at in labs else 'since_index'}", name, PAST)
            for at, name in kept.items()
        ),
        *(_feature(kept[at] + MEASURED, kept[at] + MEASURED, PAST) for at in labs),
    ]
    require_within(limits.FEATURES, len(features), "the study's concepts")
    require_within(limits.MODELLED_CELLS, len(features) * patients.height, "the trial")

    backdated = in_baseline_window(study, diagnoses) | coded_at_end(study)
    bounds = patients.select("subject_id", "first_index", "time_to_first_end")
    events = (
        records.events.rows.filter(pl.col("concept").is_in(list(kept)))
        .join(bounds.with_row_index("patient").lazy(), on="subject_id", build_side="force_right")
        .with_columns(time=pl.col("time") - pl.col("first_index"), backdated=backdated)
        .with_columns(time=pl.when("backdated").then(0).otherwise("time"))
        .filter(pl.col("time") <= grace)
    )
    states = _states(events, list(kept), labs)
    cells = np.zeros((len(features), patients.height), np.int8)
    initial = states.filter(pl.col("time") <= 0)
    cells[initial["feature"].to_numpy(), initial["patient"].to_numpy()] = initial["value"]
    names = [feature.name for feature in features]
    frame = records.covariates(patients, names)
    covariates = tuple(frame.columns[1:])
    frame = frame.with_columns(map(pl.Series, names, cells))
    baseline = Cohort(frame, tuple(features), covariates, study, "the trial")
    return baseline, states.filter(pl.col("time") > 0).sort("time", "patient", "feature")


def _feature(name: str, concept: str, period: int) -> Feature:
    return Feature(name, concept, period, UNCLASSIFIED)


def _states(events: pl.LazyFrame, concepts: list[int], labs: list[int]) -> pl.DataFrame:
    """`patient, feature, time, value`, with at most one row of a feature up to the index event."""

    def feature(among: list[int], offset: int) -> pl.Expr:
        places = range(offset, offset + len(among))
        return pl.col("concept").replace_strict(among, places, default=None, return_dtype=pl.Int64)

    def first_time(rows: pl.LazyFrame, which: pl.Expr) -> pl.LazyFrame:
        return rows.group_by("patient", feature=which).agg(pl.min("time"), value=pl.lit(1, pl.Int8))

    time, present, of_lab = pl.col("time"), ~pl.col("normal"), pl.col("concept").is_in(labs)
    latest = (
        events.filter(of_lab)
        .group_by("patient", time.clip(0), feature=feature(concepts, len(concepts)))
        .agg(value=present.filter(time == time.max()).any().cast(pl.Int8))
    )
    parts = [
        first_time(events.filter(present, time <= 0), feature(concepts, 0)),
        first_time(events.filter(present, ~of_lab, time > 0), feature(concepts, len(concepts))),
        first_time(events.filter(of_lab), feature(labs, 2 * len(concepts))),
        latest,
    ]
    return pl.concat(p.select("patient", "feature", "time", "value") for p in parts).collect()
