"""A user's names for the standard columns. A dataset and its runs remember them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from clef.data.columns import as_text, exactly, find_column, require_column
from clef.data.reading import TableSource, label_of, read_table

Names = str | Sequence[str] | None  # of several, each table takes the first that it has
DOSE_UNIT = "dose_unit"
UNIT_COLUMNS = ("unit", "units", "valueuom")
DOSE_UNIT_COLUMNS = (DOSE_UNIT, *UNIT_COLUMNS)


@dataclass(frozen=True)
class Table:
    """An open table, and how messages refer to it."""

    rows: pl.LazyFrame
    label: str

    @classmethod
    def open(cls, source: TableSource, role: str) -> "Table":
        return cls(read_table(source, role), label_of(source, role))

    @cached_property
    def names(self) -> list[str]:
        return self.rows.collect_schema().names()

    def find(self, names: Names) -> str | None:
        found = (find_column(self.names, name, self.label) for name in listed(names))
        return next(filter(None, found), None)

    def column(self, name: str) -> str:
        return require_column(self.names, name, self.label)

    def without(self, names: Iterable[Names]) -> "Table":
        unwanted = {column for name in names if (column := self.find(name))}
        return (
            replace(self, rows=self.rows.drop(pl.selectors.by_name(unwanted))) if unwanted else self
        )

    def renamed(self, **names: Names) -> "Table":
        """Under the standard names. A table that lacks a given name may use the standard one."""
        found = {column: new for new, given in names.items() if (column := self.find(given))}
        rest = self.without(new for new in found.values() if self.find(new) not in found)
        return replace(self, rows=rest.rows.rename(found)) if found else self


@dataclass(frozen=True)
class Columns:
    """The user's names for the standard columns, where they differ."""

    subject: Names = None
    time: Names = None
    variable: str | None = None
    value: str | None = None
    code: str | None = None
    description: str | None = None
    dose: str | None = None
    split: str | None = None
    group: str | None = None
    wide: Sequence[str] = ()  # the variables of a wide table, if not all its numeric columns

    def open(self, source: TableSource, role: str) -> Table:
        """The events, conditions, subjects or another table, under the standard names."""
        return self.applied(Table.open(source, role), role)

    def applied(self, table: Table, role: str) -> Table:
        own: dict[str, dict[str, Names]] = {
            "events": {"time": self.time, "variable": self.variable, "value": self.value},
            "conditions": {
                "time": self.time,
                "code": self.code,
                "description": self.description,
                "value": [*listed(self.dose), "value", "dose"],
            },
            "subjects": {"split": self.split, "group": self.group},
        }
        return table.renamed(subject_id=self.subject, **own.get(role, {"time": self.time}))

    def measurements(self, events: Table) -> Table:
        """The events. In a wide table, columns that have another role are not variables."""
        if events.find(["variable", "value"]):
            return events
        return events.without([self.code, self.description, self.dose, self.split, self.group])

    def conditions_among(self, events: Table) -> Table | None:
        """An events file may name a condition on the rows where it applies, once a variable."""
        if not events.find(self.code):
            return None
        roles = {"code": self.code, "description": self.description, "value": self.dose}
        # A plain `unit` in an events file is that of the measurement.
        wanted = {"subject_id": "subject_id", "time": "time", "unit": DOSE_UNIT, **roles}
        rows = events.rows.select(
            exactly(column).alias(role)
            for role, name in wanted.items()
            if (column := events.find(name))
        )
        named = rows.filter(as_text(rows, "code", events.label).is_not_null())
        return replace(events, rows=named.unique().collect().lazy())


STANDARD = Columns()


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
