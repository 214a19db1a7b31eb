"""A user's own tables: a folder with the three of them, one events file, or frames."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from clef.data.code_tables import read_codes
from clef.data.columns import (
    alike,
    as_ids,
    as_names,
    as_numbers,
    as_text,
    as_times,
    exactly,
    find_column,
    require_column,
)
from clef.data.reading import TableSource, label_of, read_table
from clef.data.sheets import WORKBOOKS
from clef.data.spool import batches_of
from clef.data.tables import (
    Tables,
    check_conditions,
    check_subjects,
    no_conditions,
    parse_conditions,
    parse_events,
    require_filled,
    same_id_type,
)
from clef.errors import ClefError, nearest
from clef_recipes.funnel import Funnel, Sifted, sift, summary_of

log = logging.getLogger(__name__)

_ROLES = ("events", "conditions", "subjects", "counterfactuals", "plans")
_SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", *WORKBOOKS)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050


@dataclass(frozen=True)
class Columns:
    """The user's names for the standard columns, where they differ."""

    subject: str | None = None
    time: str | None = None
    variable: str | None = None
    value: str | None = None
    code: str | None = None
    description: str | None = None
    dose: str | None = None
    split: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class _Table:
    rows: pl.LazyFrame
    label: str

    @cached_property
    def names(self) -> list[str]:
        return self.rows.collect_schema().names()

    def has(self, column: str | None) -> bool:
        return bool(column and find_column(self.names, column, self.label))

    def renamed(self, **names: str | None) -> "_Table":
        """Under the standard names. A table that lacks a given name may use the standard one."""
        found = {}
        for standard, given in names.items():
            if given and (self.has(given) or not self.has(standard)):
                found[require_column(self.names, given, self.label, "Check the option.")] = standard
        shadowed = {find_column(self.names, standard) for standard in found.values()} - set(found)
        return replace(self, rows=_without(self.rows, shadowed - {None}).rename(found))

    def require(self, *columns: str) -> "_Table":
        for column in columns:
            role = column.removesuffix("_id")
            require_column(self.names, column, self.label, f"Name the {role} column with --{role}.")
        return self

    def column(self, name: str) -> str:
        return require_column(self.names, name, self.label)


def _without(rows: pl.LazyFrame, columns: set[Any]) -> pl.LazyFrame:
    return rows.drop(pl.selectors.by_name(columns)) if columns else rows


def recipe(
    raw: TableSource | Tables,
    conditions: TableSource | None = None,
    subjects: TableSource | None = None,
    columns: Columns | None = None,
    keep: Sequence[str] = (),
    numeric_time: bool = False,
) -> Tables:
    """Check the tables and give them their standard names. `keep` chooses the variables.

    `numeric_time` accepts times that look like a spreadsheet's dates as plain numbers.
    """
    names = columns or Columns()
    sources = _sources(raw)
    extras = dict(raw.extras) if isinstance(raw, Tables) else {}
    if "embeddings" in sources:
        extras["embeddings"] = read_codes(sources.pop("embeddings"))
    given = {"conditions": conditions, "subjects": subjects}
    sources |= {name: source for name, source in given.items() if source is not None}
    tables = {name: _Table(read_table(s, name), label_of(s, name)) for name, s in sources.items()}

    main = tables["events"].renamed(
        subject_id=names.subject, time=names.time, variable=names.variable, value=names.value
    )
    main.require("subject_id", "time")
    measured = _events(main, names, keep)
    events = measured.rows
    if isinstance(sources["events"], str | Path) and not numeric_time:
        _refuse_serial_dates(events, main.label)
    treated = _conditions(tables.get("conditions"), main, names, events)
    coded = treated.rows
    listed = _subjects(tables.get("subjects"), main, names, events)
    _require_overlap(events, coded, "conditions")
    _require_overlap(events, listed, "subjects")
    return Tables(
        events,
        coded,
        listed,
        _counterfactuals(tables["counterfactuals"]) if "counterfactuals" in tables else None,
        _plans(tables["plans"]) if "plans" in tables else None,
        summary_of(measured, treated),
        extras=extras,
    )


def table_files(folder: Path) -> dict[str, Path]:
    """The files that are named after a table, such as events.csv, by that name."""
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        role, dot, suffix = file.name.lower().partition(".")
        named = role in (*_ROLES, "embeddings") and dot + suffix in _SUFFIXES
        if named and files.setdefault(role, file) != file:
            raise ClefError(f"{folder} has both {files[role].name} and {file.name}. Keep one.")
    return files


def _sources(raw: TableSource | Tables) -> dict[str, TableSource]:
    if isinstance(raw, Tables):
        return {role: getattr(raw, role) for role in _ROLES if getattr(raw, role) is not None}
    if not (isinstance(raw, str | Path) and Path(raw).is_dir()):
        return {"events": raw}
    sources: dict[str, TableSource] = {**table_files(Path(raw))}
    if "events" not in sources:
        raise ClefError(
            f"{raw} has no events.csv or events.parquet. Add one, or name the events file itself."
        )
    return sources


def _events(main: _Table, names: Columns, keep: Sequence[str]) -> Sifted:
    if main.has("variable") or main.has("value"):
        rows = main.require("variable", "value").rows
    elif keep:
        keys = [exactly(main.column(name)) for name in ("subject_id", "time")]
        values = [as_numbers(main.rows, main.column(name), main.label) for name in set(keep)]
        rows = main.rows.select(*keys, *values)
        keep = ()
    else:
        roles = (names.code, names.description, names.dose, names.split, names.group)
        taken = {main.column(name) for name in roles if name and main.has(name)}
        rows = _without(main.rows, taken)
    parsed = parse_events(rows, main.label)
    if keep:
        present = parsed.select("variable").unique().collect()["variable"].drop_nulls()
        for name in keep:
            if name not in present:
                raise ClefError(
                    f"{main.label} has no variable {name!r}. Near it: {nearest(name, present)}."
                )
    _require_one_unit(main, keep)

    def steps(batch: Funnel) -> Funnel:
        valued = batch.keep(pl.col("value").is_not_null(), "value empty or not finite")
        if keep:
            valued = valued.keep(pl.col("variable").is_in(list(keep)), "not a chosen variable")
        return valued.add(variable=pl.col("variable").cast(pl.Categorical))

    events = sift("events", batches_of(parsed), steps)
    require_filled(events.rows, "variable", main.label)
    return events


def _refuse_serial_dates(events: pl.LazyFrame, label: str) -> None:
    """A spreadsheet saves a date that has lost its format as a count of days."""
    time = pl.col("time")
    first, last = events.select(first=time.min(), last=time.max()).collect().row(0)
    if isinstance(first, float) and _SPREADSHEET_DAYS[0] <= first <= last < _SPREADSHEET_DAYS[1]:
        raise ClefError(
            f"The times in {label} look like a spreadsheet's dates: {first:g} would be "
            f"{_SPREADSHEET_EPOCH + timedelta(first):%Y-%m-%d}. Format the column as dates and "
            "save it again, or add --numeric-time if they are plain numbers."
        )


def _require_one_unit(main: _Table, keep: Sequence[str]) -> None:
    column = next((main.column(c) for c in ("unit", "units", "valueuom") if main.has(c)), None)
    if column is None or not main.has("variable"):
        return
    units = main.rows.select(
        variable=as_names(main.rows, main.column("variable"), main.label),
        unit=as_text(main.rows, column, main.label).str.to_lowercase(),
    )
    spellings = units.drop_nulls().unique().group_by("variable").agg(pl.col("unit").sort())
    for variable, found in spellings.sort("variable").collect().rows():
        if len(found) > 1 and (not keep or variable in keep):
            raise ClefError(
                f"{main.label} has {variable!r} in {found[0]} and in {found[1]}. Convert it to one "
                f"unit, or remove the column {column!r} if the values are comparable."
            )


def _conditions(table: _Table | None, main: _Table, names: Columns, events: pl.LazyFrame) -> Sifted:
    if table is not None:
        table = table.renamed(
            subject_id=names.subject,
            time=names.time,
            code=names.code,
            description=names.description,
            value=names.dose or ("dose" if table.has("dose") and not table.has("value") else None),
        ).require("subject_id", "time", "code")
    elif names.code is not None:
        table = _inline_conditions(main, names)
    else:
        return Sifted("conditions", no_conditions(events), {"read": 0})
    parsed = parse_conditions(table.rows, table.label)
    text = pl.col("code", "description").cast(pl.Categorical)
    given = sift(
        "conditions", batches_of(parsed), lambda batch: batch.then(batch.rows.with_columns(text))
    )
    _point_out_near_codes(given.rows, table.label)
    return replace(given, rows=check_conditions(given.rows, table.label, events))


def _point_out_near_codes(conditions: pl.LazyFrame, label: str) -> None:
    """They stay apart, because in some systems, such as Read codes, case and dots have meaning."""
    codes = conditions.select(pl.col("code").unique()).collect()["code"].drop_nulls()
    if pair := alike(codes.cast(pl.String)):
        log.warning(
            "%s has %r and %r, which count as two codes. If they are one, spell them alike.",
            label,
            *pair,
        )


def _inline_conditions(main: _Table, names: Columns) -> _Table:
    """The events file names a condition on the rows where it applies, often once a variable."""
    wanted = {"code": names.code, "description": names.description, "value": names.dose}
    inline = main.rows.select(
        exactly(main.column("subject_id")),
        exactly(main.column("time")),
        **{role: exactly(main.column(name)) for role, name in wanted.items() if name},
    )
    named = inline.filter(as_text(inline, "code", main.label).is_not_null())
    return replace(main, rows=named.unique().collect().lazy())


def _subjects(
    table: _Table | None, main: _Table, names: Columns, events: pl.LazyFrame
) -> pl.LazyFrame:
    """The subjects table, with any `split` or `group` that only the events file has."""
    roles = {"split": names.split, "group": names.group}
    listed = check_subjects(None, "", events)
    if table is not None:
        own = {role: name for role, name in roles.items() if table.has(name)}
        table = table.renamed(subject_id=names.subject, **own).require("subject_id")
        listed = check_subjects(table.rows, table.label, events)
        roles = {role: name for role, name in roles.items() if role not in own}
    inline = {
        role: exactly(main.column(name or role))
        for role, name in roles.items()
        if name or (main.has(role) and role not in listed.collect_schema())
    }
    if not inline:
        return listed
    rows = main.rows.select(exactly(main.column("subject_id")), **inline).unique()
    listed, found = same_id_type(listed, check_subjects(rows, main.label, events))
    return listed.drop(inline, strict=False).join(found, "subject_id", "full", coalesce=True)


def _require_overlap(events: pl.LazyFrame, other: pl.LazyFrame, name: str) -> None:
    measured, named = same_id_type(events.select("subject_id"), other.select("subject_id"))
    ours, theirs = (f.unique().collect()["subject_id"] for f in (measured, named))
    if len(ours) and len(theirs) and not theirs.is_in(ours.implode()).any():
        raise ClefError(
            f"No subject in the {name} table has events: its ids look like {theirs.min()!r}, and "
            f"theirs like {ours.min()!r}. Write the ids the same way in both."
        )


def _counterfactuals(table: _Table) -> pl.LazyFrame:
    readers = {"subject_id": as_ids, "start": as_times, "plan": as_text, "time": as_times}
    readers |= {"variable": as_names, "value": as_numbers}
    readers |= {"task": as_text} if table.has("task") else {}
    return table.rows.select(
        read(table.rows, table.column(c), table.label).alias(c) for c, read in readers.items()
    )


def _plans(table: _Table) -> pl.LazyFrame:
    readers = {"plan": as_text, "delay": as_numbers, "code": as_text, "value": as_numbers}
    return table.rows.select(
        read(table.rows, table.column(c), table.label).alias(c) for c, read in readers.items()
    )
