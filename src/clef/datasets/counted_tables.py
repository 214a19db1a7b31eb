"""A first pass over the tables: their variables and codes, and how many rows each subject has."""

from dataclasses import dataclass

import polars as pl

from clef import limits
from clef.errors import ClefError
from clef.tables.counts import ROWS, count_by
from clef.tables.standard import FLOAT32_MAX, Tables, same_id_type


@dataclass(frozen=True)
class CountedTables:
    events: pl.LazyFrame  # subject_id, time, item (the variable), value
    conditions: pl.LazyFrame  # subject_id, time, item (the code), value (the dose)
    subjects: pl.DataFrame  # the subjects table
    row_counts: pl.DataFrame  # subject_id, events, conditions: for subjects with events, by id
    variables: pl.Series  # categorical, sorted
    codes: pl.DataFrame  # code (categorical, sorted), description, unit
    dropped_conditions: int  # those of subjects who have no events

    @classmethod
    def of(cls, tables: Tables) -> "CountedTables":
        events = tables.dense.row_numbers() if tables.dense else tables.events.lazy()
        events, conditions, subjects = same_id_type(
            events, tables.conditions.lazy(), tables.subjects.lazy()
        )
        events = _as_items(events.filter(pl.col("value").abs() < FLOAT32_MAX), "variable")
        measured = count_by(events, ["subject_id"])
        spellings = count_by(events, ["item"])
        variables = spellings["item"].sort()
        if variables.is_empty():
            raise ClefError("The events table has no measurements: no row of it has a value.")
        width = len(tables.dense.variables if tables.dense else variables)
        limits.require_within(limits.VARIABLES, width, "the events")
        _require_few_enough_steps(events, measured[ROWS], width)

        conditions = _with_optional_columns(conditions)
        given = count_by(conditions, ["subject_id"])
        spellings = count_by(conditions, ["code", "description", "unit"])
        row_counts = measured.join(given, "subject_id", "left", suffix=" given").select(
            "subject_id", events=ROWS, conditions=pl.col(f"{ROWS} given").fill_null(0)
        )
        return cls(
            events=events,
            conditions=_as_items(conditions, "code"),
            subjects=subjects.collect().unique("subject_id", keep="first"),
            row_counts=row_counts.sort("subject_id"),
            variables=variables,
            codes=_codes(spellings),
            dropped_conditions=int(given[ROWS].sum()) - int(row_counts["conditions"].sum()),
        )


def _with_optional_columns(conditions: pl.LazyFrame) -> pl.LazyFrame:
    optional = {"description": pl.Categorical, "value": pl.Float64, "unit": pl.Categorical}
    absent = optional.keys() - conditions.collect_schema().keys()
    return conditions.with_columns(pl.lit(None, optional[name]).alias(name) for name in absent)


def _as_items(rows: pl.LazyFrame, column: str) -> pl.LazyFrame:
    item = pl.col(column).cast(pl.Categorical).alias("item")
    return rows.select("subject_id", "time", item, pl.col("value").cast(pl.Float32))


def _require_few_enough_steps(events: pl.LazyFrame, rows: pl.Series, width: int) -> None:
    def check(steps: pl.Series) -> None:
        longest, total = int(steps.to_numpy().max()), int(steps.sum())
        limits.require_within(limits.STEPS, longest, "the events")
        limits.require_within(limits.SUBJECT_VALUES, longest * width, "the events")
        limits.require_within(limits.VALUES, total * width, "the events")

    try:
        check(rows)  # there are never more steps than rows, and rows are far cheaper to count
    except ClefError:
        steps = count_by(events, ["subject_id", "time"])
        check(steps["subject_id"].unique_counts().cast(pl.Int64))


def _codes(spellings: pl.DataFrame) -> pl.DataFrame:
    """Each code with its commonest description."""
    codes = (
        spellings.cast(dict.fromkeys(["code", "description", "unit"], pl.String))
        .sort(ROWS, "description")
        .group_by("code")
        .agg(pl.col("description").drop_nulls().last(), pl.col("unit").min())
    )
    limits.require_within(limits.CODES, len(codes), "the conditions")
    described = codes.with_columns(pl.col("description").fill_null(pl.col("code")))
    return described.sort("code").cast({"code": pl.Categorical})
