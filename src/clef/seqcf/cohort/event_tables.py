"""A table of coded events, of which only the rows that a study uses are parsed."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from clef.errors import ClefError
from clef.tables import column_names
from clef.tables.columns import Columns, Table
from clef.tables.condition_columns import code_system, not_given
from clef.tables.conversions import as_ids, as_names, as_numbers, as_text, as_times, exactly
from clef.tables.spellings import numbers_from_text
from clef.tables.standard import unit_column
from clef.tables.statuses import NOT_GIVEN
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
        units = [table.find(unit_column(table, "unit")), table.find(column_names.DOSE_UNITS)]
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
        ids = self.table.rows.group_by("subject_id").agg().collect(engine="streaming")
        return ids.to_series().drop_nulls()

    @cached_property
    def kinds(self) -> pl.DataFrame:
        """Each kind of event, with its `rows`, `values`, `words`, and whether one is `positive`."""
        number, word = self._value()
        return (
            self.table.rows.select(**self.kind, number=number, word=word)
            .group_by(name for name in self.kind if name != "measured")
            .agg(
                rows=pl.len(),
                values=pl.count("number") + pl.col("word").str.contains(r"\d").sum(),
                words=pl.count("word"),
                positive=pl.max("number") > 0,
            )
            .with_columns(measured=self.kind["measured"])
            .collect(engine="streaming")
        )

    def parsed(self, codes: pl.Series, by_value: pl.Series) -> pl.LazyFrame:
        """The events of these codes. Only those `by_value` need a number for a value.

        Beside the kind, `subject_id`, `time`, `value` and `withheld`, there may be a `flag`, the
        `operator` of a result such as `<0.1`, and whether a value is `unreadable`.
        """
        code, label = self.kind["code"], self.table.label
        used = self.table.where(code.is_in(codes.implode()))
        number, word = self._value()
        columns = {"value": number, "withheld": not_given(used)}
        if flag := used.find("flag"):
            columns["flag"] = as_text(used.rows, flag, label).str.to_lowercase()
        operators = [as_text(used.rows, name, label) for name in used.find_all("operator")]
        if self.kinds.filter(pl.col("code").is_in(codes.implode()))["words"].sum():
            needed = code.is_in(by_value.implode())
            if flag:  # which decides where the result has no number
                needed &= columns["flag"].is_null() | word.str.contains(r"\d").fill_null(True)
            text = as_text(used.rows, value := used.column("value"), label)
            bare = text.str.replace(_OPERATOR + r"\s*", "")
            place = f"Column {used.written_as(value)!r} of {label}"
            columns["value"] = numbers_from_text(used.rows.filter(needed), bare, place)
            columns["unreadable"] = needed & text.is_not_null() & columns["value"].is_null()
            columns["withheld"] |= word.str.contains(NOT_GIVEN).fill_null(False)
            operators.append(word.str.strip_chars())
        if operators:
            operator = pl.coalesce(each.str.extract(_OPERATOR, 0) for each in operators)
            columns["operator"] = operator.replace({"\u2264": "<=", "\u2265": ">="})
        return used.rows.select("subject_id", time=self._times(used), **self.kind, **columns)

    def _value(self) -> tuple[pl.Expr, pl.Expr]:
        """The value where it is a plain number, and its text where it is not."""
        rows, no_word = self.table.rows, pl.lit(None, pl.String)
        if not (column := self.table.find("value")):
            return pl.lit(None, pl.Float64), no_word
        if rows.collect_schema()[column] not in (pl.String, pl.Categorical, pl.Enum):
            return as_numbers(rows, column, self.table.label), no_word
        text = exactly(column).cast(pl.String)
        number = text.cast(pl.Float64, strict=False)
        return number.fill_nan(None), pl.when(number.is_null()).then(text)

    def _times(self, used: Table) -> pl.Expr:
        column = used.column("time")
        try:
            return as_times(used.rows, column, used.label)
        except ClefError as error:
            try:  # the other rows may show whether the day or the month comes first
                return as_times(self.table.rows, column, used.label)
            except ClefError:
                raise error from None
