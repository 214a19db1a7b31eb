"""Who enters a study, and how long each patient is followed. Times are in milliseconds."""

import logging
from dataclasses import dataclass

import polars as pl

from clef.errors import ClefError, nearest
from clef.seqcf.cohort.events import DAY, Events
from clef.seqcf.cohort.study import END, INDEX, OUTCOME_EVENT, Study
from clef.seqcf.cohort.table import OUTCOME

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Enrolment:
    """The patients still in the study, and how many each criterion excluded."""

    patients: pl.DataFrame
    steps: tuple[tuple[str, int, int], ...]  # the reason, patients lost, patients remaining

    def keep(self, criterion: pl.Expr, otherwise: str) -> "Enrolment":
        kept = self.patients.filter(criterion)
        step = (otherwise, self.patients.height - kept.height, kept.height)
        return Enrolment(kept, (*self.steps, step))

    def flow(self) -> pl.DataFrame:
        return pl.DataFrame(list(self.steps), ["step", "lost", "remaining"], orient="row")


@dataclass(frozen=True, eq=False)
class Timeline:
    """`subject_id, time` of every index event, outcome and end of observation."""

    index: pl.DataFrame
    outcome: pl.DataFrame
    end: pl.DataFrame


def find_timeline(events: Events, study: Study) -> Timeline:
    found = {name: events.times_of(name) for name in (INDEX, OUTCOME_EVENT, END)}
    for name in (INDEX, OUTCOME_EVENT):
        if found[name].is_empty():
            terms = study.sought[name].terms
            raise ClefError(
                f"No event matches {name} of the study {study.name!r}: {', '.join(terms)}. The "
                f"nearest codes are {nearest(next(iter(terms), ''), events.codes)}.\n"
                "Give --study a file of your own (`clef seqcf study` prints one to start from), "
                "or --study eicu for eICU, or --study mimic for MIMIC-IV and its MEDS form."
            )
    return Timeline(*found.values())


def enrol(subjects: pl.DataFrame, timeline: Timeline, study: Study) -> Enrolment:
    """The eligible patients, with `first_index`, `outcome`, and the time from the index to the
    outcome, the end of observation and the first `end` event (`time_to_first_end`)."""
    everyone = _with_follow_up(subjects, timeline, study)
    enrolled = Enrolment(everyone, (("subjects", 0, everyone.height),))
    enrolled = enrolled.keep(pl.col("first_index").is_not_null(), "no index event")
    if not study.keep_prior_outcome:
        no_prior_outcome = pl.col("prior_outcome").ne_missing(True)
        enrolled = enrolled.keep(no_prior_outcome, "outcome before the index")
    if "group" in subjects.columns:
        stays = enrolled.patients.height
        first_stay = pl.col("group").is_null() | pl.col("group").is_first_distinct()
        enrolled = enrolled.keep(first_stay, "another stay of the same patient")
        if enrolled.patients.height < stays:
            log.info("Subjects who share a `group` are one patient's stays, so only one is kept.")
    return enrolled


def _with_follow_up(subjects: pl.DataFrame, timeline: Timeline, study: Study) -> pl.DataFrame:
    """Durations run from the first index event, and are null where the event never comes."""
    first = timeline.index.group_by("subject_id").agg(first_index=pl.col("time").min())
    elapsed = pl.col("time") - pl.col("first_index")
    time_to_event = elapsed.filter(elapsed > 0).min()

    def by_subject(events: pl.DataFrame, **columns: pl.Expr) -> pl.DataFrame:
        return events.join(first, on="subject_id").group_by("subject_id").agg(**columns)

    patients = subjects.select("subject_id", *(["group"] if "group" in subjects.columns else []))
    days_after = study.observed_days_after_end
    if days_after is None:
        time_to_end = time_to_event
    else:
        time_to_end = elapsed.max().clip(lower_bound=0) + round(days_after * DAY)
    for part in (
        first,
        by_subject(
            timeline.outcome, prior_outcome=(elapsed <= 0).any(), time_to_outcome=time_to_event
        ),
        by_subject(
            timeline.end,
            time_to_end=time_to_end,
            time_to_first_end=pl.coalesce(time_to_event, elapsed.filter(elapsed == 0).min()),
        ),
    ):
        patients = patients.join(part, on="subject_id", how="left", maintain_order="left")
    follow_up = pl.lit(round(study.follow_up_days * DAY))
    if days_after is None:
        follow_up = pl.min_horizontal("time_to_end", follow_up)
    else:  # any recorded outcome counts, and a patient with no end event is observed from the index
        patients = patients.with_columns(pl.col("time_to_end").fill_null(round(days_after * DAY)))
    is_case = (pl.col("time_to_outcome") <= follow_up).fill_null(False)
    return patients.with_columns(is_case.alias(OUTCOME))
