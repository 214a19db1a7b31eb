"""A user's own tables: a folder with the three of them, one events file, or frames."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import polars as pl

from clef.errors import ClefError
from clef.tables.code_tables import read_codes
from clef.tables.columns import Columns, Names, Table, alike, shown
from clef.tables.conversions import as_ids, as_names, as_numbers, as_text, as_times, exactly
from clef.tables.counts import ROWS, count_by
from clef.tables.csv_and_excel import WORKBOOKS
from clef.tables.reading import TableSource
from clef.tables.spellings import respellings
from clef.tables.standard import (
    Tables,
    check_conditions,
    no_conditions,
    parse_conditions,
    parse_events,
    parse_subjects,
    read_subjects,
    require_filled,
    same_id_type,
)
from clef_recipes.cli_option import CliOption
from clef_recipes.pipeline import Summary, drop_unless
from clef_recipes.sources import table_checks as checks

log = logging.getLogger(__name__)

RAW_HELP = "An events file, or a folder with events, conditions and subjects files."
_ROLES = ("events", "conditions", "subjects", "counterfactuals", "plans")
_SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", *WORKBOOKS)
_NEEDED = {
    "events": ["subject_id", "time"],
    "conditions": ["subject_id", "time", "code"],
    "subjects": ["subject_id"],
}
_TRUTH: dict[str, dict[str, Callable[[pl.LazyFrame, str, str], pl.Expr]]] = {
    "counterfactuals": {
        "subject_id": as_ids,
        "start": as_times,
        "plan": as_text,
        "time": as_times,
        "variable": as_names,
        "value": as_numbers,
    },
    "plans": {"plan": as_text, "delay": as_numbers, "code": as_text, "value": as_numbers},
}


def _column(meaning: str) -> CliOption:
    return CliOption(meaning, metavar="COLUMN", heading="Your column names")


def recipe(
    raw: TableSource | Tables,
    conditions: Annotated[
        TableSource | None, CliOption("The file of conditions, such as treatments.")
    ] = None,
    subjects: Annotated[
        TableSource | None, CliOption("The file of subjects, with their static features.")
    ] = None,
    keep: Annotated[Sequence[str], CliOption("A variable to keep; repeat it for more.")] = (),
    numeric_time: Annotated[
        bool, CliOption("Accept times near 45,000 as numbers, not as a spreadsheet's dates.")
    ] = False,
    *,
    subject: Annotated[Names, _column("The subject's id; repeat it if the tables differ.")] = None,
    time: Annotated[
        Names, _column("The time, as a number or a timestamp; repeat it if the tables differ.")
    ] = None,
    variable: Annotated[str | None, _column("The name of what was measured.")] = None,
    value: Annotated[str | None, _column("The measured value.")] = None,
    code: Annotated[
        str | None, _column("The condition's code; it may be in the events file.")
    ] = None,
    description: Annotated[str | None, _column("The condition, in words.")] = None,
    dose: Annotated[str | None, _column("The condition's dose.")] = None,
    split: Annotated[str | None, _column("The subject's split: train, val or test.")] = None,
    group: Annotated[
        str | None, _column("An id whose subjects must share a split, such as the patient's.")
    ] = None,
) -> Tables:
    """Check the tables, and give their columns the standard names."""
    columns = Columns(subject, time, variable, value, code, description, dose, split, group)
    given = {"conditions": conditions, "subjects": subjects}
    sources = _sources(raw) | {role: source for role, source in given.items() if source is not None}
    extras = dict(raw.extras) if isinstance(raw, Tables) else {}
    if "embeddings" in sources:
        extras["embeddings"] = read_codes(sources.pop("embeddings"))
    tables = _opened(sources, columns)
    main = tables["events"]
    if not main.find(["variable", "value"]):
        columns, keep = replace(columns, wide=[main.column(name) for name in keep]), ()

    summary = Summary()
    events = _events(columns.measurements(main), columns.wide, keep, summary)
    if isinstance(sources["events"], str | Path) and not numeric_time:
        checks.refuse_serial_dates(events, main.label)
    treated = _conditions(
        tables.get("conditions") or columns.conditions_among(main), events, summary
    )
    listed = _subjects(tables.get("subjects"), main, columns, events)
    checks.require_overlap(events, treated, "conditions")
    checks.require_overlap(events, listed, "subjects")
    return Tables(
        events,
        treated,
        listed,
        _truth(tables, "counterfactuals"),
        _truth(tables, "plans"),
        summary.lines(),
        extras=extras,
        columns=columns,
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


def _opened(sources: dict[str, TableSource], columns: Columns) -> dict[str, Table]:
    written = {role: Table.open(source, role) for role, source in sources.items()}
    checks.require_options_used(columns, list(written.values()))
    tables = {role: columns.applied(table, role) for role, table in written.items()}
    long = ["variable", "value"] if tables["events"].find(["variable", "value"]) else []
    needed = {**_NEEDED, "events": _NEEDED["events"] + long}
    checks.refuse_missing(
        [
            (written[role], [name for name in names if not tables[role].find(name)])
            for role, names in needed.items()
            if role in tables
        ]
    )
    return tables


def _events(
    table: Table, wide: Sequence[str], keep: Sequence[str], summary: Summary
) -> pl.LazyFrame:
    parsed = parse_events(table, wide)
    checks.require_variables(parsed, keep, table.label)
    checks.require_one_unit(table, "variable", keep)

    variable = pl.col("variable")
    chosen = variable.is_in(list(keep)) if keep else pl.lit(True)

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.pipe(drop_unless, pl.col("value").is_not_null(), "value empty or not finite")
            .pipe(drop_unless, chosen, "not a chosen variable")
            .with_columns(variable.cast(pl.Categorical))
        )

    events = summary.apply("events", parsed, clean)
    require_filled(events, "variable", table.label)
    return events


def _conditions(table: Table | None, events: pl.LazyFrame, summary: Summary) -> pl.LazyFrame:
    if table is None:
        return no_conditions(events)
    checks.require_one_unit(table, "code")
    text = pl.col("code", "description", "unit").cast(pl.Categorical)
    return (
        summary.apply("conditions", parse_conditions(table), lambda rows: rows.with_columns(text))
        .pipe(check_conditions, table.label, events)
        .pipe(_unify_case, table.label, summary)
    )


def _unify_case(conditions: pl.LazyFrame, label: str, summary: Summary) -> pl.LazyFrame:
    """`Insulin` and `insulin` become whichever is commoner."""
    counts = count_by(conditions, ["code"])
    order = [ROWS, pl.col("code").str.len_bytes(), "code"]
    counts = counts.cast({"code": pl.String}).sort(order, descending=[True, False, True])
    usual = respellings(counts["code"], counts["code"])
    if pair := alike(set(counts["code"]) - set(usual)):
        log.warning(
            "%s has %r and %r, which count as two codes. If they are one, spell them alike.",
            label,
            *pair,
        )
    if not usual:
        return conditions
    respelled = counts.filter(pl.col("code").is_in(list(usual)))[ROWS].sum()
    summary.add("conditions", "code respelled in its usual case", int(respelled))
    return conditions.with_columns(pl.col("code").cast(pl.String).replace(usual))


def _subjects(
    table: Table | None, main: Table, columns: Columns, events: pl.LazyFrame
) -> pl.LazyFrame:
    """The subjects table, with any `split` or `group` that only the events file has."""
    listed = parse_subjects(table) if table else read_subjects(None, events)
    present = listed.collect_schema().names()
    if features := [name for name in present if name not in ("subject_id", "split", "group")]:
        log.info("These columns are stored as static features: %s", shown(features))
    inline = {
        role: exactly(column)
        for role, name in {"split": columns.split, "group": columns.group}.items()
        if (column := main.find(name or role)) and (name or role not in present)
    }
    if not inline:
        return listed
    rows = main.rows.select(subject_id=exactly(main.column("subject_id")), **inline)
    each = count_by(rows, ["subject_id", *inline])
    listed, found = same_id_type(listed, parse_subjects(replace(main, rows=each.drop(ROWS).lazy())))
    return listed.drop(inline, strict=False).join(found, "subject_id", "full", coalesce=True)


def _truth(tables: dict[str, Table], role: str) -> pl.LazyFrame | None:
    """A simulation's counterfactuals or plans."""
    if (table := tables.get(role)) is None:
        return None
    readers = _TRUTH[role] | ({"task": as_text} if table.find("task") else {})
    return table.rows.select(
        read(table.rows, table.column(c), table.label).alias(c) for c, read in readers.items()
    )
