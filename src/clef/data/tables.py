"""The three tables that every source becomes, checked and under their standard names."""

import logging
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from clef.data.columns import (
    as_feature,
    as_ids,
    as_names,
    as_numbers,
    as_text,
    as_times,
    exactly,
    find_column,
    numeric_columns,
    require_column,
)
from clef.data.dense import Dense
from clef.data.reading import TableSource, label_of, read_table
from clef.errors import ClefError

log = logging.getLogger(__name__)

SUMMARY_SCHEMA = pl.Schema({"table": pl.String, "outcome": pl.String, "rows": pl.Int64})
FLOAT32_MAX = 3.4e38
ZERO_SHOT = "zero-shot"  # begins the task of counterfactuals that are whole branches
_FINITE_VALUE = pl.when(pl.col("value").abs() < FLOAT32_MAX).then("value")
_NOT_A_VARIABLE = re.compile(r"(?i)split|group|index|id|.*[ _]id")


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
    events = check_events(frame, label).drop_nulls("value")
    has_types = not isinstance(source, str | Path) or Path(source).suffix.lower() == ".parquet"
    id_type = frame.collect_schema()[require_column(frame, "subject_id", label)]
    if has_types and id_type == pl.String:
        return events.cast({"subject_id": pl.String})  # the text "7" comes back as text
    return events


def read_conditions(source: TableSource | None, like: pl.LazyFrame | None = None) -> pl.LazyFrame:
    """`subject_id, time, code, description, value`, on the same clock as the events in `like`."""
    if source is None:
        return check_conditions(None, "", like)
    return check_conditions(read_table(source, "conditions"), label_of(source, "conditions"), like)


def read_subjects(source: TableSource | None, like: pl.LazyFrame | None = None) -> pl.LazyFrame:
    """`subject_id`, then any of `split`, `group` and static features (Float64 or text).

    Without a source, these are the subjects of the events in `like`.
    """
    if source is None:
        return check_subjects(None, "", like)
    return check_subjects(read_table(source, "subjects"), label_of(source, "subjects"), like)


def check_events(frame: pl.LazyFrame, label: str) -> pl.LazyFrame:
    """`read_events` for an open table, but with a null `value` where it would drop the row."""
    keys = _keys(frame, label)
    if find_column(frame, "variable", label) or find_column(frame, "value", label):
        variable = as_names(frame, require_column(frame, "variable", label), label)
        value = as_numbers(frame, require_column(frame, "value", label), label)
        events = frame.select(**keys, variable=variable, value=value)
    else:
        events = _unpivoted(frame, keys, label)
    # Parsing costs far more than the 30 or so bytes a row that it takes to keep the result.
    parsed = events.with_columns(_FINITE_VALUE, pl.col("variable").cast(pl.Categorical)).collect()
    _require_filled(parsed, parsed["value"].is_not_null(), "variable", label)
    _require_one_spelling(parsed["variable"].unique().drop_nulls().to_list(), label)
    return parsed.lazy().cast({"variable": pl.String})


def check_conditions(
    frame: pl.LazyFrame | None, label: str, like: pl.LazyFrame | None
) -> pl.LazyFrame:
    """`read_conditions` for an open table."""
    if frame is None:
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
    description, value = find_column(frame, "description"), find_column(frame, "value")
    conditions = frame.select(
        **_keys(frame, label),
        code=as_text(frame, require_column(frame, "code", label), label),
        description=as_text(frame, description, label) if description else pl.lit(None, pl.String),
        value=as_numbers(frame, value, label) if value else pl.lit(None, pl.Float64),
    )
    parsed = conditions.with_columns(_FINITE_VALUE).collect()
    if parsed.is_empty():
        return check_conditions(None, label, like)
    _require_filled(parsed, True, "code", label)
    if like is not None:
        require_same_clock(conditions, label, like, "the events")
    return parsed.lazy()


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


def _unpivoted(frame: pl.LazyFrame, keys: dict[str, pl.Expr], label: str) -> pl.LazyFrame:
    """A wide table's numeric columns as variables; ids, notes and the like are left out."""
    taken = [find_column(frame, key) for key in keys]
    others = [name for name in frame.collect_schema() if name not in taken]
    candidates = [name for name in others if not _NOT_A_VARIABLE.fullmatch(name.strip())]
    names = numeric_columns(frame, candidates)
    if len(names) < len(candidates) or not names:
        repeated = (
            frame.select(pl.struct(keys.values()).is_duplicated().mean() > 0.5).collect().item()
        )
        if repeated or len(names) < 2:
            raise ClefError(
                f"{label} has no columns 'variable' and 'value', and does not look like one column "
                f"for each variable. Its other columns are: {', '.join(others) or 'none'}.\n"
                "Rename them, or in `clef prepare table` use --variable and --value, or --keep."
            )
    if ignored := sorted(set(others) - set(names)):
        log.info("These columns of %s are not read as variables: %s", label, ", ".join(ignored))
    schema = frame.collect_schema()
    common = (
        pl.String
        if any(schema[n] in (pl.String, pl.Categorical, pl.Enum) for n in names)
        else pl.Float64
    )
    cells = (exactly(n).cast(pl.Float64) if schema[n] == pl.Boolean else exactly(n) for n in names)
    wide = frame.select(*(cell.cast(common) for cell in cells), **keys)
    long = wide.unpivot(index=list(keys)).with_columns(pl.col("variable").str.strip_chars())
    try:
        return long.with_columns(as_numbers(long, "value", label))
    except ClefError:
        for name in names:  # column by column is slow, but says which one is at fault
            as_numbers(frame, name, label)
        raise


def _require_filled(rows: pl.DataFrame, needed: pl.Series | bool, column: str, label: str) -> None:
    """Each of the `needed` rows must have a subject, a time and a value in `column`."""
    for name in ("subject_id", "time", column):
        cells = rows[name]
        absent = ~cells.is_finite().fill_null(False) if cells.dtype.is_float() else cells.is_null()
        if count := (absent & needed).sum():
            raise ClefError(
                f"In {label}, {name} is missing from {count:,} of the rows. Fill it in, or remove "
                "those rows."
            )


def _require_one_spelling(variables: list[str], label: str) -> None:
    seen: dict[str, str] = {}
    for name in sorted(variables):
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            raise ClefError(
                f"{label} has the variables {other!r} and {name!r}. Spell them alike if they are "
                "one, or rename one if they are two."
            )
