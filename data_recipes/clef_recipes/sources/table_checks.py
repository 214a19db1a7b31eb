"""Mistakes in a user's own tables that would otherwise give a wrong dataset in silence."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timedelta

import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.columns import DOSE_UNIT_COLUMNS, UNIT_COLUMNS, Columns, Table, listed, shown
from clef.tables.conversions import as_names, as_text
from clef.tables.counts import count_by, distinct
from clef.tables.standard import same_id_type

_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050


def refuse_missing(lacks: Sequence[tuple[Table, Sequence[str]]]) -> None:
    """Name the standard columns that each table lacks, all at once."""
    faults: list[str] = []
    options: dict[str, None] = {}
    for table, missing in lacks:
        if missing:
            lacked = " or ".join(map(repr, missing))
            faults.append(
                f"{table.label} has no column {lacked}. Its columns are: {shown(table.names)}."
            )
            options |= dict.fromkeys(f"--{column.removesuffix('_id')}" for column in missing)
    if faults:
        several = " Repeat --subject or --time where the tables differ." * (len(lacks) > 1)
        raise ClefError(
            "\n".join([*faults, f"Name your columns with {', '.join(options)}.{several}"])
        )


def require_options_used(columns: Columns, tables: Sequence[Table]) -> None:
    for option, names in asdict(columns).items():
        for name in listed(names):
            if not any(table.find(name) for table in tables):
                near = nearest(name, [column for table in tables for column in table.names])
                flag = "keep" if option == "wide" else option
                raise ClefError(f"No table has the column {name!r} of --{flag}. Near it: {near}.")


def require_variables(events: pl.LazyFrame, wanted: Sequence[str], label: str) -> None:
    if not wanted:
        return
    present = distinct(events, "variable").drop_nulls()
    for name in wanted:
        if name not in present:
            raise ClefError(f"{label} has no variable {name!r}. Near it: {nearest(name, present)}.")


def require_one_unit(table: Table, item: str, only: Sequence[str] = ()) -> None:
    """Each variable, or each code that has doses, must keep to one unit."""
    names = DOSE_UNIT_COLUMNS if item == "code" else UNIT_COLUMNS
    column, name, value = map(table.find, (names, item, "value"))
    if not (column and name and value):
        return
    rows, label = table.rows, table.label
    units = rows.filter(as_text(rows, value, label).is_not_null()).select(
        item=as_names(rows, name, label), unit=as_text(rows, column, label).str.to_lowercase()
    )
    spellings = count_by(units.drop_nulls(), ["item", "unit"])
    for each, found in spellings.group_by("item").agg(pl.col("unit").sort()).sort("item").rows():
        if len(found) > 1 and (not only or each in only):
            raise ClefError(
                f"{label} has {each!r} in {found[0]} and in {found[1]}. Convert it to one "
                f"unit, or remove the column {column!r} if the values are comparable."
            )


def require_overlap(events: pl.LazyFrame, other: pl.LazyFrame, name: str) -> None:
    ours, theirs = (distinct(rows, "subject_id") for rows in same_id_type(events, other))
    if len(ours) and len(theirs) and not theirs.is_in(ours.implode()).any():
        raise ClefError(
            f"No subject in the {name} table has events: its ids look like {theirs.min()!r}, and "
            f"theirs like {ours.min()!r}. Write the ids the same way in both."
        )


def refuse_serial_dates(events: pl.LazyFrame, label: str) -> None:
    """A spreadsheet saves a date that has lost its format as a count of days."""
    time = pl.col("time")
    first, last = events.select(first=time.min(), last=time.max()).collect().row(0)
    if isinstance(first, float) and _SPREADSHEET_DAYS[0] <= first <= last < _SPREADSHEET_DAYS[1]:
        raise ClefError(
            f"The times in {label} look like a spreadsheet's dates: {first:g} would be "
            f"{_SPREADSHEET_EPOCH + timedelta(first):%Y-%m-%d}. Format the column as dates and "
            "save it again, or add --numeric-time if they are plain numbers."
        )
