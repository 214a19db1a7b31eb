"""Placing the rows of MIMIC-IV's tables in their admissions, in hours from each one's start."""

from datetime import timedelta

import polars as pl

from clef.tables.summary import drop_unless, note

TIME = pl.Datetime("us")
IDS = {"subject_id": pl.Int64, "hadm_id": pl.Int64}
BEFORE_ADMISSION = timedelta(hours=24)  # long enough for the emergency department


def hours(time: pl.Expr) -> pl.Expr:
    return (time - pl.col("admittime")).dt.total_seconds() / 3600


def in_seconds(column: str) -> pl.Expr:
    """Hours as whole `seconds`, which can be matched: the last bit of a quotient may vary."""
    return (pl.col(column) * 3600).round().cast(pl.Int64).alias("seconds")


def rename_ids(rows: pl.LazyFrame) -> pl.LazyFrame:
    """MIMIC's subject is our `patient`, and its admission is our subject."""
    return rows.rename({"subject_id": "patient", "hadm_id": "subject_id"})


def place_in_stay(rows: pl.LazyFrame, stays: pl.DataFrame, time: pl.Expr) -> pl.LazyFrame:
    """Add `time`, in hours from the row's admission."""
    return rows.pipe(rename_ids).pipe(_hours_from_admission, _stays_of(rows, stays), time)


def place_by_charttime(rows: pl.LazyFrame, stays: pl.DataFrame) -> pl.LazyFrame:
    """Add `time`. Rows with no `hadm_id` go to the admission that they fall in or just before."""
    theirs, rows = _stays_of(rows, stays), rows.pipe(rename_ids)
    keys, charted, unassigned = (
        ["patient", "charttime"],
        pl.col("charttime"),
        pl.col("subject_id").is_null(),
    )
    # Admissions may overlap. One that has begun goes first, and then the one that ends soonest.
    found = (
        rows.filter(unassigned)
        .select(keys)
        .unique()
        .join(theirs.select("patient", "admittime", "dischtime", stay="subject_id"), "patient")
        .filter(charted.is_between(pl.col("admittime") - BEFORE_ADMISSION, "dischtime"))
        .sort(charted < pl.col("admittime"), "dischtime", "stay")
        .unique(keys, keep="first")
    )
    return (
        rows.join(found.select(*keys, "stay"), keys, "left")
        .pipe(note, unassigned & pl.col("stay").is_not_null(), "no hadm_id, assigned by time")
        .with_columns(subject_id=pl.coalesce("subject_id", "stay"))
        .pipe(_hours_from_admission, theirs, charted)
    )


def _hours_from_admission(rows: pl.LazyFrame, stays: pl.LazyFrame, time: pl.Expr) -> pl.LazyFrame:
    return (
        rows.join(stays.select("subject_id", "admittime", "dischtime"), "subject_id", "left")
        .with_columns(time=hours(time))
        .pipe(drop_unless, pl.col("time").is_not_null(), "outside any admission, or no time")
    )


def _stays_of(rows: pl.LazyFrame, stays: pl.DataFrame) -> pl.LazyFrame:
    """The stays of a batch's patients. Files go by patient, so their range rules out most."""
    patients = rows.select("subject_id").collect(engine="in-memory").to_series().unique()
    patient = pl.col("patient")
    near = stays.filter(patient.is_between(patients.min() or 0, patients.max() or 0))
    return near.filter(patient.is_in(patients.implode())).lazy()
