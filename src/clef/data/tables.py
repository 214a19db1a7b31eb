"""The three tables that every source becomes, checked and under their standard names."""

from dataclasses import dataclass

import polars as pl

from clef.data.columns import (
    as_feature,
    as_ids,
    as_numbers,
    as_text,
    as_times,
    exactly,
    find_column,
    require_column,
)
from clef.data.reading import TableSource, label_of, read_table
from clef.errors import ClefError

SUMMARY_SCHEMA = pl.Schema({"table": pl.String, "outcome": pl.String, "rows": pl.Int64})
FLOAT32_MAX = 3.4e38


@dataclass(frozen=True)
class Tables:
    """Standard tables, not yet computed.

    Each part of `summary` has the columns `table, outcome, rows`. They are lazy too, so that
    counting shares one pass over the raw files with writing.
    """

    events: pl.LazyFrame
    conditions: pl.LazyFrame
    subjects: pl.LazyFrame
    counterfactuals: pl.LazyFrame | None = None
    plans: pl.LazyFrame | None = None
    summary: tuple[pl.LazyFrame, ...] = ()

    def counts(self) -> pl.DataFrame:
        """Compute the summary: rows read, kept, and dropped by reason."""
        return pl.concat([SUMMARY_SCHEMA.to_frame(), *pl.collect_all(self.summary)])


def read_events(source: TableSource) -> pl.LazyFrame:
    """`subject_id, time, variable, value` from a long or wide table; every value is finite."""
    frame, label = read_table(source, "events"), label_of(source, "events")
    keys = _keys(frame, label)
    if find_column(frame, "variable", label) or find_column(frame, "value", label):
        variable = as_text(frame, require_column(frame, "variable", label), label)
        value = as_numbers(frame, require_column(frame, "value", label), label)
        events = frame.select(**keys, variable=variable, value=value)
    else:
        taken = [find_column(frame, key) for key in keys]
        names = [name for name in frame.collect_schema() if name not in taken]
        wide = frame.select(*(as_numbers(frame, name, label) for name in names), **keys)
        events = wide.unpivot(index=list(keys))
    events = events.filter(pl.col("value").abs() < FLOAT32_MAX)
    _require_filled(events, ["subject_id", "time", "variable"], label)
    return events


def read_conditions(source: TableSource | None, like: pl.LazyFrame | None = None) -> pl.LazyFrame:
    """`subject_id, time, code, description, value`, on the same clock as the events in `like`."""
    if source is None:
        schema = like.collect_schema() if like is not None else {}
        return pl.LazyFrame(
            schema={
                "subject_id": schema.get("subject_id", pl.Int64),
                "time": schema.get("time", pl.Float64),
                "code": pl.String,
                "description": pl.String,
                "value": pl.Float64,
            }
        )
    frame, label = read_table(source, "conditions"), label_of(source, "conditions")
    description, value = find_column(frame, "description"), find_column(frame, "value")
    conditions = frame.select(
        **_keys(frame, label),
        code=as_text(frame, require_column(frame, "code", label), label),
        description=as_text(frame, description, label) if description else pl.lit(None, pl.String),
        value=as_numbers(frame, value, label) if value else pl.lit(None, pl.Float64),
    )
    if not _require_filled(conditions, ["subject_id", "time", "code"], label):
        return read_conditions(None, like)
    if like is not None:
        require_same_clock(conditions, label, like, "the events")
    return conditions


def read_subjects(source: TableSource | None, like: pl.LazyFrame | None = None) -> pl.LazyFrame:
    """`subject_id`, then any of `split`, `group` and static features (Float64 or text).

    Without a source, these are the subjects of the events in `like`.
    """
    if source is None:
        if like is None:
            return pl.LazyFrame(schema={"subject_id": pl.Int64})
        return like.lazy().select("subject_id").unique(maintain_order=True)
    frame, label = read_table(source, "subjects"), label_of(source, "subjects")
    key = require_column(frame, "subject_id", label)
    roles = {role: found for role in ("split", "group") if (found := find_column(frame, role))}
    features = [name for name in frame.collect_schema() if name not in (key, *roles.values())]
    subjects = frame.select(
        as_ids(frame, key, label).alias("subject_id"),
        *(as_text(frame, column, label).alias(role) for role, column in roles.items()),
        *(as_feature(frame, name, label) for name in features),
    ).collect()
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


def _require_filled(frame: pl.LazyFrame, columns: list[str], label: str) -> int:
    """Refuse gaps in these columns, and return the number of rows."""
    gaps = frame.select(*(exactly(name).null_count() for name in columns), pl.len()).collect()
    for name in columns:
        if count := gaps[name].item():
            raise ClefError(
                f"{label} has {count:,} rows with no {name}. Fill them in or remove them."
            )
    return gaps["len"].item()
