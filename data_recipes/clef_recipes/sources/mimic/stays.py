"""Placing the rows of MIMIC-IV's tables in their admissions, in hours from each one's start."""

from collections.abc import Mapping
from datetime import timedelta

import polars as pl

from clef_recipes.funnel import Funnel, Sifted, Steps
from clef_recipes.sources.database import Database, Schema

TIME = pl.Datetime("us")
BEFORE_ADMISSION = timedelta(hours=24)  # long enough for the emergency department


def hours(time: pl.Expr) -> pl.Expr:
    return (time - pl.col("admittime")).dt.total_seconds() / 3600


def in_seconds(column: str) -> pl.Expr:
    """Hours as whole `seconds`, which can be matched: the last bit of a quotient may vary."""
    return (pl.col(column) * 3600).round().cast(pl.Int64).alias("seconds")


def sift_by_stay(
    database: Database,
    table: str,
    columns: Schema,
    steps: Steps,
    defaults: Mapping[str, object] | None = None,
) -> Sifted:
    """Stream a table through `steps`, with MIMIC's subject as `patient` and the stay as ours."""
    ids = {"patient": pl.col("subject_id"), "subject_id": pl.col("hadm_id")}
    schema = {"subject_id": pl.Int64, "hadm_id": pl.Int64, **columns}
    return database.sift(table, schema, lambda batch: batch.add(**ids).pipe(steps), defaults)


def in_stay(batch: Funnel, stays: pl.DataFrame, time: pl.Expr) -> Funnel:
    """Add `time`, in hours from the row's admission."""
    return (
        batch.look_up(
            _among(stays, batch).select("subject_id", "admittime", "dischtime"), "subject_id"
        )
        .add(time=hours(time))
        .keep(pl.col("time").is_not_null(), "outside any admission, or no time")
    )


def assigned_by_time(batch: Funnel, stays: pl.DataFrame) -> Funnel:
    """Give rows with no `hadm_id` to the admission that they fall in or just before."""
    theirs = _among(stays, batch)
    opens = pl.col("admittime") - BEFORE_ADMISSION
    rows = batch.rows.sort("charttime").join_asof(
        theirs.select("patient", stay="subject_id", opens=opens, closes="dischtime"),
        left_on="charttime",
        right_on="closes",
        by="patient",
        strategy="forward",
        check_sortedness=False,
    )
    inside = pl.col("subject_id").is_null() & (pl.col("charttime") >= pl.col("opens"))
    return (
        batch.then(rows)
        .note("no hadm_id, assigned by time", inside)
        .add(subject_id=pl.when(inside).then("stay").otherwise("subject_id"))
        .pipe(in_stay, theirs, pl.col("charttime"))
    )


def _among(stays: pl.DataFrame, batch: Funnel) -> pl.DataFrame:
    """The stays of a batch's patients. Files go by patient, so their range rules out most."""
    patients, patient = batch.rows["patient"].unique(), pl.col("patient")
    near = stays.filter(patient.is_between(patients.min() or 0, patients.max() or 0))
    return near.filter(patient.is_in(patients.implode()))
