"""A first pass over the tables: their variables and codes, and how many rows each subject has."""

from dataclasses import dataclass

import polars as pl

from clef import limits
from clef.datasets.trajectories import USABLE_END
from clef.errors import ClefError
from clef.tables.code_systems import separate_systems
from clef.tables.counts import ROWS, count_by
from clef.tables.standard import FLOAT32_MAX, Tables, same_id_type
from clef.tables.units import harmonise


@dataclass(frozen=True)
class CountedTables:
    events: pl.LazyFrame  # subject_id, time, item (the variable), value
    conditions: pl.LazyFrame  # subject_id, time, item (the code), value (the dose), any end
    subjects: pl.DataFrame  # the subjects table
    row_counts: pl.DataFrame  # subject_id, events, conditions: for subjects with events, by id
    variables: pl.Series  # categorical, sorted
    codes: pl.DataFrame  # code (categorical, sorted), description, any system
    units: dict[str, str]  # by variable
    dose_units: dict[str, str]  # by code
    event_lines: dict[str, int]  # for the summary
    condition_lines: dict[str, int]
    cautions: list[str]

    @classmethod
    def of(cls, tables: Tables) -> "CountedTables":
        events = tables.dense.row_numbers() if tables.dense else tables.events.lazy()
        events, conditions, subjects = same_id_type(
            events, tables.conditions.lazy(), tables.subjects.lazy()
        )
        values = harmonise(events, "variable", tables.units, label="the events")
        is_finite = (pl.col("value").abs() < FLOAT32_MAX).fill_null(False)
        items = count_by(_as_items(values.rows, "variable", finite=is_finite), ["item", "finite"])
        events = _as_items(values.rows.filter(is_finite), "variable")
        measured = count_by(events, ["subject_id"])
        variables = items.filter("finite")["item"].sort()
        if variables.is_empty():
            raise ClefError("The events table has no measurements: no row of it has a value.")
        width = len(tables.dense.variables if tables.dense else variables)
        limits.require_within(limits.VARIABLES, width, "the events")
        _require_few_enough_steps(events, measured, width)

        separated = separate_systems(conditions)
        wanted = {
            new: tables.dose_units[old]
            for new, old in separated.renamed.items()
            if old in tables.dose_units
        }
        doses = harmonise(
            separated.rows, "code", {**tables.dose_units, **wanted}, label="the conditions"
        )
        conditions = _with_optional_columns(doses.rows)
        ends, unusable_ends = _ends(conditions)
        given = count_by(conditions, ["subject_id"])
        spellings = count_by(conditions, ["code", "description"])
        row_counts = measured.join(given, "subject_id", "left", suffix=" given").select(
            "subject_id", events=ROWS, conditions=pl.col(f"{ROWS} given").fill_null(0)
        )
        return cls(
            events=events,
            conditions=_as_items(conditions, "code", **ends),
            subjects=subjects.collect().unique("subject_id", keep="first"),
            row_counts=row_counts.sort("subject_id"),
            variables=variables,
            codes=_codes(spellings, separated.systems),
            units=values.units,
            dose_units=doses.units,
            event_lines={
                "converted from another unit": values.converted,
                "dropped: a unit that can't be converted": values.unconvertible,
                "dropped: no finite value": int(items.filter(finite=False)[ROWS].sum()),
            },
            condition_lines={
                "dose converted from another unit": doses.converted,
                "dose left out, as its unit can't be converted": doses.unconvertible,
                "end left out, as it is before the start": unusable_ends,
                "dropped: the subject has no measurements": int(given[ROWS].sum())
                - int(row_counts["conditions"].sum()),
            },
            cautions=[*values.cautions, *separated.cautions, *doses.cautions],
        )


def _with_optional_columns(conditions: pl.LazyFrame) -> pl.LazyFrame:
    optional = {"description": pl.Categorical, "value": pl.Float64}
    absent = optional.keys() - conditions.collect_schema().keys()
    return conditions.with_columns(pl.lit(None, optional[name]).alias(name) for name in absent)


def _ends(conditions: pl.LazyFrame) -> tuple[dict[str, pl.Expr], int]:
    """The column `end`, if any row has a usable one, and how many are not usable."""
    if "end" not in conditions.collect_schema():
        return {}, 0
    counts = conditions.select(stated=pl.count("end"), usable=USABLE_END.count())
    stated, usable = counts.collect().row(0)
    return {"end": USABLE_END} if usable else {}, stated - usable


def _as_items(rows: pl.LazyFrame, column: str, **more: pl.Expr) -> pl.LazyFrame:
    item = pl.col(column).cast(pl.Categorical).alias("item")
    return rows.select("subject_id", "time", item, pl.col("value").cast(pl.Float32), **more)


def _require_few_enough_steps(events: pl.LazyFrame, counts: pl.DataFrame, width: int) -> None:
    """There are never more steps than rows, so steps are counted only where rows are too many."""
    most = min(limits.STEPS.most, limits.SUBJECT_VALUES.most // width)
    long = counts.filter(pl.col(ROWS) > most).sort(ROWS, descending=True)["subject_id"]
    for subjects in (long.head(1), long.tail(-1)):  # the longest alone is quick, and likeliest
        if len(subjects):
            own = events.filter(pl.col("subject_id").is_in(subjects.implode()))
            steps = _most_steps(own) if len(subjects) > 1 else _distinct_times(own)
            limits.require_within(limits.STEPS, steps, "the events")
            limits.require_within(limits.SUBJECT_VALUES, steps * width, "the events")
    if counts[ROWS].sum() * width > limits.VALUES.most:
        steps = count_by(events, ["subject_id", "time"]).height
        limits.require_within(limits.VALUES, steps * width, "the events")


def _distinct_times(events: pl.LazyFrame) -> int:
    """Sorting takes a small part of the memory that hashing does."""
    return events.select("time").collect().to_series().sort().n_unique()


def _most_steps(events: pl.LazyFrame) -> int:
    steps = count_by(events, ["subject_id", "time"])["subject_id"].unique_counts()
    return int(steps.to_numpy().max())


def _codes(spellings: pl.DataFrame, systems: dict[str, str]) -> pl.DataFrame:
    """Each code with its commonest description, and its system if any code has one."""
    codes = (
        spellings.cast(dict.fromkeys(["code", "description"], pl.String))
        .sort(ROWS, "description")
        .group_by("code")
        .agg(pl.col("description").drop_nulls().last())
    )
    limits.require_within(limits.CODES, len(codes), "the conditions")
    described = codes.with_columns(pl.col("description").fill_null(pl.col("code")))
    if systems:
        system = pl.col("code").replace_strict(systems, default=None, return_dtype=pl.String)
        described = described.with_columns(system=system)
    return described.sort("code").cast({"code": pl.Categorical})
