"""From dated, coded events to a cohort. The events are streamed, and never held whole."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.eligibility import enrol, find_timeline
from clef.seqcf.cohort.events import DAY, read_events
from clef.seqcf.cohort.matching import with_pseudo_intervals
from clef.seqcf.cohort.opening import open_tables
from clef.seqcf.cohort.periods import period_bounds, period_features
from clef.seqcf.cohort.reading import holds_dates
from clef.seqcf.cohort.study import PERIODS, Study, StudySource, load_study
from clef.seqcf.cohort.table import ID, OUTCOME
from clef.tables.columns import column_key, require_column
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
    events: TableSource | list[Any] | tuple[Any, ...],
    subjects: TableSource | None = None,
    study: StudySource = None,
    **columns: Any,
) -> Build:
    """Make a cohort from one or more tables of `subject_id, time, code`.

    `value`, `unit` and `flag` columns say which lab results count. The columns of `subjects`
    become covariates. `columns` are your names for the standard ones, as in `time="ONSET"`.
    """
    study = load_study(study)
    if not (study.index and study.outcome):
        raise ClefError('Building needs the study to have index = ["CODE"] and outcome = ["CODE"].')
    sources = events if isinstance(events, list | tuple) else [events]
    tables, listed = open_tables(sources, subjects, columns, study)
    coded, listed = read_events(tables, listed, study)
    everyone = _all_subjects(coded.subject_ids.to_frame(), listed.collect())
    timeline = find_timeline(coded, study)

    eligible = enrol(everyone, timeline, study)
    paired = with_pseudo_intervals(eligible.patients, everyone, study.matching)
    matched = replace(eligible, patients=paired).keep(
        pl.col("interval").is_not_null(), "control not matched to a case"
    )
    bounds = period_bounds(matched.patients, timeline.index, study)
    features, summary = period_features(coded, bounds, study.all_concepts)

    baseline = everyone[["subject_id", *_covariates(everyone, study, features.columns)]]
    cohort = (
        matched.patients.select("subject_id", pl.col(OUTCOME).cast(pl.Int8))
        .join(baseline, on="subject_id", maintain_order="left")
        .rename({"subject_id": ID})
        .hstack(features)
    )
    empty_last = int((bounds["cutoff"] <= bounds["last_index"]).sum())
    _warn(summary, empty_last, cohort.height, study)
    _warn_of_short_follow_up(matched.patients, study)
    return Build(cohort, matched.flow(), summary, coded.counts, empty_last, study)


def _all_subjects(with_events: pl.DataFrame, listed: pl.DataFrame) -> pl.DataFrame:
    """One row for every subject of either table, in order of id."""
    unlisted = with_events.join(listed, on="subject_id", how="anti")
    if listed.height and unlisted.height == with_events.height > 0:
        raise ClefError(
            f"No subject with events, such as {with_events['subject_id'].min()!r}, is in the "
            f"subjects table, whose ids look like {listed['subject_id'].min()!r}. Write the ids "
            "the same way in both."
        )
    if listed.height and unlisted.height:
        log.warning(
            "%d subjects are not in the subjects table, so they have no covariates.",
            unlisted.height,
        )
    return pl.concat([listed, unlisted], how="diagonal").sort("subject_id")


def _covariates(subjects: pl.DataFrame, study: Study, features: list[str]) -> list[str]:
    if study.covariates is None:
        names = [name for name in subjects.columns if name not in ("subject_id", "split", "group")]
        # A date, such as that of death, is not a baseline covariate and could reveal the outcome.
        reasons = {name: "because it holds dates" for name in names if holds_dates(subjects[name])}
    else:
        fix = "Remove it from the study's covariates."
        names = [require_column(subjects, n, "The subjects table", fix) for n in study.covariates]
        reasons = {}
    built = set(map(column_key, ["subject_id", ID, OUTCOME, *features]))
    reasons |= {
        n: "because the cohort has a column of that name" for n in names if column_key(n) in built
    }
    for name, reason in reasons.items():
        log.info("Left out of the covariates, %s: %s.", reason, name)
    return [name for name in dict.fromkeys(names) if name not in reasons]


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
