"""The three tables that every source becomes, checked and under their standard names."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from clef import limits
from clef.errors import ClefError
from clef.tables import column_names
from clef.tables.columns import STANDARD, Columns, Table, alike
from clef.tables.condition_columns import code_system, end_time, with_end
from clef.tables.conversions import (
    as_feature,
    as_ids,
    as_names,
    as_numbers,
    as_results,
    as_text,
    as_times,
    unless_unchanged,
)
from clef.tables.counts import distinct
from clef.tables.dense import Dense
from clef.tables.unusable import are_few
from clef.tables.wide import unpivoted, variable_columns

log = logging.getLogger(__name__)

SUMMARY_SCHEMA = pl.Schema({"table": pl.String, "outcome": pl.String, "rows": pl.Int64})
FLOAT32_MAX = 3.4e38
ZERO_SHOT = "zero-shot"  # begins the task of counterfactuals that are whole branches
_FINITE_VALUE = pl.when(pl.col("value").abs() < FLOAT32_MAX).then("value")


@dataclass(frozen=True)
class Tables:
    """Standard tables, not yet computed.

    The writer scans `events` and `conditions` several times. Their text may be categorical.
    `events` may have a `unit`, and `conditions` a `unit`, a code `system` and an `end`.
    Each part of `summary` has the columns `table, outcome, rows`.
    """

    events: pl.LazyFrame
    conditions: pl.LazyFrame
    subjects: pl.LazyFrame
    counterfactuals: pl.LazyFrame | None = None
    plans: pl.LazyFrame | None = None
    summary: tuple[pl.LazyFrame, ...] = ()
    dense: Dense | None = None  # the same events as rows of a matrix, which the writer prefers
    warmup: int | None = None  # the source's own default
    extras: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # stored as they are
    columns: Columns = STANDARD  # as the user's files name them
    units: Mapping[str, str] = field(default_factory=dict)  # wanted; by default the commonest
    dose_units: Mapping[str, str] = field(default_factory=dict)  # the same, for each code
    time_unit: str = ""  # of times that are numbers: minutes, hours or days, if known

    def counts(self) -> pl.DataFrame:
        """Compute the summary: rows read, kept, and dropped by reason."""
        return summary_table(pl.collect_all(self.summary))


def summary_table(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """The computed lines of a summary, without those that count nothing."""
    lines = pl.concat([SUMMARY_SCHEMA.to_frame(), *parts])
    return lines.filter(pl.col("rows") > 0)


def is_long(events: Table) -> bool:
    return events.find(["variable", "value"]) is not None


def parse_events(table: Table, wide: Sequence[str] = ()) -> pl.LazyFrame:
    """An open table's columns as events, with a null `value` where it is empty or not finite.

    `wide` names the variables of a wide table, in place of all its numeric columns.
    There is a `unit` column if the table has one.
    """
    rows, label, keys = table.rows, table.label, _keys(table)
    if is_long(table):
        variable = _variable(distinct(rows, table.column("variable")).to_frame(), label)
        value = as_results(rows, table.column("value"), label)
        unit = {"unit": _unit(table, found)} if (found := unit_column(table, "unit")) else {}
        events = rows.select(**keys, variable=variable, value=value, **unit)
    else:
        names = list(dict.fromkeys(wide)) or variable_columns(rows, keys, label)
        variable = _variable(pl.DataFrame({"variable": names}), label)
        events = unpivoted(table, keys, names).with_columns(variable=variable)
    return events.with_columns(_FINITE_VALUE)


def parse_conditions(table: Table, **others: pl.Expr) -> pl.LazyFrame:
    """An open table's columns as conditions, with the `unit` of each row that has a dose.

    There are `system` and `end` columns if the table has them, and then the `others`.
    """
    table = with_end(table)
    rows, label, no_text = table.rows, table.label, pl.lit(None, pl.String)
    description, value = map(table.find, ("description", "value"))
    unit = value and unit_column(table, "dose_unit", column_names.DOSE_UNITS)
    keys = _keys(table)
    optional = {"system": code_system(table), "end": end_time(table, keys["time"])}
    parsed = rows.select(
        **keys,
        code=as_text(rows, table.column("code"), label),
        description=as_text(rows, description, label) if description else no_text,
        value=as_numbers(rows, value, label) if value else pl.lit(None, pl.Float64),
        unit=_unit(table, unit) if unit else no_text,
        **{name: column for name, column in optional.items() if column is not None},
        **others,
    )
    return parsed.with_columns(
        _FINITE_VALUE, unit=pl.when(_FINITE_VALUE.is_not_null()).then("unit")
    )


def unit_column(table: Table, role: str, usual: Sequence[str] = ()) -> str | None:
    """The column that the user named, or else the one that goes with the values in use."""
    if role in table.written:
        return role
    own = column_names.units_of(table.written_as("value"))
    return table.find([*own, *usual, *column_names.UNITS])


def _unit(table: Table, column: str) -> pl.Expr:
    written = distinct(table.rows, column).to_frame()
    return unless_unchanged(written, as_text(written, column, table.label))


def no_conditions(like: pl.LazyFrame | None) -> pl.LazyFrame:
    schema = like.collect_schema() if like is not None else pl.Schema()
    return pl.LazyFrame(
        schema={
            "subject_id": schema.get("subject_id", pl.Int64),
            "time": schema.get("time", pl.Float64),
            "code": pl.String,
            "description": pl.String,
            "value": pl.Float64,
        }
    )


def parse_subjects(table: Table) -> pl.LazyFrame:
    rows, label = table.rows.collect(engine="in-memory"), table.label
    key = table.column("subject_id")
    roles = {role: found for role in ("split", "group") if (found := table.find(role))}
    features = [name for name in table.names if name not in (key, *roles.values())]
    subjects = rows.select(
        as_ids(rows, key, label).alias("subject_id"),
        *(as_text(rows, column, label).alias(role) for role, column in roles.items()),
        *(as_feature(rows, name, label) for name in features),
    )
    drop_or_refuse({"subject_id": subjects["subject_id"].null_count()}, len(subjects), label)
    subjects = subjects.drop_nulls("subject_id")
    if subjects["subject_id"].is_duplicated().any():
        subjects = subjects.unique(maintain_order=True)
        repeated = subjects.filter(pl.col("subject_id").is_duplicated())["subject_id"]
        if len(repeated):
            raise ClefError(
                f"{label} has different rows for subject {repeated[0]}. Keep one row a subject."
            )
    return subjects.lazy()


def same_id_type(*frames: pl.LazyFrame) -> tuple[pl.LazyFrame, ...]:
    """The frames with one type of `subject_id`: text, if any of them has text."""
    if len({frame.collect_schema()["subject_id"] for frame in frames}) == 1:
        return frames
    return tuple(frame.with_columns(pl.col("subject_id").cast(pl.String)) for frame in frames)


def require_same_clock(frame: pl.LazyFrame, label: str, other: pl.LazyFrame, its: str) -> None:
    """Refuse numbers beside timestamps, and zoned timestamps beside plain ones."""
    ours, theirs = _clock_name(frame), _clock_name(other)
    if ours != theirs:
        raise ClefError(
            f"Times are {ours} in {label}, but {theirs} in {its}. Write them one way in both."
        )


def _clock_name(frame: pl.LazyFrame) -> str:
    dtype = frame.collect_schema()["time"]
    if not isinstance(dtype, pl.Datetime):
        return "numbers"
    return "timestamps with a time zone" if dtype.time_zone else "timestamps with no time zone"


def _keys(table: Table) -> dict[str, pl.Expr]:
    return {
        "subject_id": as_ids(table.rows, table.column("subject_id"), table.label),
        "time": as_times(table.rows, table.column("time"), table.label),
    }


def drop_or_refuse(lacking: Mapping[str, int], total: int, label: str) -> None:
    """Given how many rows lack each column that they need, caution for a few and refuse many."""
    few = are_few(sum(lacking.values()), total)
    if faults := [f"{name} is missing from {n:,}" for name, n in lacking.items() if n]:
        fault = f"In {label}, {' and '.join(faults)} of the {total:,} rows."
        if not few:
            raise ClefError(f"{fault} Fill it in, or remove those rows.")
        log.warning("%s They are left out.", fault)


def _variable(written: pl.DataFrame, label: str) -> pl.Expr:
    """The variable's name, given the distinct ones. Each must have one spelling."""
    tidy = as_names(written, written.columns[0], label)
    names = written.select(tidy).to_series().drop_nulls().unique()
    limits.require_within(limits.VARIABLES, len(names), label)
    if pair := alike(names):
        raise ClefError(
            f"{label} has the variables {pair[0]!r} and {pair[1]!r}. Spell them alike if they are "
            "one, or rename one if they are two."
        )
    return unless_unchanged(written, tidy)
