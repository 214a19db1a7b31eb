"""A user's own tables: a folder with the three of them, one events file, or frames."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import polars as pl

from clef.tables import nonmem
from clef.tables.code_tables import read_codes
from clef.tables.columns import Columns, Names, Table, alike, listed, shown
from clef.tables.conversions import (
    as_ids,
    as_names,
    as_numbers,
    as_text,
    as_times,
    exactly,
    holds_only_dates,
    numeric_columns,
)
from clef.tables.counts import ROWS, count_by, distinct
from clef.tables.folders import ROLES, is_folder, open_table, sources_in
from clef.tables.reading import TableSource
from clef.tables.spellings import respellings
from clef.tables.standard import Tables, is_long, parse_subjects, same_id_type
from clef.tables.summary import Summary
from clef.tables.user_tables import checked_tables
from clef_recipes.cli_option import CliOption
from clef_recipes.sources import table_checks as checks

log = logging.getLogger(__name__)

RAW_HELP = (
    "An events file, or a folder with events, conditions and subjects files, or with a file for "
    "each subject."
)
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
    subject: Annotated[
        Names, _column("The subject's id; repeat it if the tables differ, or for an id in parts.")
    ] = None,
    time: Annotated[
        Names,
        _column(
            "The time, as a number or a timestamp; repeat it if the tables differ, or for a date "
            "and a time of day."
        ),
    ] = None,
    variable: Annotated[str | None, _column("The name of what was measured.")] = None,
    value: Annotated[str | None, _column("The measured value.")] = None,
    unit: Annotated[str | None, _column("The measured value's unit.")] = None,
    code: Annotated[
        str | None, _column("The condition's code; it may be in the events file.")
    ] = None,
    description: Annotated[str | None, _column("The condition, in words.")] = None,
    dose: Annotated[
        Names,
        _column(
            "The condition's dose or rate. With no codes, the column is itself a treatment; "
            "repeat it for more."
        ),
    ] = None,
    dose_unit: Annotated[str | None, _column("The unit of the dose or rate.")] = None,
    end: Annotated[Names, _column("The time at which the condition ends.")] = None,
    duration: Annotated[str | None, _column("How long the condition lasts.")] = None,
    system: Annotated[str | None, _column("The code's system, such as ICD10CM.")] = None,
    status: Annotated[str | None, _column("Whether the dose was given.")] = None,
    split: Annotated[str | None, _column("The subject's split: train, val or test.")] = None,
    group: Annotated[
        str | None, _column("An id whose subjects must share a split, such as the patient's.")
    ] = None,
) -> Tables:
    """Check the tables, and give their columns the standard names."""
    columns = Columns(
        subject=subject,
        time=time,
        variable=variable,
        value=value,
        unit=unit,
        code=code,
        description=description,
        dose=dose,
        dose_unit=dose_unit,
        end=end,
        duration=duration,
        system=system,
        status=status,
        split=split,
        group=group,
        keep=listed(keep),
    )
    sources = _sources(raw, conditions, subjects)
    extras = dict(raw.extras) if isinstance(raw, Tables) else {}
    if "embeddings" in sources:
        extras["embeddings"] = read_codes(sources.pop("embeddings"))
    written = {role: open_table(source, role, columns) for role, source in sources.items()}
    checks.require_options_used(columns, written)
    columns = _completed(replace(columns, file_per_subject=is_folder(sources["events"])), written)
    opened = {role: columns.applied(table, role) for role, table in written.items()}
    checks.require_columns(written, opened, columns)
    main = opened["events"]
    if is_long(main):
        checks.require_variables(main, columns.keep)
    else:
        columns = replace(columns, wide=[main.column(name) for name in columns.keep], keep=())
    if "conditions" in opened:
        columns = replace(columns, dated_conditions=_has_only_dates(opened["conditions"]))

    summary = Summary()
    tables = checked_tables(opened, columns, summary)
    if isinstance(sources["events"], str | Path) and not numeric_time:
        checks.refuse_serial_dates(tables.events, main.label)
    treated = _unify_case(tables.conditions, opened.get("conditions", main).label, summary)
    people = _with_splits(tables.subjects, main, columns)
    checks.require_overlap(tables.events, conditions=treated, subjects=people)
    return replace(
        tables,
        conditions=treated,
        subjects=people,
        counterfactuals=_truth(opened, "counterfactuals"),
        plans=_truth(opened, "plans"),
        summary=summary.lines(),
        extras=extras,
        units=raw.units if isinstance(raw, Tables) else {},
        dose_units=raw.dose_units if isinstance(raw, Tables) else {},
    )


def _sources(
    raw: TableSource | Tables, conditions: TableSource | None, subjects: TableSource | None
) -> dict[str, TableSource]:
    if not isinstance(raw, Tables):
        return sources_in(raw, conditions=conditions, subjects=subjects)
    own = {role: getattr(raw, role) for role in ROLES if getattr(raw, role) is not None}
    return own | sources_in(raw.events, conditions=conditions, subjects=subjects)


def _completed(columns: Columns, written: dict[str, Table]) -> Columns:
    """The user's columns, with what the files show of their own layout."""
    if nonmem.is_nonmem(written["events"]):
        columns = nonmem.columns_for(written["events"], columns)
    given = written.get("conditions")
    if given and not columns.dose and not given.find(["value", "dose"]):
        amounts = numeric_columns(given.rows, given.find_all(["amount", "rate"]))
        if amounts and given.find([*listed(columns.code), "code"]):
            log.info("The column %r of %s is read as the dose.", amounts[0], given.label)
            columns = replace(columns, dose=amounts[0])
    return replace(columns, joined_ids=any(_has_id_in_parts(t, columns) for t in written.values()))


def _has_id_in_parts(table: Table, columns: Columns) -> bool:
    """Whether the table has several of the `subject` columns, and the first is not enough."""
    parts = table.find_all(columns.subject)
    if len(parts) < 2:
        return False
    ids = table.rows.select(map(exactly, parts)).drop_nulls().unique().collect()
    return ids[parts[0]].is_duplicated().any()


def _has_only_dates(conditions: Table) -> bool:
    """Dates are often saved as midnights. A single one may be the real start of a study."""
    time = conditions.column("time")
    if not holds_only_dates(conditions.rows, time, conditions.label):
        return False
    return distinct(conditions.rows, time).count() > 1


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


def _with_splits(people: pl.LazyFrame, main: Table, columns: Columns) -> pl.LazyFrame:
    """The subjects table, with any `split` or `group` that only the events file has."""
    present = people.collect_schema().names()
    if features := [name for name in present if name not in ("subject_id", "split", "group")]:
        log.info("These columns are stored as static features: %s", shown(features))
    inline = {
        role: exactly(column)
        for role, name in {"split": columns.split, "group": columns.group}.items()
        if (column := main.find(name or role)) and (name or role not in present)
    }
    if not inline:
        return people
    rows = main.rows.select(subject_id=exactly(main.column("subject_id")), **inline)
    each = count_by(rows, ["subject_id", *inline])
    people, found = same_id_type(people, parse_subjects(replace(main, rows=each.drop(ROWS).lazy())))
    return people.drop(inline, strict=False).join(found, "subject_id", "full", coalesce=True)


def _truth(tables: dict[str, Table], role: str) -> pl.LazyFrame | None:
    """A simulation's counterfactuals or plans."""
    if (table := tables.get(role)) is None:
        return None
    readers = _TRUTH[role] | ({"task": as_text} if table.find("task") else {})
    return table.rows.select(
        read(table.rows, table.column(c), table.label).alias(c) for c, read in readers.items()
    )
