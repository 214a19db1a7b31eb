"""Reading a user's columns as numbers, times or ids.

Each `as_*` function checks a column and returns the expression that converts it. A column that
already has the right type is not scanned. `label` names the table in messages.
A few cells that can't be read become null, with a caution, and many are refused: see `unusable`.
"""

import json
import logging
import re
from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.tables.counts import distinct
from clef.tables.spellings import MISSING, numbers_from_text, plain_numbers
from clef.tables.streaming import batches_of
from clef.tables.time_spellings import (
    SAMPLE_ROWS,
    has_digit_dates,
    iso_timestamps,
    times_from_text,
    times_of_day,
)

log = logging.getLogger(__name__)

Frame = pl.DataFrame | pl.LazyFrame

_BOUND = r"^[<>\u2264\u2265]=?\s*"
_NUMBER_LIKE = r"^[-+\u2212]?[\d.,\uff0e\s'\u2019]+([eE][-+]?[0-9]+)?$"
_IDENTIFIER = re.compile(
    r"(?i:(.*[\s_.-])?(id|code|cd|key|mrn|npi|fips|drg|icd_?(9|10)?|zip_?[359]?|source_value))"
    r"|(?i:(zip|post|postal|area)code)"
    r"|(?i:(u?subj|subject|patient|pat|study|site|cent(er|re)|hospital|ward|\w*stay|item|inv)id)"
    r"|.*[a-z](Id|ID|Code)"
)
_MOST_GRADES = 12  # of a scale such as 1, 2, 3a, 3b, whose words are not slips
# pandas counts periods from the one that holds 1 January 1970, and weeks from the one before.
_PERIODS = {
    **dict.fromkeys(["Y-DEC", "A-DEC"], "y"),
    **{"Q-DEC": "q", "M": "mo", "W-SUN": "w", "D": "d"},
    **{"h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"},
}


def exactly(name: str) -> pl.Expr:
    """The column of this name, which `pl.col` might take for a pattern."""
    return pl.col(f"^{pl.escape_regex(name)}$" if name.startswith(("^", "*")) else name)


def as_text(frame: Frame, column: str, label: str) -> pl.Expr:
    """Trimmed text, null where empty or marked as missing."""
    return _cells(frame, column, label, MISSING).str.normalize("NFC")


def as_names(frame: Frame, column: str, label: str) -> pl.Expr:
    """Trimmed text, null only where empty: as a variable, NA is sodium."""
    return _cells(frame, column, label, []).str.normalize("NFC")


def as_numbers(frame: Frame, column: str, label: str, allow_few: bool = True) -> pl.Expr:
    """Float64, null where missing. Without `allow_few`, even one word is refused."""
    if _holds_numbers(frame.collect_schema()[column]):
        return exactly(column).cast(pl.Float64).fill_nan(None)
    if (bare := _bare_numbers(frame, column)) is not None:
        return bare
    text = _cells(frame, column, label, MISSING)
    return numbers_from_text(frame.lazy(), text, _place(column, label), allow_few).alias(column)


def as_results(frame: Frame, column: str, label: str) -> pl.Expr:
    """Measurements. One beyond a test's range, such as `<0.1`, counts as that limit."""
    if _holds_numbers(frame.collect_schema()[column]):
        return as_numbers(frame, column, label)
    if (bare := _bare_numbers(frame, column)) is not None:
        return bare
    rows, text = frame.lazy(), _cells(frame, column, label, MISSING)
    if (plain := plain_numbers(rows, text)) is not None:
        return plain.alias(column)
    bounded = text.filter(text.str.contains(_BOUND))
    example, count = rows.select(bounded.first(), bounded.len().alias("")).collect().row(0)
    limits = text.str.replace(_BOUND, "") if count else text
    numbers = numbers_from_text(rows, limits, _place(column, label))
    if count:
        log.info("%s has %s results like %r, read as that number.", label, f"{count:,}", example)
    return numbers.alias(column)


def as_times(frame: Frame, column: str, label: str) -> pl.Expr:
    """Float64, or Datetime("us"): in UTC where the input names a zone. Null where missing.

    Durations and elapsed times such as 26:30 become hours. A partial date is null.
    """
    dtype = frame.collect_schema()[column]
    cell = exactly(column)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return cell.dt.convert_time_zone("UTC").dt.cast_time_unit("us")
    if dtype in (pl.Datetime, pl.Date):
        return cell.cast(pl.Datetime("us"))
    if dtype == pl.Duration:
        return cell.dt.total_hours(fractional=True)
    if isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.period":
        return _period_starts(cell, dtype, _place(column, label)).alias(column)
    if dtype.is_numeric() and not _may_be_digit_dates(frame, cell):
        return as_numbers(frame, column, label)
    if dtype == pl.String and (bare := iso_timestamps(frame.lazy(), cell)) is not None:
        return bare.alias(column)
    text = _cells(frame, column, label, MISSING)
    if dtype.is_numeric() and not has_digit_dates(frame.lazy(), text):
        return as_numbers(frame, column, label)
    return times_from_text(frame.lazy(), text, _place(column, label)).alias(column)


def _bare_numbers(frame: Frame, column: str) -> pl.Expr | None:
    """The numbers, if no cell needs trimming or marks a gap. That halves the time to read them."""
    if frame.collect_schema()[column] != pl.String:
        return None
    rows, cell = frame.lazy(), exactly(column)
    if plain_numbers(rows.head(SAMPLE_ROWS), cell) is None:
        return None
    numbers = plain_numbers(rows, cell)
    return None if numbers is None else numbers.fill_nan(None)


def _may_be_digit_dates(frame: Frame, numbers: pl.Expr) -> bool:
    """Far quicker than writing numbers out to look at their digits."""
    largest = frame.lazy().head(SAMPLE_ROWS).select(numbers.max()).collect(engine="in-memory")
    return largest.item() is None or largest.item() >= 10_000_000


def _period_starts(cell: pl.Expr, dtype: pl.Extension, place: str) -> pl.Expr:
    frequency = json.loads(dtype.ext_metadata() or "{}").get("freq", "")
    if (unit := _PERIODS.get(frequency.lstrip("0123456789"))) is None:
        raise ClefError(f"{place} holds periods of {frequency}. Convert it with to_timestamp().")
    origin = pl.datetime(1969, 12, 22) if unit == "w" else pl.datetime(1970, 1, 1)
    return origin.dt.offset_by(cell.ext.storage().cast(pl.String) + unit)


def as_timestamps_from(frame: Frame, date_column: str, time_column: str, label: str) -> pl.Expr:
    """Timestamps, from a column of dates and one of times of day. With no time, it is midnight."""
    rows, dates = frame.lazy(), as_times(frame, date_column, label)
    if not rows.select(dates).collect_schema()[date_column].is_temporal():
        raise ClefError(
            f"{_place(date_column, label)} holds numbers, so the times of day in {time_column!r} "
            "can't be added to it. Give it dates like 2024-01-31, or use one column of times."
        )
    dtype, clock = frame.collect_schema()[time_column], exactly(time_column)
    if dtype == pl.Datetime:  # as Stata and databases hold a time of day, on some arbitrary date
        clock = clock - clock.dt.truncate("1d")
    elif dtype != pl.Duration:
        text = _cells(frame, time_column, label, MISSING).str.replace(r"^\d{4}-\d\d-\d\d[ T]", "")
        clock = times_of_day(rows, text, _place(time_column, label))
        dates = pl.when(text.is_null() | clock.is_not_null()).then(dates)
    return pl.coalesce(dates.dt.truncate("1d") + clock.cast(pl.Duration("us")), dates)


def holds_only_dates(frame: Frame, column: str, label: str = "the table") -> bool:
    """Whether a time column, converted or not, has timestamps and all of them are at midnight."""
    times = frame.lazy().select(as_times(frame, column, label))
    if not times.collect_schema()[column].is_temporal():
        return False
    at_midnight = (pl.first() == pl.first().dt.truncate("1d")).all()
    start_then_all = (times.head(SAMPLE_ROWS), times)
    return all(rows.select(at_midnight).collect().item() for rows in start_then_all)


def as_ids(frame: Frame, column: str, label: str) -> pl.Expr:
    """Int64 where that keeps every id as written, and text otherwise. Null where missing."""
    dtype = frame.collect_schema()[column]
    if dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128):
        return exactly(column).cast(pl.Int64)
    text = _cells(frame, column, label, MISSING)
    whole = text.str.strip_suffix(".0")  # as pandas saves an id column that has a gap
    integers = whole.cast(pl.Int64, strict=False)
    exact = whole.eq_missing(integers.cast(pl.String)).all()
    written = distinct(frame.lazy(), column).to_frame()
    if written.select(exact).item():
        return integers
    return unless_unchanged(written, as_text(frame, column, label))


def unless_unchanged(written: pl.DataFrame, tidy: pl.Expr) -> pl.Expr:
    """`tidy`, or the bare column where it changes none of the distinct values `written`."""
    bare = exactly(written.columns[0]).cast(pl.String)
    return bare if written.select(bare.eq_missing(tidy).all()).item() else tidy


def is_identifier(column: str) -> bool:
    """Whether a column's name, such as `race_concept_id` or `ZIP`, says that it is no quantity."""
    return _IDENTIFIER.fullmatch(column.strip()) is not None


def as_feature(frame: Frame, column: str, label: str) -> pl.Expr:
    """Float64 where the column holds quantities, and text otherwise."""
    if frame.collect_schema()[column] == pl.Duration:
        return as_times(frame, column, label)
    if is_identifier(column):
        return as_text(frame, column, label).str.replace(r"^(\d+)\.0$", "$1")
    if not numeric_columns(frame, [column]):
        return as_text(frame, column, label)
    is_text = not _holds_numbers(frame.collect_schema()[column])
    may_be_grades = is_text and len(distinct(frame.lazy(), column)) <= _MOST_GRADES
    try:
        read = partial(as_numbers, allow_few=False) if may_be_grades else as_results
        numbers = read(frame, column, label)
    except ClefError as error:
        log.warning("%s Until then it is read as categories.", error)
        return as_text(frame, column, label)
    return pl.when(numbers.is_finite()).then(numbers).alias(column)


def numeric_columns(frame: Frame, columns: Sequence[str], bounds: bool = False) -> list[str]:
    """Those meant as numbers, even if a few of their cells, such as `high`, are not.

    With `bounds`, a cell such as `<0.1` counts as a number.
    """
    schema = frame.collect_schema()
    numeric = {c for c in columns if _holds_numbers(schema[c])}
    if text := [c for c in columns if schema[c] in (pl.String, pl.Categorical, pl.Enum)]:
        numeric |= set(text) - _mostly_words(
            frame.lazy().select(pl.selectors.by_name(text)), bounds
        )
    return [column for column in columns if column in numeric]


def _mostly_words(text: pl.LazyFrame, bounds: bool) -> set[str]:
    """The columns in which half or more of the filled cells look like no number."""
    names = text.collect_schema().names()
    cell = pl.col("cell").str.strip_chars()
    pattern = f"{_NUMBER_LIKE}|{_BOUND}[\\d.,]+$" if bounds else _NUMBER_LIKE
    filled, numbers = np.zeros((2, len(names)))
    for batch in batches_of(text, len(names)):
        # As one long column, because each of 20,000 columns would have a cost of its own.
        cells = pl.concat([column.cast(pl.String) for column in batch]).to_frame("cell")
        flags = cells.select(filled=~cell.is_in(["", *MISSING]), number=cell.str.contains(pattern))
        is_filled, is_number = (
            flags.fill_null(False).to_numpy().T.reshape(2, len(names), len(batch))
        )
        filled += is_filled.sum(axis=1)
        numbers += (is_filled & is_number).sum(axis=1)
    return set(compress(names, (filled > 0) & (2 * numbers <= filled)))


def _holds_numbers(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def _place(column: str, label: str) -> str:
    return f"Column {column!r} of {label}"


def _cells(frame: Frame, column: str, label: str, missing: list[str]) -> pl.Expr:
    dtype = frame.collect_schema()[column]
    cell = exactly(column)
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration):
        raise ClefError(f"{_place(column, label)} holds {dtype}. Give it numbers or text.")
    if dtype.is_float():  # whole numbers that pandas or Excel turned into floats
        return cell.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = cell.cast(pl.String).str.strip_chars()
    return pl.when(~text.is_in(["", *missing])).then(text).alias(column)
