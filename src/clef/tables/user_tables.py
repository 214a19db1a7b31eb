"""A user's own files as checked tables. Preparing a dataset and asking a run both read them so."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from clef.tables import nonmem
from clef.tables.columns import STANDARD, Columns, Table
from clef.tables.condition_columns import not_given, with_interval_doses
from clef.tables.conversions import as_names, exactly
from clef.tables.counts import distinct
from clef.tables.dates import DATED, at_end_of_day, in_one_zone, written_as_date
from clef.tables.folders import open_table, sources_in
from clef.tables.inline_treatments import conditions_among, measurements, with_columns_as_codes
from clef.tables.merging import merged
from clef.tables.reading import TableSource
from clef.tables.standard import (
    Tables,
    drop_or_refuse,
    is_long,
    no_conditions,
    parse_conditions,
    parse_events,
    parse_subjects,
    require_same_clock,
    same_id_type,
)
from clef.tables.subject_ids import with_ids_of
from clef.tables.summary import Summary, drop_unless
from clef.tables.time_spellings import PARTIAL_DATE

_NO_VALUE = "no numeric value"
_TEXT = ("variable", "code", "description", "unit", "system")


def read_tables(
    events: TableSource,
    conditions: TableSource | None = None,
    subjects: TableSource | None = None,
    columns: Columns = STANDARD,
    features: Sequence[str] | None = None,
) -> Tables:
    """The tables of a question, in memory, read as the files of the dataset with these `columns`.

    They have plain text, one clock and one type of id. `features`, if given, are the only
    columns read from the subjects table.
    """
    sources = sources_in(events, conditions=conditions, subjects=subjects)
    opened: dict[str, Table] = {
        role: columns.applied(open_table(sources[role], role, columns), role)
        for role in ("events", "conditions", "subjects")
        if role in sources
    }
    if features is not None and (listed := opened.get("subjects")):
        wanted = [listed.column("subject_id"), *listed.find_all(features)]
        opened["subjects"] = replace(listed, rows=listed.rows.select(map(exactly, wanted)))
    summary = Summary()
    tables = checked_tables(opened, columns, summary)
    measured = tables.events
    if _has_text_ids(sources["events"], opened["events"]):
        measured = measured.cast({"subject_id": pl.String})
    frames = same_id_type(measured, merged(tables.conditions, columns.merge), tables.subjects)
    plain = (f.with_columns(pl.selectors.categorical().cast(pl.String)).collect() for f in frames)
    measured, given, people = (frame.lazy() for frame in plain)
    return Tables(measured, given, people, summary=summary.lines(), columns=columns)


def checked_tables(opened: Mapping[str, Table], columns: Columns, summary: Summary) -> Tables:
    """From open tables under the standard names, by role. Their rows are counted in `summary`."""
    main = opened["events"]
    events = _events(main, columns, summary)
    ids = distinct(events, "subject_id").sort()
    parts = []
    for table in _condition_tables(main, opened.get("conditions"), columns):
        given = _conditions(table, columns, summary)
        if not given.head(1).collect().is_empty():
            events, given = in_one_zone(events, given), in_one_zone(given, events)
            require_same_clock(given, table.label, events, "the events")
            parts.append(with_ids_of(at_end_of_day(given, events, table.label), ids, table.label))
    conditions = pl.concat(same_id_type(*parts), how="diagonal") if parts else no_conditions(events)
    subjects = ids.to_frame().lazy()
    if listed := opened.get("subjects"):
        subjects = with_ids_of(parse_subjects(listed), ids, listed.label)
    return Tables(events, conditions, subjects, columns=columns)


def _has_text_ids(source: TableSource, table: Table) -> bool:
    """Whether the source has types and its ids are text, so that "7" should come back as text."""
    has_types = not isinstance(source, str | Path) or Path(source).suffix.lower() == ".parquet"
    return has_types and table.rows.collect_schema()[table.column("subject_id")] == pl.String


def _events(table: Table, columns: Columns, summary: Summary) -> pl.LazyFrame:
    summary.add("events", "read", 0)
    if columns.nonmem:
        observed = nonmem.observations(table, columns)
        _count_left_out(summary, "not an observation (EVID, MDV or AMT)", table, observed)
        table = observed
    if is_long(table) and columns.variables:
        chosen = _with_variables(table, columns.variables)
        _count_left_out(summary, "not a chosen variable", table, chosen)
        table = chosen
    table = measurements(table, columns)

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = drop_unless(rows, pl.col("value").is_not_null(), _NO_VALUE)
        return _drop_unusable(rows, "variable")

    parsed = parse_events(table, table.find_all(columns.variables))
    events = summary.apply("events", parsed, clean)
    _require_few_unusable(table, events, "events", "variable", summary)
    return events


def _with_variables(table: Table, variables: Sequence[str]) -> Table:
    """The rows of these variables, so that no other's values, units or spelling are checked."""
    column = table.column("variable")
    written = distinct(table.rows, column).to_frame()
    name = as_names(written, column, table.label).str.to_lowercase()
    chosen = written.filter(name.is_in([variable.lower() for variable in variables]))
    return table.where(exactly(column).is_in(chosen.to_series().implode()))


def _count_left_out(summary: Summary, reason: str, before: Table, after: Table) -> None:
    total, kept = (table.rows.select(pl.len()).collect().item() for table in (before, after))
    summary.add("events", "read", total - kept)
    summary.add("events", f"dropped: {reason}", total - kept)


def _condition_tables(events: Table, own: Table | None, columns: Columns) -> list[Table]:
    """The conditions table, and the events file's treatments unless that table stands for them."""
    if own and not own.find("code") and (doses := own.find_all(columns.dose)):
        tables, taken = [with_columns_as_codes(own, doses)], doses
    else:
        tables, taken = [own] if own else [], [own.written_as("value")] if own else []
    rest = [name for name in events.find_all(columns.dose) if name not in events.find_all(taken)]
    if own and (not rest or (events.find(columns.code) and not columns.nonmem)):
        return tables
    read = nonmem.doses if columns.nonmem else conditions_among
    inline = read(events, replace(columns, dose=rest))
    return [*tables, inline] if inline else tables


def _conditions(table: Table, columns: Columns, summary: Summary) -> pl.LazyFrame:
    others = {"withheld": not_given(table), DATED: written_as_date(table, columns)}

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = drop_unless(rows, ~pl.col("withheld"), "not given, by its status").drop("withheld")
        return _drop_unusable(rows, "code")

    conditions = summary.apply("conditions", parse_conditions(table, **others), clean)
    _require_few_unusable(table, conditions, "conditions", "code", summary)
    return with_interval_doses(conditions, table)


def _drop_unusable(rows: pl.LazyFrame, item: str) -> pl.LazyFrame:
    schema = rows.collect_schema()
    for name in ("subject_id", "time", item):
        is_filled = (
            pl.col(name).is_finite() if schema[name].is_float() else pl.col(name).is_not_null()
        )
        rows = drop_unless(rows, is_filled, f"no usable {name}")
    return rows.with_columns(pl.col(name).cast(pl.Categorical) for name in _TEXT if name in schema)


def _require_few_unusable(
    table: Table, kept: pl.LazyFrame, role: str, item: str, summary: Summary
) -> None:
    needed = ("subject_id", "time", item)
    lacking = {name: summary.count(role, f"dropped: no usable {name}") for name in needed}
    if not any(lacking.values()):
        return
    total = sum(lacking.values()) + kept.select(pl.len()).collect().item()
    # Trials record old treatments with a year alone, so any number of those may be dropped.
    time = table.column("time")
    if table.rows.collect_schema()[time] in (pl.String, pl.Categorical):
        partial = (
            as_names(table.rows, time, table.label).str.contains(PARTIAL_DATE).fill_null(False)
        )
        share = table.rows.select(partial.mean()).collect().item()
        lacking["time"] = max(0, lacking["time"] - round(share * total))
    drop_or_refuse(lacking, total, table.label)
