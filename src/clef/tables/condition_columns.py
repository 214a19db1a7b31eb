"""The optional columns of a conditions table: ends, code systems and statuses."""

import logging
import re

import polars as pl

from clef.errors import ClefError
from clef.tables import column_names
from clef.tables.clock import MICROSECONDS_PER_HOUR
from clef.tables.columns import Table
from clef.tables.conversions import as_numbers, as_text, as_times, exactly
from clef.tables.counts import distinct
from clef.tables.statuses import NOT_GIVEN
from clef.tables.units import is_rate

log = logging.getLogger(__name__)

_DID_NOT_HAPPEN = rf"{NOT_GIVEN}|refuted|ruled[ _-]out|^(n|no|false)$"
# `status` 0 may mean anything, but these columns answer a question.
_YES_OR_NO = re.compile(r"(?i)given|administered|taken|occur")
_HOURS_IN = {"min(s|utes?)?": 1 / 60, "h(rs?|ours?)?": 1, "days?": 24, "weeks?": 168}


def not_given(table: Table) -> pl.Expr:
    """True for the rows whose status says that the dose, or the diagnosis, did not happen."""
    withheld = pl.lit(False)
    named = ["status"] if "status" in table.written else column_names.STATUSES
    for column in table.find_all(named):
        status = as_text(table.rows, column, table.label)
        withheld |= status.str.contains(_DID_NOT_HAPPEN).fill_null(False)
        if column in table.written or _YES_OR_NO.search(column):
            withheld |= status.eq_missing("0")
    return withheld


def code_system(table: Table) -> pl.Expr | None:
    if (column := table.find(column_names.SYSTEMS)) is None:
        return None
    return as_text(table.rows, column, table.label).replace({"9": "ICD9", "10": "ICD10"})


def end_columns(table: Table) -> list[str]:
    """The columns that may say when a condition ends, the likeliest first."""
    if "end" in table.written:
        return ["end"]
    return table.find_all([*column_names.ends_of(table.written_as("time")), *column_names.ENDS])


def with_end(table: Table) -> Table:
    """With its end, if it has one, in the column `end`. A named duration is preferred."""
    found = end_columns(table)
    if "duration" in table.written and "end" not in table.written:
        return table.without(found)
    ended = table.with_timestamps("end", found)
    return table.renamed(end=found) if ended is table else ended


def end_time(table: Table, start: pl.Expr) -> pl.Expr | None:
    """From `end`, or else a duration. One that can't be read is left out, with a caution."""
    if (column := table.find(["end", *column_names.DURATIONS])) is None:
        return None
    clock = table.rows.select(start).collect_schema().dtypes()[0]
    try:
        if column == "end":
            return _end(table, clock)
        return start + _duration(table, column, clock)
    except ClefError as error:
        log.warning("%s Until then each condition is read as a single dose at its start.", error)
        return None


def with_interval_doses(conditions: pl.LazyFrame, table: Table) -> pl.LazyFrame:
    """Beside an end, a dose with no unit per time is the whole amount. A bare rate becomes that."""
    if "end" not in conditions.collect_schema() or not table.find("value"):
        return conditions
    name, length = table.written_as(table.column("value")), pl.col("end") - pl.col("time")
    if conditions.collect_schema()["time"].is_temporal():
        length = length.dt.total_hours(fractional=True)
    units = distinct(conditions.filter(length > 0).drop_nulls("value"), "unit").to_list()
    if "rate" in _words(name) and units == [None]:
        log.info(
            "%r in %s has no unit, so each dose is that rate times its length.", name, table.label
        )
        return conditions.with_columns(value=pl.when(length > 0).then(pl.col("value") * length))
    if "dos" in name.casefold() and not all(map(is_rate, units)):
        log.warning(
            "The conditions in %s have ends, so %r is read as the amount given from start to end. "
            "If it is a daily dose or a rate, give it a unit such as mg/day.",
            table.label,
            name,
        )
    return conditions


def _end(table: Table, clock: pl.DataType) -> pl.Expr | None:
    end = as_times(table.rows, "end", table.label)
    if not table.rows.select(end.is_not_null().any()).collect().item():
        return None
    if table.rows.select(end).collect_schema().dtypes()[0].is_temporal() != clock.is_temporal():
        raise ClefError(
            f"Column {table.written_as('end')!r} of {table.label} looks like the end of each "
            "condition, but is not written like its start. Write both one way."
        )
    return end.dt.replace_time_zone(clock.time_zone) if isinstance(clock, pl.Datetime) else end


def _duration(table: Table, column: str, clock: pl.DataType) -> pl.Expr:
    """As a length of time on this clock."""
    name = table.written_as(column)
    if table.rows.collect_schema()[column] == pl.Duration:
        length = exactly(column)
        return (
            length.dt.cast_time_unit("us")
            if clock.is_temporal()
            else as_times(table.rows, column, table.label)
        )
    length, hours = as_numbers(table.rows, column, table.label), _hours_in(name)
    if isinstance(clock, pl.Datetime):
        if not hours:
            raise ClefError(
                f"Column {name!r} of {table.label} has no unit. Rename it to duration_minutes, "
                "duration_hours or duration_days."
            )
        microseconds = (length * hours[0] * MICROSECONDS_PER_HOUR).round()
        return microseconds.cast(pl.Int64, strict=False).cast(pl.Duration("us"))
    if hours and hours != _hours_in(table.written_as("time")):
        raise ClefError(
            f"Column {name!r} of {table.label} may not be in the unit of its times. Give it that "
            "unit, and the name duration."
        )
    return length


def _hours_in(column: str) -> list[float]:
    """The unit of time that a column's name states, as in `duration_days`, if any."""
    words = _words(column)
    return [n for unit, n in _HOURS_IN.items() if any(re.fullmatch(unit, w) for w in words)]


def _words(column: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", column)]
