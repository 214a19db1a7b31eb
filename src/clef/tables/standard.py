"""The three tables that every source becomes, checked and under their standard names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from clef import limits
from clef.errors import ClefError
from clef.tables.columns import DOSE_UNIT_COLUMNS, STANDARD, UNIT_COLUMNS, Columns, Table, alike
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
from clef.tables.reading import TableSource
from clef.tables.wide import unpivoted, variable_columns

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

    def counts(self) -> pl.DataFrame:
        """Compute the summary: rows read, kept, and dropped by reason."""
        return summary_table(pl.collect_all(self.summary))


def summary_table(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """The computed lines of a summary, without those that count nothing."""
    lines = pl.concat([SUMMARY_SCHEMA.to_frame(), *parts])
    return lines.filter(pl.col("rows") > 0)


def read_events(source: TableSource, columns: Columns = STANDARD) -> pl.LazyFrame:
    """`subject_id, time, variable, value` from a long or wide table; every value is finite."""
    table = columns.measurements(columns.open(source, "events"))
    parsed = parse_events(table, [found for name in columns.wide if (found := table.find(name))])
    events = (
        parsed.drop_nulls("value").drop("unit", strict=False).collect(engine="in-memory").lazy()
    )
    require_filled(events, "variable", table.label)
    has_types = not isinstance(source, str | Path) or Path(source).suffix.lower() == ".parquet"
    if has_types and table.rows.collect_schema()[table.column("subject_id")] == pl.String:
        return events.cast({"subject_id": pl.String})  # the text "7" comes back as text
    return events


def read_conditions(
    source: TableSource | None,
    like: pl.LazyFrame | None = None,
    columns: Columns = STANDARD,
    events: TableSource | None = None,
) -> pl.LazyFrame:
    """`subject_id, time, code, description, value`, on the same clock as the events in `like`.

    Without a source, they are those that the file of `events` holds, if any.
    """
    table = None
    if source is not None:
        table = columns.open(source, "conditions")
    elif columns.code and events is not None:
        table = columns.conditions_among(columns.open(events, "events"))
    if table is None:
        return no_conditions(like)
    parsed = parse_conditions(table).drop("unit", "system", "end", strict=False)
    return check_conditions(parsed.collect().lazy(), table.label, like)


def read_subjects(
    source: TableSource | None, like: pl.LazyFrame | None = None, columns: Columns = STANDARD
) -> pl.LazyFrame:
    """`subject_id`, then any of `split`, `group` and static features (Float64 or text).

    Without a source, these are the subjects of the events in `like`.
    """
    if source is not None:
        return parse_subjects(columns.open(source, "subjects"))
    if like is None:
        return pl.LazyFrame(schema={"subject_id": pl.Int64})
    return distinct(like.lazy(), "subject_id").sort().to_frame().lazy()


def parse_events(table: Table, wide: Sequence[str] = ()) -> pl.LazyFrame:
    """An open table's columns as events, with a null `value` where it is empty or not finite.

    `wide` names the variables of a wide table, in place of all its numeric columns.
    """
    rows, label, keys = table.rows, table.label, _keys(table)
    if table.find(["variable", "value"]):
        variable = _variable(distinct(rows, table.column("variable")).to_frame(), label)
        value = as_results(rows, table.column("value"), label)
        unit = {"unit": as_text(rows, found, label)} if (found := table.find(UNIT_COLUMNS)) else {}
        events = rows.select(**keys, variable=variable, value=value, **unit)
    else:
        names = list(dict.fromkeys(wide)) or variable_columns(rows, keys, label)
        variable = _variable(pl.DataFrame({"variable": names}), label)
        events = unpivoted(rows, keys, names, label).with_columns(variable=variable)
    return events.with_columns(_FINITE_VALUE)


def parse_conditions(table: Table) -> pl.LazyFrame:
    """An open table's columns as conditions, with the `unit` of each row that has a dose."""
    rows, label, no_text = table.rows, table.label, pl.lit(None, pl.String)
    description, value, unit = map(table.find, ("description", "value", DOSE_UNIT_COLUMNS))
    parsed = rows.select(
        **_keys(table),
        code=as_text(rows, table.column("code"), label),
        description=as_text(rows, description, label) if description else no_text,
        value=as_numbers(rows, value, label) if value else pl.lit(None, pl.Float64),
        unit=as_text(rows, unit, label) if unit and value else no_text,
        **({"system": as_text(rows, found, label)} if (found := table.find("system")) else {}),
        **({"end": as_times(rows, found, label)} if (found := table.find("end")) else {}),
    )
    return parsed.with_columns(
        _FINITE_VALUE, unit=pl.when(_FINITE_VALUE.is_not_null()).then("unit")
    )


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


def _keys(table: Table) -> dict[str, pl.Expr]:
    return {
        "subject_id": as_ids(table.rows, table.column("subject_id"), table.label),
        "time": as_times(table.rows, table.column("time"), table.label),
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
