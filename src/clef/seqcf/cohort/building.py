"""From dated, coded events to a cohort. The events are streamed, and never held whole."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clef.errors import ClefError, nearest
from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.events import DAY, Events, read_events
from clef.seqcf.cohort.matching import with_pseudo_intervals
from clef.seqcf.cohort.study import PERIODS, Codes, Study, StudySource, load_study
from clef.seqcf.cohort.table import HISTORY, ID, LAST, OUTCOME, PAST, holds_dates
from clef.tables.columns import column_key, require_column
from clef.tables.reading import TableSource
from clef.tables.standard import read_subjects, same_id_type

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Build:
    cohort: pl.DataFrame
    steps: pl.DataFrame  # step, lost, remaining
    concepts: pl.DataFrame  # the codes that each concept matched, and its patients by period
    empty_last: int  # patients for whom the buffer leaves no Last period
    study: Study

    def to_dict(self) -> dict[str, Any]:
        return {
            "study": self.study.name,
            "patients": self.cohort.height,
            "cases": self.cohort[OUTCOME].sum(),
            "empty_last": self.empty_last,
            "steps": self.steps.to_dicts(),
            "concepts": self.concepts.to_dicts(),
        }


def build(
    events: TableSource | list[Any] | tuple[Any, ...],
    subjects: TableSource | None = None,
    study: StudySource = None,
) -> Build:
    """Make a cohort from one or more tables of `subject_id, time, code`.

    `value` and `flag` columns decide the labs. The columns of `subjects` become covariates.
    """
    study = load_study(study)
    stream = read_events(events if isinstance(events, list | tuple) else [events], study)
    stream, listed = same_id_type(stream, read_subjects(subjects))
    codes, ids = pl.collect_all(
        [stream.group_by(column).len() for column in ("code", "subject_id")], engine="streaming"
    )
    for counts in (codes, ids):
        _left_out(int(counts.filter(pl.first().is_null())["len"].sum()), counts.columns[0])
    source = Events(stream, codes["code"].drop_nulls().sort())
    if source.codes.is_empty():
        raise ClefError("The events have no rows with a code, so there is nothing to build from.")
    traits = _traits(ids.select("subject_id").drop_nulls(), listed.collect())
    milestones = _milestones(source, study)
    patients, steps = _enrol(traits, milestones, study)

    features, summary = _features(source, patients, study.all_concepts)
    baseline = traits[["subject_id", *_covariates(traits, study, features.columns)]]
    cohort = (
        patients.select("subject_id", pl.col(OUTCOME).cast(pl.Int8))
        .join(baseline, on="subject_id", maintain_order="left")
        .rename({"subject_id": ID})
        .hstack(features)
    )
    empty_last = int((patients["cutoff"] <= patients["last"]).sum())
    _warn(summary, empty_last, cohort.height, study)
    return Build(cohort, steps, summary, empty_last, study)


def _traits(everyone: pl.DataFrame, listed: pl.DataFrame) -> pl.DataFrame:
    """One row for every subject of either table, in order of id."""
    unlisted = everyone.join(listed, on="subject_id", how="anti")
    if listed.height and unlisted.height == everyone.height > 0:
        raise ClefError(
            f"No subject with events, such as {everyone['subject_id'].min()!r}, is in the subjects "
            f"table, whose ids look like {listed['subject_id'].min()!r}. Write both one way."
        )
    if listed.height and unlisted.height:
        log.warning("%d subjects are not in the subjects table: no covariates.", unlisted.height)
    return pl.concat([listed, unlisted], how="diagonal").sort("subject_id")


def _covariates(traits: pl.DataFrame, study: Study, features: list[str]) -> list[str]:
    if study.covariates is None:
        names = [name for name in traits.columns if name not in ("subject_id", "split", "group")]
        # A date, such as that of death, is no baseline trait and could give the outcome away.
        reasons = {name: "being dates" for name in names if holds_dates(traits[name])}
    else:
        fix = "Remove it from the study's covariates."
        names = [require_column(traits, n, "The subjects table", fix) for n in study.covariates]
        reasons = {}
    built = set(map(column_key, ["subject_id", ID, OUTCOME, *features]))
    reasons |= {n: "as the cohort has its own" for n in names if column_key(n) in built}
    for name, reason in reasons.items():
        log.info("Left out of the covariates, %s: %s.", reason, name)
    return [name for name in dict.fromkeys(names) if name not in reasons]


def _milestones(source: Events, study: Study) -> dict[str, pl.DataFrame]:
    """`subject_id, time` of every index, outcome and end event."""
    if not (study.index and study.outcome):
        raise ClefError('Building needs the study to have index = ["CODE"] and outcome = ["CODE"].')
    wanted = {
        "the index": study.index,
        "the outcome": study.outcome,
        "the end": study.end or Codes(),
    }
    found = source.of(wanted)[0].unique().collect(engine="streaming")
    _left_out(found["time"].null_count(), "time, though they mark the index or the outcome")
    found = found.drop_nulls()
    events = {name: found.filter(concept=i).drop("concept") for i, name in enumerate(wanted)}
    for name, codes in list(wanted.items())[:2]:
        if events[name].is_empty():
            sought = [*codes.prefixes, *codes.codes, *codes.contains, *codes.icd9]
            raise ClefError(
                f"No event matches {name} of the study {study.name!r}: {', '.join(sought)}. The "
                f"nearest codes are {nearest(next(iter(sought), ''), source.codes)}.\n"
                "Give --study a file of your own (`clef seqcf study` prints one to start from), "
                "or --study eicu for eICU, or --study mimic for MIMIC-IV and its MEDS form."
            )
    return events


def _enrol(
    traits: pl.DataFrame, milestones: dict[str, pl.DataFrame], study: Study
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`subject_id, outcome, first, last, cutoff` of those who stay, and who was lost where."""
    index, outcome, end = milestones.values()
    first = index.group_by("subject_id").agg(first=pl.col("time").min())
    since = pl.col("time") - pl.col("first")

    def timed(events: pl.DataFrame, **columns: pl.Expr) -> pl.DataFrame:
        return events.join(first, on="subject_id").group_by("subject_id").agg(**columns)

    soonest = since.filter(since > 0).min()
    patients = traits.select("subject_id", *(["group"] if "group" in traits.columns else []))
    for part in (
        first,
        timed(outcome, prior=(since <= 0).any(), onset=soonest),
        timed(end, followed=soonest),
    ):
        patients = patients.join(part, on="subject_id", how="left", maintain_order="left")
    in_time = pl.col("onset") <= pl.min_horizontal("followed", round(study.follow_up_days * DAY))
    patients = patients.with_columns(interval=pl.when(in_time).then("onset"))
    patients = patients.with_columns(pl.col("interval").is_not_null().alias(OUTCOME))

    steps = [("subjects", 0, patients.height)]

    def keep(patients: pl.DataFrame, condition: pl.Expr, otherwise: str) -> pl.DataFrame:
        kept = patients.filter(condition)
        steps.append((otherwise, patients.height - kept.height, kept.height))
        return kept

    patients = keep(patients, pl.col("first").is_not_null(), "no index event")
    if not study.keep_prior_outcome:
        patients = keep(patients, pl.col("prior").ne_missing(True), "outcome before the index")
    if "group" in patients.columns:
        alone = pl.col("group").is_null() | pl.col("group").is_first_distinct()
        patients = keep(patients, alone, "another stay of the same patient")
        if steps[-1][1]:
            log.info("The subjects' `group` names the patient, so one subject of each is kept.")
    if not patients[OUTCOME].any():
        raise ClefError(
            f"None of the {patients.height:,} eligible patients has the outcome within "
            f"{study.follow_up_days:g} days after the index. Check the study's outcome, "
            f"follow_up_days, keep_prior_outcome and time_unit ({study.time_unit})."
        )
    theirs = patients.select("subject_id").join(traits, on="subject_id", maintain_order="left")
    patients = with_pseudo_intervals(patients, theirs, study.matching)
    patients = keep(patients, pl.col("interval").is_not_null(), "control not matched to a case")

    patients = patients.with_columns(
        cutoff=pl.col("first") + pl.col("interval") - round(study.buffer_days * DAY)
    )
    # An index event inside the buffer is as unknown as any other event there.
    known = index.join(patients, on="subject_id").filter(pl.col("time") < pl.col("cutoff"))
    last = known.group_by("subject_id").agg(last=pl.col("time").max())
    patients = patients.join(last, on="subject_id", how="left", maintain_order="left")
    return (
        patients.select(
            "subject_id", OUTCOME, "first", "cutoff", last=pl.coalesce("last", "first")
        ),
        pl.DataFrame(steps, ["step", "lost", "remaining"], orient="row"),
    )


def _features(
    source: Events, patients: pl.DataFrame, concepts: dict[str, Codes]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    if not concepts:
        raise ClefError("The study has no concepts. List them under [taxonomy] or [concepts].")
    width = len(concepts) * len(PERIODS)
    require_within(limits.COLUMNS, width, "the study's concepts")
    require_within(limits.BUILT_CELLS, width * patients.height, "the cohort")
    events, matched = source.of(concepts)
    time = pl.col("time")
    period = (
        pl.when(time < pl.col("first"))
        .then(HISTORY)
        .when(time <= pl.col("last"))
        .then(PAST)
        .otherwise(LAST)
    )
    cells = (
        events.join(patients.with_row_index().lazy(), on="subject_id", build_side="force_right")
        .filter(time.is_null() | (time < pl.col("cutoff")))
        .select("index", "time", column=(pl.col("concept") * len(PERIODS) + period).cast(pl.UInt32))
    )
    present = np.zeros((width, patients.height), np.int8)
    undated = 0
    for batch in cells.collect_batches(engine="streaming"):
        dated = batch.drop_nulls("time")
        undated += batch.height - dated.height
        present[dated["column"].to_numpy(), dated["index"].to_numpy()] = 1
    _left_out(undated, "time")
    names = [f"{concept}_{period}" for concept in concepts for period in PERIODS]
    by_concept = dict(matched.group_by("concept").agg("code").iter_rows())
    codes = [by_concept.get(position, []) for position in range(len(concepts))]
    summary = {
        "concept": list(concepts),
        "codes": [len(found) for found in codes],
        **dict(zip(PERIODS, present.sum(1).reshape(-1, len(PERIODS)).T, strict=True)),
        "such_as": [", ".join(sorted(found, key=len)[:2]) for found in codes],
    }
    return pl.DataFrame(dict(zip(names, present, strict=True))), pl.DataFrame(summary)


def _left_out(events: int, lacking: str) -> None:
    if events:
        log.warning("%d events have no %s, and are left out.", events, lacking)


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
