"""Conditions that have a date but no time of day, beside measurements that have both."""

import logging
from datetime import timedelta

import polars as pl

from clef.tables.columns import Columns, Table
from clef.tables.conversions import exactly, holds_only_dates

log = logging.getLogger(__name__)

DATED = "dated"
_REST_OF_DAY = timedelta(days=1, seconds=-1)


def written_as_date(table: Table, columns: Columns) -> pl.Expr:
    """Where midnight would stand for an unknown time of day."""
    time = table.column("time")
    if columns.dated_conditions or table.rows.collect_schema()[time] == pl.Datetime:
        return pl.lit(columns.dated_conditions)
    if table.rows.collect_schema()[time] != pl.String:
        return pl.lit(True)
    return ~exactly(time).str.contains(":", literal=True)


def in_one_zone(rows: pl.LazyFrame, other: pl.LazyFrame) -> pl.LazyFrame:
    """Bare dates have no time zone, so they take that of the other table."""
    schema, zone = rows.collect_schema(), getattr(other.collect_schema()["time"], "time_zone", None)
    if zone and schema["time"] == pl.Datetime("us") and holds_only_dates(rows, "time"):
        return rows.with_columns(pl.selectors.datetime().dt.replace_time_zone(zone))
    return rows


def at_end_of_day(conditions: pl.LazyFrame, events: pl.LazyFrame, label: str) -> pl.LazyFrame:
    """Move the DATED conditions to the last second of their day, if the events have times.

    At midnight they would come before the measurements that prompted them, and seem to cause them.
    """
    schema = conditions.collect_schema()
    if not schema["time"].is_temporal():
        return conditions.drop(DATED)
    dated = pl.col(DATED) & _is_midnight("time")
    count = conditions.select(dated.sum()).collect().item()
    if not count or holds_only_dates(events, "time"):
        return conditions.drop(DATED)
    log.warning(
        "%s conditions in %s have a date but no time of day. Each is placed at the end of its day, "
        "after the measurements that may have prompted it, so effects within that day are missed.",
        f"{count:,}",
        label,
    )
    moved = (
        pl.when(dated & _is_midnight(name)).then(pl.col(name) + _REST_OF_DAY).otherwise(name)
        for name in ("time", "end")
        if name in schema
    )
    return conditions.with_columns(moved).drop(DATED)


def _is_midnight(column: str) -> pl.Expr:
    return pl.col(column) == pl.col(column).dt.truncate("1d")
