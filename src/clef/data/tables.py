"""The three tables that every source becomes, checked and under their standard names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from clef import limits
from clef.data.columns import (
    alike,
    as_feature,
    as_ids,
    as_names,
    as_numbers,
    as_text,
    as_times,
    distinct,
    find_column,
    require_column,
    unless_unchanged,
)
from clef.data.dense import Dense
from clef.data.reading import TableSource, label_of, read_table
from clef.data.wide import unpivoted, variable_columns
from clef.errors import ClefError

SUMMARY_SCHEMA = pl.Schema({"table": pl.String, "outcome": pl.String, "rows": pl.Int64})
FLOAT32_MAX = 3.4e38
ZERO_SHOT = "zero-shot"  # begins the task of counterfactuals that are whole branches
_FINITE_VALUE = pl.when(pl.col("value").abs() < FLOAT32_MAX).then("value")


@dataclass(frozen=True)
class Tables:
    """Standard tables, not yet computed.

    The writer scans `events` and `conditions` several times. Their text may be categorical.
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

    def counts(self) -> pl.DataFrame:
        """Compute the summary: rows read, kept, and dropped by reason."""
        return summary_table(pl.collect_all(self.summary))


def summary_table(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """The computed lines of a summary, without those that count nothing."""
    lines = pl.concat([SUMMARY_SCHEMA.to_frame(), *parts])
    return lines.filter(pl.col("rows") > 0)


def read_events(source: TableSource) -> pl.LazyFrame:
    """`subject_id, time, variable, value` from a long or wide table; every value is finite."""
    frame, label = read_table(source, "events"), label_of(source, "events")
    events = parse_events(frame, label).drop_nulls("value").collect(engine="in-memory").lazy()
    require_filled(events, "variable", label)
    has_types = not isinstance(source, str | Path) or Path(source).suffix.lower() == ".parquet"
    id_type = frame.collect_schema()[require_column(frame, "subject_id", label)]
    if has_types and id_type == pl.String:
        return events.cast({"subject_id": pl.String})  # the text "7" comes back as text
    return events


def read_conditions(source: TableSource | None, like: pl.LazyFrame | None = None) -> pl.LazyFrame:
    """`subject_id, time, code, description, value`, on the same clock as the events in `like`."""
    if source is None:
        return no_conditions(like)
    label = label_of(source, "conditions")
    conditions = parse_conditions(read_table(source, "conditions"), label).collect().lazy()
    return check_conditions(conditions, label, like)


def read_subjects(source: TableSource | None, like: pl.LazyFrame | None = None) -> pl.LazyFrame:
    """`subject_id`, then any of `split`, `group` and static features (Float64 or text).

    Without a source, these are the subjects of the events in `like`.
    """
    if source is None:
        return check_subjects(None, "", like)
    return check_subjects(read_table(source, "subjects"), label_of(source, "subjects"), like)


def parse_events(frame: pl.LazyFrame, label: str) -> pl.LazyFrame:
    """An open table's columns as events, with a null `value` where it is empty or not finite."""
    keys = _keys(frame, label)
    if find_column(frame, "variable", label) or find_column(frame, "value", label):
        column = require_column(frame, "variable", label)
        variable = _variable(distinct(frame, column), label)
        value = as_numbers(frame, require_column(frame, "value", label), label)
        events = frame.select(**keys, variable=variable, value=value)
    else:
        names = variable_columns(frame, keys, label)
        variable = _variable(pl.DataFrame({"variable": names}), label)
        events = unpivoted(frame, keys, names, label).with_columns(variable=variable)
    return events.with_columns(_FINITE_VALUE)


def parse_conditions(frame: pl.LazyFrame, label: str) -> pl.LazyFrame:
    """An open table's columns as conditions."""
    description, value = find_column(frame, "description"), find_column(frame, "value")
    return frame.select(
        **_keys(frame, label),
        code=as_text(frame, require_column(frame, "code", label), label),
        description=as_text(frame, description, label) if description else pl.lit(None, pl.String),
        value=as_numbers(frame, value, label) if value else pl.lit(None, pl.Float64),
    ).with_columns(_FINITE_VALUE)


def check_conditions(parsed: pl.LazyFrame, label: str, like: pl.LazyFrame | None) -> pl.LazyFrame:
    if parsed.head(1).collect().is_empty():
        return no_conditions(like)
    require_filled(parsed, "code", label)
    if like is not None:
        require_same_clock(parsed, label, like, "the events")
    return parsed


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


def check_subjects(
    frame: pl.LazyFrame | None, label: str, like: pl.LazyFrame | None
) -> pl.LazyFrame:
    """`read_subjects` for an open table."""
    if frame is None:
        if like is None:
            return pl.LazyFrame(schema={"subject_id": pl.Int64})
        return like.lazy().select("subject_id").unique(maintain_order=True)
    table = frame.collect(engine="in-memory")
    key = require_column(frame, "subject_id", label)
    roles = {role: found for role in ("split", "group") if (found := find_column(frame, role))}
    features = [name for name in frame.collect_schema() if name not in (key, *roles.values())]
    subjects = table.select(
        as_ids(table, key, label).alias("subject_id"),
        *(as_text(frame, column, label).alias(role) for role, column in roles.items()),
        *(as_feature(table, name, label) for name in features),
    )
    if subjects["subject_id"].has_nulls():
        raise ClefError(f"{label} has a row with no subject_id. Fill it in or remove the row.")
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


def _keys(frame: pl.LazyFrame, label: str) -> dict[str, pl.Expr]:
    return {
        "subject_id": as_ids(frame, require_column(frame, "subject_id", label), label),
        "time": as_times(frame, require_column(frame, "time", label), label),
    }


def require_filled(rows: pl.LazyFrame, column: str, label: str) -> None:
    """Each row must have a subject, a time and a value in `column`."""
    time = pl.col("time")
    if rows.collect_schema()["time"].is_float():
        time = pl.when(time.is_finite()).then(time)
    absent = rows.select("subject_id", time, column).select(pl.all().null_count()).collect()
    for name, count in absent.row(0, named=True).items():
        if count:
            raise ClefError(
                f"In {label}, {name} is missing from {count:,} of the rows. Fill it in, or remove "
                "those rows."
            )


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
