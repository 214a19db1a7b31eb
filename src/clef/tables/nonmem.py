"""NONMEM's layout, in which one table has a row for each observation and each dose."""

import logging
from dataclasses import replace

import polars as pl

from clef.errors import ClefError
from clef.tables.columns import Columns, Table, column_key
from clef.tables.conversions import as_ids, as_numbers, as_text, as_times
from clef.tables.counts import distinct

log = logging.getLogger(__name__)

_OBSERVATION, _DOSES, _RESETS = 0, [1.0, 4.0], [3.0, 4.0]  # values of EVID
_CONTROLS = ("EVID", "MDV", "RATE", "DUR", "II", "ADDL", "SS", "CMT")
_MOST_DOSES = 10_000_000


def is_nonmem(events: Table) -> bool:
    marks = events.find_all(["DV", "AMT", "EVID", "MDV"])
    return len(marks) > 1


def columns_for(events: Table, columns: Columns) -> Columns:
    """The user's columns, completed with NONMEM's names."""
    columns = replace(
        columns,
        subject=columns.subject or events.find(["subject_id", "ID", "#ID"]),
        dose=columns.dose or events.find("AMT"),
        nonmem=True,
    )
    if not columns.code and (route := _varying(events, _is_dose(events, columns), ["CMT"])):
        log.info("Doses enter several compartments, so each value of %s is a code.", route)
        columns = replace(columns, code=route)
    result = events.find("DV")
    others = [name for name in columns.keep if column_key(name) != "dv"]
    if not result or columns.variable or events.find_all(others):
        return columns
    if kind := _varying(events, _is_observation(events, columns), ["DVID", "YTYPE", "CMT"]):
        log.info("%s holds several quantities, so each value of %s is a variable.", result, kind)
        return replace(columns, variable=kind, value=result, keep=others)
    log.info(
        "%s has NONMEM's layout, so %s is the variable. --keep adds more.", events.label, result
    )
    return replace(columns, keep=columns.keep or [result])


def observations(events: Table, columns: Columns) -> Table:
    _refuse_restarts(events)
    controls = set(events.find_all(_CONTROLS)) - set(events.find_all(columns.variables))
    return events.where(_is_observation(events, columns)).without(controls)


def doses(events: Table, columns: Columns) -> Table | None:
    """The dosing rows as conditions, with each additional dose as a row of its own."""
    if (amount := events.find(columns.dose)) is None:
        return None
    table = events.where(_is_dose(events, columns))
    # The column of codes, CMT, may also name the variables, and then has been renamed.
    code = "variable" if columns.code == events.written.get("variable", "") else columns.code
    code, unit = table.find(code), table.find([columns.dose_unit or "dose_unit", f"{amount}_unit"])
    rows = table.rows.select(
        table.column("subject_id"),
        time=as_times(table.rows, table.column("time"), table.label),
        code=as_text(table.rows, code, table.label) if code else pl.lit(amount),
        value=_item(table, amount),
        dose_unit=as_text(table.rows, unit, table.label) if unit else pl.lit(None, pl.String),
        **{name: _item(table, name) for name in ("RATE", "DUR", "II", "ADDL", "SS")},
    ).collect()
    if (rows["SS"] > 0).any():
        log.warning(
            "%s has doses at steady state (SS). The earlier doses that they imply are not added.",
            table.label,
        )
    return Table(_repeated_and_ended(rows, table.label).lazy(), table.label)


def _repeated_and_ended(rows: pl.DataFrame, label: str) -> pl.DataFrame:
    """ADDL more doses follow, II apart. One with a RATE lasts until its amount is given."""
    if ((rows["ADDL"] > 0) & (rows["II"] <= 0)).any() or rows["ADDL"].sum() > _MOST_DOSES:
        raise ClefError(f"{label} has an ADDL that is far too large, or has no II. Correct it.")

    def later(length: pl.Expr) -> pl.Expr:
        if not rows.schema["time"].is_temporal():
            return pl.col("time") + length
        return pl.col("time") + pl.duration(seconds=length * 3600)  # NONMEM counts in hours

    rate, duration = pl.col("RATE"), pl.col("DUR")
    length = pl.when(rate > 0).then(pl.col("value") / rate).when(duration > 0).then(duration)
    return (
        rows.with_columns(repeat=pl.int_ranges(pl.col("ADDL").clip(0).cast(pl.Int64) + 1))
        .explode("repeat")
        .with_columns(time=later(pl.col("repeat") * pl.col("II")))
        .with_columns(end=later(length))
        .drop("RATE", "DUR", "II", "ADDL", "SS", "repeat")
    )


def _item(table: Table, name: str | None) -> pl.Expr:
    """As in NONMEM, an absent column and an empty cell are 0."""
    if (column := table.find(name)) is None:
        return pl.lit(0.0)
    return as_numbers(table.rows, column, table.label).fill_null(0)


def _is_in_use(table: Table) -> pl.Expr:
    """A C in the column C marks a row as a comment."""
    if (column := table.find("C")) is None:
        return pl.lit(True)
    return as_text(table.rows, column, table.label).ne_missing("C")


def _is_dose(table: Table, columns: Columns) -> pl.Expr:
    is_dose = _item(table, "EVID").is_in(_DOSES) if table.find("EVID") else pl.lit(True)
    return is_dose & (_item(table, table.find(columns.dose)) > 0) & _is_in_use(table)


def _is_observation(table: Table, columns: Columns) -> pl.Expr:
    is_measured = (_item(table, "MDV") == 0) & _is_in_use(table)
    if table.find("EVID"):
        return is_measured & (_item(table, "EVID") == _OBSERVATION)
    if table.find("MDV"):
        return is_measured
    return is_measured & (_item(table, table.find(columns.dose)) == 0)


def _varying(table: Table, among: pl.Expr, names: list[str]) -> str | None:
    """The first of these columns, if it has several values in those rows."""
    column = table.find(names)
    return column if column and distinct(table.rows.filter(among), column).count() > 1 else None


def _refuse_restarts(events: Table) -> None:
    """After a reset, time may start again, which would lay two occasions over each other."""
    if not events.find("EVID"):
        return
    rows, label = events.rows, events.label
    subject = as_ids(rows, events.column("subject_id"), label)
    goes_back = as_times(rows, events.column("time"), label).diff().cast(pl.Float64) < 0
    restarts = _item(events, "EVID").is_in(_RESETS) & goes_back & (subject == subject.shift())
    if (first := rows.select(subject.filter(restarts).first()).collect().item()) is not None:
        raise ClefError(
            f"In {label}, the time of subject {first} starts again at a reset (EVID 3 or 4). Make "
            "each occasion a subject, as with --subject ID --subject OCC, or let time run on."
        )
