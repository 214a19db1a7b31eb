"""Reading a user's columns as numbers, times or ids.

Each `as_*` function checks a column and returns the expression that converts it. A column that
already has the right type is not scanned. `label` names the table in messages.
"""

import logging
from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.tables.counts import distinct
from clef.tables.spellings import MISSING, numbers_from_text, times_from_text
from clef.tables.streaming import batches_of

log = logging.getLogger(__name__)

Frame = pl.DataFrame | pl.LazyFrame

_BOUND = r"^[<>\u2264\u2265]=?\s*"
_NUMBER_LIKE = r"^[-+\u2212]?[\d.,\uff0e ]+([eE][-+]?[0-9]+)?$"


def exactly(name: str) -> pl.Expr:
    """The column of this name, which `pl.col` might take for a pattern."""
    return pl.col(f"^{pl.escape_regex(name)}$" if name.startswith(("^", "*")) else name)


def as_text(frame: Frame, column: str, label: str) -> pl.Expr:
    """Trimmed text, null where empty or marked as missing."""
    return _cells(frame, column, label, MISSING).str.normalize("NFC")


def as_names(frame: Frame, column: str, label: str) -> pl.Expr:
    """Trimmed text, null only where empty: as a variable, NA is sodium."""
    return _cells(frame, column, label, []).str.normalize("NFC")


def as_numbers(frame: Frame, column: str, label: str) -> pl.Expr:
    """Float64, null where missing."""
    dtype = frame.collect_schema()[column]
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return exactly(column).cast(pl.Float64).fill_nan(None)
    text = _cells(frame, column, label, MISSING)
    return numbers_from_text(frame.lazy(), text, f"Column {column!r} of {label}").alias(column)


def as_results(frame: Frame, column: str, label: str) -> pl.Expr:
    """Measurements. One beyond a test's range, such as `<0.1`, counts as that limit."""
    try:
        return as_numbers(frame, column, label)
    except ClefError:
        text = _cells(frame, column, label, MISSING)
        bounded = text.filter(text.str.contains(_BOUND))
        example, count = (
            frame.lazy().select(bounded.first(), bounded.len().alias("")).collect().row(0)
        )
        if not count:
            raise
    place = f"Column {column!r} of {label}"
    numbers = numbers_from_text(frame.lazy(), text.str.replace(_BOUND, ""), place)
    log.info("%s has %s results like %r, read as that number.", label, f"{count:,}", example)
    return numbers.alias(column)


def as_times(frame: Frame, column: str, label: str) -> pl.Expr:
    """Float64, or Datetime("us"): in UTC where the input names a zone. Null where missing."""
    dtype = frame.collect_schema()[column]
    cell = exactly(column)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return cell.dt.convert_time_zone("UTC").dt.cast_time_unit("us")
    if dtype in (pl.Datetime, pl.Date):
        return cell.cast(pl.Datetime("us"))
    if dtype == pl.Duration:
        return cell.dt.total_hours(fractional=True)
    if dtype.is_numeric():
        return as_numbers(frame, column, label)
    text = _cells(frame, column, label, MISSING)
    return times_from_text(frame.lazy(), text, f"Column {column!r} of {label}").alias(column)


def as_timestamps_from(frame: Frame, date_column: str, time_column: str, label: str) -> pl.Expr:
    """Datetime("us"), from a column of dates and one of times of day."""
    dates = as_times(frame, date_column, label)
    clock = _cells(frame, time_column, label, MISSING)
    text = pl.concat_str(dates.dt.to_string("%F"), clock, separator=" ", ignore_nulls=True)
    place = f"Column {time_column!r} of {label}"
    return times_from_text(frame.lazy(), text, place).alias(date_column)


def holds_only_dates(frame: Frame, column: str, label: str = "the table") -> bool:
    """Whether a time column, converted or not, has timestamps and all of them are at midnight."""
    times = frame.lazy().select(as_times(frame, column, label))
    if not times.collect_schema()[column].is_temporal():
        return False
    at_midnight = (pl.first() == pl.first().dt.truncate("1d")).all()
    return all(rows.select(at_midnight).collect().item() for rows in (times.head(1000), times))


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


def as_feature(frame: Frame, column: str, label: str) -> pl.Expr:
    """Float64 where the column holds numbers, and text otherwise."""
    if not numeric_columns(frame, [column]):
        return as_text(frame, column, label)
    try:
        numbers = as_numbers(frame, column, label)
    except ClefError as error:
        log.warning("%s Until then it is read as categories.", error)
        return as_text(frame, column, label)
    return pl.when(numbers.is_finite()).then(numbers).alias(column)


def numeric_columns(frame: Frame, columns: Sequence[str], bounds: bool = False) -> list[str]:
    """Those meant as numbers, even if a few of their cells, such as `high`, are not.

    With `bounds`, a cell such as `<0.1` counts as a number.
    """
    schema = frame.collect_schema()
    numeric = {c for c in columns if schema[c].is_numeric() or schema[c] in (pl.Boolean, pl.Null)}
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


def _cells(frame: Frame, column: str, label: str, missing: list[str]) -> pl.Expr:
    dtype = frame.collect_schema()[column]
    cell = exactly(column)
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration):
        raise ClefError(f"Column {column!r} of {label} holds {dtype}. Give it numbers or text.")
    if dtype.is_float():  # whole numbers that pandas or Excel turned into floats
        return cell.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = cell.cast(pl.String).str.strip_chars()
    return pl.when(~text.is_in(["", *missing])).then(text).alias(column)
