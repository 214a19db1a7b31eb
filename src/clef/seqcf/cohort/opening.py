"""Opening a user's tables for `build`, under the standard names, whatever their layout."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.concepts import match_codes
from clef.seqcf.cohort.event_tables import EventTable
from clef.seqcf.cohort.study import Study
from clef.seqcf.cohort.table import ID
from clef.tables import column_names
from clef.tables.columns import Columns, Table, listed, require_column, require_named_columns
from clef.tables.conversions import exactly
from clef.tables.inline_treatments import conditions_among, with_columns_as_codes
from clef.tables.reading import TableSource
from clef.tables.standard import parse_subjects

log = logging.getLogger(__name__)


def open_tables(
    events: Sequence[TableSource],
    subjects: TableSource | None,
    options: Mapping[str, Any],
    study: Study,
) -> tuple[list[EventTable], pl.LazyFrame]:
    """The tables of events, and the parsed subjects. `options` are the fields of `Columns`."""
    if not events:
        raise ClefError("Building needs at least one table of events.")
    written = [Table.open(source, "events") for source in events]
    people = [] if subjects is None else [Table.open(subjects, "subjects")]
    columns = _checked(options, written + people)
    tables = []
    for position, each in enumerate(written):
        table = _applied(each, columns, "events")
        coded = _coded(table, columns, study, is_first=position == 0)
        if not coded and (position or len(written) == 1):
            _require(table, "code")
        if not coded:  # a wide table of measurements, beside the conditions
            log.warning("%s has no codes, and no column that the study uses.", table.label)
        tables += [EventTable.of(part, columns, measured) for part, measured in coded]
    if not people:
        return tables, pl.LazyFrame(schema={"subject_id": pl.Int64})
    return tables, parse_subjects(_used_columns(_applied(people[0], columns, "subjects"), study))


def _checked(options: Mapping[str, Any], tables: list[Table]) -> Columns:
    columns = Columns(**options)
    require_named_columns(options, tables)
    in_parts = all(len(table.find_all(columns.subject)) > 1 for table in tables)
    return replace(columns, joined_ids=in_parts)


def _applied(written: Table, columns: Columns, role: str) -> Table:
    table = columns.applied(written, role).renamed(subject_id=["subject_id", ID])
    for name in ["subject_id"] if role == "subjects" else ["subject_id", "time"]:
        _require(table, name)
    return table


def _require(table: Table, name: str) -> None:
    if not table.find(name):
        fix = f"Name your column with --{name.removesuffix('_id')}."
        require_column(map(table.written_as, table.names), name, table.label, fix)


def _used_columns(subjects: Table, study: Study) -> Table:
    if study.covariates is None:
        return subjects
    wanted = ["subject_id", "group", *study.covariates, *study.matching.on]
    if not all(map(subjects.find, wanted[2:])):
        return subjects  # so that the error lists every column
    return replace(subjects, rows=subjects.rows.select(map(exactly, subjects.find_all(wanted))))


def _coded(
    table: Table, columns: Columns, study: Study, is_first: bool
) -> list[tuple[Table, bool]]:
    """One table as tables with a `code`, each with whether its codes are variables."""
    table = table.renamed(value=["value", "numeric_value"])
    if table.find("variable") and (table.find(columns.code) or not table.find("code")):
        variables = table.renamed(code="variable", system=columns.system, status=columns.status)
        if (inline := conditions_among(table, columns)) is None:
            return [(variables, True)]
        # The code system and the status are those of the conditions.
        others = ["system", *column_names.SYSTEMS, *column_names.STATUSES]
        variables = variables.without([others, column_names.DOSE_UNITS])
        return [(variables.where(pl.col("code").is_not_null()), True), (inline, False)]
    coded = []
    if has_codes := table.find([*listed(columns.code), "code"]):
        # In the first table, results come before doses.
        results = is_first and table.find("value")
        coded = [
            (replace(columns, dose=None if results else columns.dose).as_conditions(table), False)
        ]
    if has_codes and (not is_first or not columns.code or table.find("value")):
        return coded
    return coded + _from_columns(table, [] if has_codes else table.find_all(columns.dose), study)


def _from_columns(table: Table, doses: list[str], study: Study) -> list[tuple[Table, bool]]:
    """The `doses` of a wide table, and those other columns whose names match the study."""
    keys = [table.column("subject_id"), table.column("time")]
    units = {name: table.find(column_names.units_of(name)) for name in table.names}
    names = [name for name in table.names if name not in (*keys, *units.values())]
    kinds = pl.DataFrame({"code": names}, {"code": pl.String}).with_columns(measured=True)
    matched = match_codes(kinds, study, flagged=False)
    results = matched.filter("by_value")["code"].unique(maintain_order=True).to_list()
    coded = []
    for name in results:
        unit = {"unit": exactly(found)} if (found := units[name]) else {}
        rows = table.rows.select(*keys, code=pl.lit(name), value=exactly(name), **unit)
        coded.append((Table(rows.drop_nulls("value"), table.label, {"value": name}), True))
    if flags := [name for name in dict.fromkeys([*doses, *matched["code"]]) if name not in results]:
        coded.append((with_columns_as_codes(table, flags), False))
    return coded
