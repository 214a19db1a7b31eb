"""Finding a user's columns, and their names for the standard ones, which a dataset remembers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from clef.errors import ClefError
from clef.tables.conversions import Frame, as_text, exactly
from clef.tables.reading import TableSource, label_of, read_table

Names = str | Sequence[str] | None  # of several, each table takes the first that it has
DOSE_UNIT = "dose_unit"
UNIT_COLUMNS = ("unit", "units", "valueuom")
DOSE_UNIT_COLUMNS = (DOSE_UNIT, *UNIT_COLUMNS)


def column_key(name: str) -> str:
    """A column's name without its case, spaces and separators."""
    return re.sub(r"[\s_.-]+", "", name).casefold()


def find_column(columns: Frame | Iterable[str], name: str, label: str = "The table") -> str | None:
    """The column that is `name` in any case or spacing: `Subject ID` for `subject_id`."""
    names = _names(columns)
    if name in names:
        return name
    matches = [column for column in names if column_key(column) == column_key(name)]
    if len(matches) > 1:
        raise ClefError(f"{label} has both {matches[0]!r} and {matches[1]!r}. Keep one of them.")
    return matches[0] if matches else None


def require_column(columns: Frame | Iterable[str], name: str, label: str, fix: str = "") -> str:
    names = _names(columns)
    found = find_column(names, name, label)
    if found is None:
        raise ClefError(
            f"{label} has no column {name!r}. Its columns are: {shown(names)}.\n"
            + (fix or f"Add it, or rename the right column to {name}.")
        )
    return found


def shown(names: Sequence[str]) -> str:
    """For a message."""
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def alike(names: Iterable[str]) -> tuple[str, str] | None:
    """Two of these distinct names that differ only as `Glucose` and `glucose.` do, if any."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            return other, name
    return None


def _names(columns: Frame | Iterable[str]) -> list[str]:
    return columns.collect_schema().names() if isinstance(columns, Frame) else list(columns)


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
