"""A table of coded events, of which only the rows that a study uses are parsed."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.concepts import NOT_GIVEN
from clef.tables import column_names
from clef.tables.columns import Columns, Table
from clef.tables.condition_columns import code_system, not_given
from clef.tables.conversions import as_ids, as_names, as_numbers, as_text, as_times
from clef.tables.counts import distinct
from clef.tables.spellings import numbers_from_text
from clef.tables.standard import _unit_column
from clef.tables.subject_ids import with_ids_of

_OPERATOR = r"^[<>\u2264\u2265]=?"


@dataclass(frozen=True, eq=False)
class EventTable:
    table: Table  # under the standard names, with `subject_id` parsed
    kind: dict[str, pl.Expr]  # `code`, `measured`, and any `system`, `unit` and `description`

    @classmethod
    def of(cls, table: Table, columns: Columns, measured: bool) -> "EventTable":
        """The codes of a `measured` table are variables."""
        rows, label = table.rows, table.label
        code = (as_names if measured else as_text)(rows, table.column("code"), label)
        kind = {"code": code, "measured": pl.lit(measured)}
        if (system := code_system(table)) is not None:
            kind["system"] = system
        units = [table.find(_unit_column(table, "unit")), table.find(column_names.DOSE_UNITS)]
        if table.find("value") and any(units):
            kind["unit"] = pl.coalesce(as_text(rows, u, label) for u in units if u)
        if columns.description and "description" in table.written and table.find("description"):
            kind["description"] = as_text(rows, "description", label)
        return cls(replace(table, rows=rows.with_columns(as_ids(rows, "subject_id", label))), kind)

    def with_ids_of(self, known: pl.Series) -> "EventTable":
        rows = with_ids_of(self.table.rows, known, self.table.label)
        return replace(self, table=replace(self.table, rows=rows))

    @cached_property
    def subject_ids(self) -> pl.Series:
        return distinct(self.table.rows, "subject_id").drop_nulls()

    @cached_property
    def kinds(self) -> pl.DataFrame:
        """Each kind of event, with its `rows`, `values`, and whether one is `positive`."""
        value, varying = pl.col("value"), [name for name in self.kind if name != "measured"]
        return (
            self.table.rows.select(**self.kind, value=self._written_value())
            .group_by(varying)
            .agg(
                rows=pl.len(),
                values=value.count(),
                positive=value.cast(pl.Float64, strict=False).max() > 0,
            )
            .with_columns(measured=self.kind["measured"])
            .collect(engine="streaming")
        )

    def parsed(self, codes: pl.Series, by_value: pl.Series) -> pl.LazyFrame:
        """The events of these codes. Only those `by_value` need a number for a value.

        Beside the kind, `subject_id`, `time`, `value` and `withheld`, there may be a `flag`, the
        `operator` of a result such as `<0.1`, and whether a value is `unreadable`.
        """
        code = self.kind["code"]
        used = self.table.where(code.is_in(codes.implode()))
        columns = {"value": self._written_value(), "withheld": not_given(used)}
        if flag := used.find("flag"):
            columns["flag"] = as_text(used.rows, flag, used.label).str.to_lowercase()
        operators = [as_text(used.rows, c, used.label) for c in used.find_all("operator")]
        if used.rows.select(text := columns["value"]).collect_schema().dtypes() == [pl.String]:
            needed = code.is_in(by_value.implode())
            if flag:  # which decides where the result is a word
                needed &= columns["flag"].is_null() | text.str.contains(r"\d")
            place = f"Column {used.written_as(used.column('value'))!r} of {used.label}"
            bare = text.str.replace(_OPERATOR + r"\s*", "")
            columns["value"] = numbers_from_text(used.rows.filter(needed), bare, place)
            columns["unreadable"] = needed & text.is_not_null() & columns["value"].is_null()
            columns["withheld"] |= text.str.contains(NOT_GIVEN).fill_null(False)
            operators.append(text)
        if operators:
            operator = pl.coalesce(each.str.extract(_OPERATOR, 0) for each in operators)
            columns["operator"] = operator.replace({"\u2264": "<=", "\u2265": ">="})
        return used.rows.select("subject_id", time=self._times(used), **self.kind, **columns)

    def _written_value(self) -> pl.Expr:
        """Numbers where the column has that type, and otherwise its text."""
        rows, label = self.table.rows, self.table.label
        if not (column := self.table.find("value")):
            return pl.lit(None, pl.Float64)
        dtype = rows.collect_schema()[column]
        typed = dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)
        return (as_numbers if typed else as_text)(rows, column, label)

    def _times(self, used: Table) -> pl.Expr:
        column = used.column("time")
        try:
            return as_times(used.rows, column, used.label)
        except ClefError as error:
            try:  # the other rows may show whether the day or the month comes first
                return as_times(self.table.rows, column, used.label)
            except ClefError:
                raise error from None
