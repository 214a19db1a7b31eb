"""A user's own tables: a folder with the three of them, one events file, or frames."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from clef.data.code_tables import read_codes
from clef.data.columns import as_ids, as_names, as_numbers, as_text, as_times, exactly
from clef.data.reading import TableSource, find_column, label_of, read_table, require_column
from clef.data.tables import Tables, check_conditions, check_events, check_subjects, same_id_type
from clef.errors import ClefError, nearest
from clef_recipes.funnel import Funnel, funnel, summary_of

log = logging.getLogger(__name__)

_SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".xlsx", ".xls", ".csv.gz", ".tsv.gz", ".txt.gz")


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

    def has(self, column: str | None) -> bool:
        return bool(column and find_column(self.rows, column, self.label))

    def renamed(self, **names: str | None) -> "_Table":
        """Under the standard names. A table that lacks a given name may use the standard one."""
        found = {}
        for standard, given in names.items():
            if given and (self.has(given) or not self.has(standard)):
                found[require_column(self.rows, given, self.label, "Check the option.")] = standard
        shadowed = {find_column(self.rows, standard) for standard in found.values()} - set(found)
        kept = [name for name in self.rows.collect_schema() if name not in shadowed]
        return replace(self, rows=self.rows.select(exactly(n).alias(found.get(n, n)) for n in kept))

    def require(self, *columns: str) -> "_Table":
        for column in columns:
            role = column.removesuffix("_id")
            require_column(self.rows, column, self.label, f"Name the {role} column with --{role}.")
        return self

    def column(self, name: str) -> str:
        return require_column(self.rows, name, self.label)


def recipe(
    raw: TableSource | Tables,
    conditions: TableSource | None = None,
    subjects: TableSource | None = None,
    columns: Columns | None = None,
    keep: Sequence[str] = (),
) -> Tables:
    """Check the tables and give them their standard names. `keep` chooses the variables."""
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
    coded = _conditions(tables.get("conditions"), main, names, events)
    listed = _subjects(tables.get("subjects"), main, names, events)
    _require_overlap(events, coded, "conditions")
    _require_overlap(events, listed, "subjects")
    return Tables(
        events,
        coded,
        listed,
        _counterfactuals(tables["counterfactuals"]) if "counterfactuals" in tables else None,
        _plans(tables["plans"]) if "plans" in tables else None,
        summary_of(measured, funnel("conditions", coded)),
        extras=extras,
    )


def _sources(raw: TableSource | Tables) -> dict[str, TableSource]:
    roles = ("events", "conditions", "subjects", "counterfactuals", "plans")
    if isinstance(raw, Tables):
        return {role: getattr(raw, role) for role in roles if getattr(raw, role) is not None}
    if not (isinstance(raw, str | Path) and Path(raw).is_dir()):
        return {"events": raw}
    sources: dict[str, TableSource] = {}
    for role in (*roles, "embeddings"):
        names = [role + suffix for suffix in _SUFFIXES]
        files = sorted(path for path in Path(raw).iterdir() if path.name.lower() in names)
        if len(files) > 1:
            raise ClefError(f"{raw} has both {files[0].name} and {files[1].name}. Keep one.")
        if files:
            sources[role] = files[0]
    if "events" not in sources:
        raise ClefError(
            f"{raw} has no events.csv or events.parquet. Add one, or name the events file itself."
        )
    return sources


def _events(main: _Table, names: Columns, keep: Sequence[str]) -> Funnel:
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
        rows = main.rows.select(exactly(c) for c in main.rows.collect_schema() if c not in taken)
    events = funnel("events", check_events(rows, main.label))
    events = events.keep(pl.col("value").is_not_null(), "value empty or not finite")
    if keep:
        present = events.rows.select(pl.col("variable").unique()).collect()["variable"]
        for name in keep:
            if name not in present:
                raise ClefError(
                    f"{main.label} has no variable {name!r}. Near it: {nearest(name, present)}."
                )
        events = events.keep(pl.col("variable").is_in(list(keep)), "not a chosen variable")
    _require_one_unit(main, keep)
    return events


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


def _conditions(
    table: _Table | None, main: _Table, names: Columns, events: pl.LazyFrame
) -> pl.LazyFrame:
    if table is not None:
        table = table.renamed(
            subject_id=names.subject,
            time=names.time,
            code=names.code,
            description=names.description,
            value=names.dose or ("dose" if table.has("dose") and not table.has("value") else None),
        )
        return check_conditions(
            table.require("subject_id", "time", "code").rows, table.label, events
        )
    if names.code is None:
        return check_conditions(None, "", events)
    # The events file names a condition on the rows where one applies, often once for each variable.
    wanted = {"code": names.code, "description": names.description, "value": names.dose}
    inline = main.rows.select(
        exactly(main.column("subject_id")),
        exactly(main.column("time")),
        **{role: exactly(main.column(name)) for role, name in wanted.items() if name},
    )
    inline = inline.filter(as_text(inline, "code", main.label).is_not_null()).unique()
    return check_conditions(inline, main.label, events)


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
