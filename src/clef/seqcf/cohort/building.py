"""From dated, coded events to a cohort. The events are streamed, and never held whole."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.eligibility import enrol
from clef.seqcf.cohort.events import DAY
from clef.seqcf.cohort.matching import with_pseudo_intervals
from clef.seqcf.cohort.own_study import with_study, write_with_study
from clef.seqcf.cohort.periods import period_bounds, period_features
from clef.seqcf.cohort.records import EventSources, read_records
from clef.seqcf.cohort.study import PERIODS, Study, StudySource, load_study
from clef.seqcf.cohort.table import OUTCOME
from clef.tables.reading import TableSource

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Build:
    cohort: pl.DataFrame
    steps: pl.DataFrame  # step, lost, remaining
    concepts: pl.DataFrame  # the codes that each concept matched, and its patients by period
    rows: pl.DataFrame  # outcome, rows: what became of the events
    empty_last: int  # patients for whom the buffer leaves no Last period
    study: Study

    def save(self, path: str | Path) -> None:
        """Write the cohort, so that later commands find its study."""
        write_with_study(self.cohort, self.study, path)

    def to_dict(self) -> dict[str, Any]:
        return {
            "study": self.study.name,
            "patients": self.cohort.height,
            "cases": self.cohort[OUTCOME].sum(),
            "empty_last": self.empty_last,
            "rows": self.rows.to_dicts(),
            "steps": self.steps.to_dicts(),
            "concepts": self.concepts.to_dicts(),
        }


def build(
    events: EventSources,
    subjects: TableSource | None = None,
    study: StudySource = None,
    **columns: Any,
) -> Build:
    """Make a cohort from one or more tables of `subject_id, time, code`.

    `value`, `unit` and `flag` columns say which lab results count. The columns of `subjects`
    become covariates. `columns` are your names for the standard ones, as in `time="ONSET"`.
    """
    study = load_study(study)
    records = read_records(events, subjects, study, columns, study.mark_unmeasured)
    eligible = enrol(records.subjects, records.timeline, study)
    if not eligible.patients[OUTCOME].any():
        raise ClefError(
            f"None of the {eligible.patients.height:,} eligible patients has the outcome within "
            f"{study.follow_up_days:g} days after the index. Check the study's outcome, "
            f"follow_up_days, keep_prior_outcome and time_unit ({study.time_unit})."
        )
    paired = with_pseudo_intervals(eligible.patients, records.subjects, study.matching)
    matched = replace(eligible, patients=paired).keep(
        pl.col("interval").is_not_null(), "control not matched to a case"
    )
    bounds = period_bounds(matched.patients, records.timeline.index, study)
    features, summary = period_features(records.events, bounds, study)

    cohort = (
        records.covariates(matched.patients, features.columns)
        .insert_column(1, matched.patients[OUTCOME].cast(pl.Int8))
        .hstack(features)
    )
    empty_last = int((bounds["cutoff"] <= bounds["past_ends"]).sum())
    _warn(summary, empty_last, cohort.height, study)
    _warn_of_short_follow_up(matched.patients, study)
    counts = records.events.counts
    return Build(with_study(cohort, study), matched.flow(), summary, counts, empty_last, study)


def _warn(summary: pl.DataFrame, empty_last: int, patients: int, study: Study) -> None:
    if absent := summary.filter(pl.sum_horizontal(PERIODS) == 0)["concept"].to_list():
        log.warning("No patient has %s. Check their codes in [concepts].", ", ".join(absent))
    if empty_last:
        log.warning(
            "The %g-day buffer leaves Last empty for %d of %d patients; buffer_days sets it.",
            study.buffer_days,
            empty_last,
            patients,
        )


def _warn_of_short_follow_up(patients: pl.DataFrame, study: Study) -> None:
    if study.observed_days_after_end is None:
        return
    controls = patients.filter(~pl.col(OUTCOME))
    if short := int((controls["time_to_end"] < study.follow_up_days * DAY).sum()):
        log.warning(
            "%d of the %d controls were observed for less than the %g days of follow-up. Each is "
            "known to be free of the outcome only for as long as its matched case took to have it.",
            short,
            controls.height,
            study.follow_up_days,
        )
