"""Mistakes in a user's own tables that would otherwise give a wrong dataset in silence."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta

import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.columns import Columns, Names, Table, require_named_columns, shown
from clef.tables.conversions import as_names
from clef.tables.counts import distinct
from clef.tables.standard import is_long

_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050
_DIGIT_DATES = (10_100, 31_122_099)
_DIGIT_FORMATS = {"%d%m%Y": 8, "%m%d%Y": 8, "%y%m%d": 6, "%d%m%y": 6, "%m%d%y": 6}  # and widths


def require_columns(
    written: Mapping[str, Table], opened: Mapping[str, Table], columns: Columns
) -> None:
    """Name the standard columns that each table lacks, all at once."""
    given = opened.get("conditions")
    has_dose_columns = given is not None and given.find(columns.dose)
    needed = {
        "events": ["subject_id", "time", *["variable", "value"] * is_long(opened["events"])],
        "conditions": ["subject_id", "time", *["code"] * (not has_dose_columns)],
        "subjects": ["subject_id"],
    }
    faults: list[str] = []
    options: dict[str, None] = {}
    for role, table in written.items():
        if missing := [name for name in needed.get(role, ()) if not opened[role].find(name)]:
            lacked = " or ".join(map(repr, missing))
            faults.append(
                f"{table.label} has no column {lacked}. Its columns are: {shown(table.names)}."
            )
            options |= dict.fromkeys(f"--{column.removesuffix('_id')}" for column in missing)
    if faults:
        several = " Repeat --subject or --time where the tables differ." * (len(written) > 1)
        raise ClefError(
            "\n".join([*faults, f"Name your columns with {', '.join(options)}.{several}"])
        )


def require_options_used(columns: Columns, written: Mapping[str, Table]) -> None:
    """Each named column must be in some table, and be read there."""
    require_named_columns(asdict(replace(columns, keep=())), list(written.values()))
    timed = [table for role, table in written.items() if role != "subjects"]
    for option in ("time", "end"):
        _require_one_time(getattr(columns, option), option, timed)
    for table in timed:
        doses = table.find_all(columns.dose)
        coded = table.find(columns.code) or (
            table is written.get("conditions") and table.find("code")
        )
        if coded and len(doses) > 1:
            raise ClefError(
                f"{table.label} has codes, and two columns of --dose: {doses[0]!r} and "
                f"{doses[1]!r}. Name one of them."
            )


def _require_one_time(names: Names, option: str, tables: Sequence[Table]) -> None:
    """A second column in one table must be its time of day, or else another table's time."""
    unjoined = [
        table
        for table in tables
        if len(table.find_all(names)) > 1 + bool(table.date_and_clock(names))
    ]
    for table in unjoined:
        first, *others = table.find_all(names)
        for name in others:
            if not any(
                other.find(names) == other.find(name) for other in tables if other.find(name)
            ):
                raise ClefError(
                    f"{table.label} has two columns of --{option}, {first!r} and {name!r}, which "
                    "are not a date and a time of day. Name one, or combine them in the file."
                )


def require_variables(events: Table, wanted: Sequence[str]) -> None:
    if not wanted:
        return
    written = distinct(events.rows, events.column("variable")).to_frame()
    present = written.select(as_names(written, written.columns[0], events.label)).to_series()
    for name in wanted:
        if name not in present:
            near = nearest(name, present.drop_nulls())
            raise ClefError(f"{events.label} has no variable {name!r}. Near it: {near}.")


def require_overlap(events: pl.LazyFrame, **others: pl.LazyFrame) -> None:
    ours = distinct(events, "subject_id")
    for name, other in others.items():
        theirs = distinct(other, "subject_id")
        shared = theirs.cast(pl.String).is_in(ours.cast(pl.String).implode())
        if len(ours) and len(theirs) and not shared.any():
            raise ClefError(
                f"No subject in the {name} table has events: its ids look like {theirs.min()!r}, "
                f"and theirs like {ours.min()!r}. Write the ids the same way in both."
            )


def refuse_serial_dates(events: pl.LazyFrame, label: str) -> None:
    """Dates that have lost their format: a spreadsheet's count of days, or digits as in 310124."""
    time = pl.col("time")
    first, last = events.select(first=time.min(), last=time.max()).collect().row(0)
    if isinstance(first, float) and _SPREADSHEET_DAYS[0] <= first <= last < _SPREADSHEET_DAYS[1]:
        raise ClefError(
            f"The times in {label} look like a spreadsheet's dates: {first:g} would be "
            f"{_SPREADSHEET_EPOCH + timedelta(first):%Y-%m-%d}. Format the column as dates and "
            "save it again, or add --numeric-time if they are plain numbers."
        )
    if isinstance(first, float) and _DIGIT_DATES[0] <= first <= last <= _DIGIT_DATES[1]:
        digits = distinct(events, "time").cast(pl.String).str.strip_suffix(".0")
        for format, width in _DIGIT_FORMATS.items():
            dates = digits.str.zfill(width).str.to_date(format, strict=False)
            if dates.dt.year().is_between(1900, 2099).fill_null(False).all():
                raise ClefError(
                    f"The times in {label} look like dates written as digits, such as "
                    f"{digits[0]}. Write them like 2024-01-31, or add --numeric-time if they are "
                    "plain numbers."
                )
