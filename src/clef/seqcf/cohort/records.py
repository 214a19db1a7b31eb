"""A source's events and subjects as a study sees them, for `build` and `trial` alike."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.eligibility import Timeline, find_timeline
from clef.seqcf.cohort.events import Events, read_events
from clef.seqcf.cohort.opening import open_tables
from clef.seqcf.cohort.reading import holds_dates
from clef.seqcf.cohort.study import Study
from clef.seqcf.cohort.table import ID, OUTCOME
from clef.tables.columns import column_key, require_column
from clef.tables.reading import TableSource

log = logging.getLogger(__name__)

EventSources = TableSource | list[Any] | tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Records:
    events: Events
    subjects: pl.DataFrame  # one row for every subject of any table, in order of id
    timeline: Timeline
    study: Study

    def covariates(self, patients: pl.DataFrame, features: list[str]) -> pl.DataFrame:
        """The id and the covariates of some patients, less any named as one of the `features`."""
        chosen = self.subjects[["subject_id", *_covariates(self.subjects, self.study, features)]]
        ids = patients.select("subject_id")
        return ids.join(chosen, on="subject_id", maintain_order="left").rename({"subject_id": ID})


def read_records(
    events: EventSources,
    subjects: TableSource | None,
    study: Study,
    columns: Mapping[str, Any],
    normal_results: bool,
) -> Records:
    if not (study.index and study.outcome):
        raise ClefError('Events need the study to have index = ["CODE"] and outcome = ["CODE"].')
    sources = events if isinstance(events, list | tuple) else [events]
    tables, listed = open_tables(sources, subjects, columns, study)
    coded, listed = read_events(tables, listed, study, normal_results)
    everyone = _all_subjects(coded.subject_ids.to_frame(), listed.collect())
    return Records(coded, everyone, find_timeline(coded, study), study)


def _all_subjects(with_events: pl.DataFrame, listed: pl.DataFrame) -> pl.DataFrame:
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
