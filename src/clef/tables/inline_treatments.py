"""Treatments that have no table of codes: those in an events file, and those held as columns."""

from dataclasses import replace

import polars as pl

from clef.errors import ClefError
from clef.tables import column_names
from clef.tables.columns import Columns, Names, Table
from clef.tables.condition_columns import end_columns, not_given
from clef.tables.conversions import as_numbers, as_text, exactly
from clef.tables.counts import distinct
from clef.tables.statuses import NOT_GIVEN

_YES = r"^(yes|y|true|t|given|administered|taken)$"
_NO = rf"{NOT_GIVEN}|^(no|n|false|f|unknown)$"


def measurements(events: Table, columns: Columns) -> Table:
    """The events. In a wide table, columns that have another role are not variables."""
    if events.find(["variable", "value"]):
        return events
    roles = [columns.code, columns.description, columns.dose, columns.dose_unit, columns.system]
    roles += [columns.end, columns.duration, columns.status, columns.split, columns.group]
    if events.find(columns.code) or events.find(columns.dose):
        roles.append(end_columns(events))
    chosen = events.find_all(columns.variables)
    return events.without(n for role in roles for n in events.find_all(role) if n not in chosen)


def conditions_among(events: Table, columns: Columns) -> Table | None:
    """The conditions that an events file names on its rows, or has columns for."""
    doses = [name for name in events.find_all(columns.dose) if name != events.find("value")]
    if not (events.find(columns.code) or doses):
        return None
    named: list[Names] = [columns.code, columns.description, columns.dose_unit, columns.system]
    named += [columns.end, columns.duration, columns.status, columns.dose]
    # A plain `unit`, `system` or `duration` in an events file belongs to the measurement.
    usual = [column_names.DOSE_UNITS, column_names.STATUSES, end_columns(events)]
    wanted = ["subject_id", "time", *named, *usual, *map(column_names.units_of, doses)]
    names = dict.fromkeys(name for each in wanted for name in events.find_all(each))
    table = columns.as_conditions(replace(events, rows=events.rows.select(map(exactly, names))))
    if not table.find("code"):
        table = with_columns_as_codes(table, doses)
    table = table.where(as_text(table.rows, "code", table.label).is_not_null())
    # A long table repeats a condition beside each variable, whose statuses may differ.
    status = pl.when(not_given(table)).then(pl.lit("not given"))
    rows = table.rows.with_columns(status=status)
    rows = rows.drop(name for name in table.find_all(column_names.STATUSES) if name != "status")
    return replace(table, rows=rows.unique(maintain_order=True).collect().lazy())


def with_columns_as_codes(table: Table, doses: list[str]) -> Table:
    """A row for each cell that holds an amount other than 0, or a yes. Its column is its code."""
    plain = table.find([*column_names.DOSE_UNITS, *column_names.UNITS])
    units = {name: table.find(column_names.units_of(name)) or plain for name in doses}
    shared = table.without([doses, list(filter(None, units.values())), "value"]).names
    parts = []
    for name, unit in units.items():
        is_given, amount = _doses_in(table, name)
        parts.append(
            table.rows.filter(is_given).select(
                *map(exactly, shared),
                code=pl.lit(name.strip()),
                value=amount,
                dose_unit=as_text(table.rows, unit, table.label)
                if unit
                else pl.lit(None, pl.String),
            )
        )
    return replace(table, rows=pl.concat(parts))


def _doses_in(table: Table, column: str) -> tuple[pl.Expr, pl.Expr]:
    """Whether each cell gives the treatment, and how much of it."""
    answer = as_text(table.rows, column, table.label).str.to_lowercase()
    answers = distinct(table.rows, column).to_frame().select(answer).to_series().drop_nulls()
    others = answers.filter(~answers.str.contains(_YES) & ~answers.str.contains(_NO))
    if others.is_empty():
        return answer.str.contains(_YES), pl.lit(None, pl.Float64)
    if answers.str.contains(_YES).any() and not others.str.contains(r"\d").any():
        raise ClefError(
            f"Column {column!r} of {table.label} holds {others[0]!r}, which is neither a yes nor "
            "a no. Write it as one, or leave the cell empty."
        )
    try:
        amount = as_numbers(table.rows, column, table.label)
    except ClefError as error:
        raise ClefError(f"{error} If it holds names of treatments, give it as --code.") from None
    return amount != 0, amount
