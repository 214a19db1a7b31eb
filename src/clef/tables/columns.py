"""Finding a user's columns, and their names for the standard ones, which a dataset remembers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.conversions import Frame, as_ids, as_timestamps_from, exactly, holds_only_dates
from clef.tables.reading import TableSource, label_of, read_table
from clef.tables.time_spellings import SAMPLE_ROWS

Names = str | Sequence[str] | None  # of several, each table takes the first that it has
# A workbook puts a time of day on its own day zero.
_TIME_OF_DAY = r"(?i)^\s*(1899-12-3\d[ T])?\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?\s*$"
_HHMM = r"^\s*(([01]?\d|2[0-4])?[0-5])?\d\s*$"


@lru_cache(1024)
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
    written: Mapping[str, str] = field(default_factory=dict)  # the old names of renamed columns

    @classmethod
    def open(cls, source: TableSource, role: str) -> "Table":
        return cls(read_table(source, role), label_of(source, role))

    @cached_property
    def names(self) -> list[str]:
        return self.rows.collect_schema().names()

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.names:
            names[column_key(name)].append(name)
        return dict(names)

    def find(self, names: Names) -> str | None:
        return next(filter(None, map(self._find_one, listed(names))), None)

    def find_all(self, names: Names) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self._find_one, listed(names)))))

    def _find_one(self, name: str) -> str | None:
        return find_column(self._names_by_key.get(column_key(name), ()), name, self.label)

    def column(self, name: str) -> str:
        return require_column(self.names, name, self.label)

    def written_as(self, column: str) -> str:
        return self.written.get(column, column)

    def where(self, wanted: pl.Expr) -> "Table":
        return replace(self, rows=self.rows.filter(wanted))

    def without(self, names: Iterable[Names]) -> "Table":
        unwanted = {column for name in names for column in self.find_all(name)}
        return (
            replace(self, rows=self.rows.drop(pl.selectors.by_name(unwanted))) if unwanted else self
        )

    def renamed(self, **names: Names) -> "Table":
        """Under the standard names. A table that lacks a given name may use the standard one."""
        found = {column: new for new, given in names.items() if (column := self.find(given))}
        rest = self.without(new for new in found.values() if self.find(new) not in found)
        written = {**self.written, **{new: self.written_as(old) for old, new in found.items()}}
        return Table(rest.rows.rename(found), self.label, written) if found else self

    def joined(self, columns: Sequence[str], whole: pl.Expr) -> "Table":
        """With `whole` in the first of these columns, and without the others."""
        rows = self.rows.with_columns(whole.alias(columns[0]))
        return replace(self, rows=rows).without(columns[1:])

    def date_and_clock(self, names: Names) -> tuple[str, str] | None:
        """A column of dates and one of times of day, if the first two of these names are such."""
        found = self.find_all(names)[:2]
        clocks = [name for name in found if self._holds_times_of_day(name)] if found[1:] else []
        if len(clocks) != 1:
            return None
        date = next(name for name in found if name not in clocks)
        is_date = self.rows.collect_schema()[date] == pl.Date or holds_only_dates(
            self.rows.head(SAMPLE_ROWS), date, self.label
        )
        return (date, clocks[0]) if is_date else None

    def with_timestamps(self, role: str, names: Names) -> "Table":
        """With a date and a time of day among these names, if any, as the one column `role`."""
        if (pair := self.date_and_clock(names)) is None:
            return self
        whole = as_timestamps_from(self.rows, *pair, self.label)
        return self.joined(pair, whole).renamed(**{role: pair[0]})

    def _holds_times_of_day(self, column: str) -> bool:
        dtype = self.rows.collect_schema()[column]
        if dtype not in (pl.String, pl.Datetime) and not dtype.is_integer():
            return dtype == pl.Time
        cells = self.rows.head(SAMPLE_ROWS).select(exactly(column).cast(pl.String)).collect()
        written = cells.to_series().filter(cells.to_series().str.contains(r"\d"))
        if written.str.contains(_HHMM).all():  # elapsed times soon pass a minute of 59
            return 4 * written.str.contains(r"\d{4}").sum() > len(written)
        return 2 * written.str.contains(_TIME_OF_DAY).sum() > len(written)


@dataclass(frozen=True)
class Columns:
    """How a user's files are read. A dataset and its runs remember it, and read new files alike."""

    # The user's names for the standard columns, where they differ.
    subject: Names = None
    time: Names = None
    variable: str | None = None
    value: str | None = None
    code: str | None = None
    description: str | None = None
    dose: Names = None  # in a table with no codes, each of these columns is a treatment
    split: str | None = None
    group: str | None = None
    wide: Sequence[str] = ()  # the variables of a wide table, if not all its numeric columns
    keep: Sequence[str] = ()  # the variables of a long table, if not all
    unit: str | None = None
    dose_unit: str | None = None
    system: str | None = None
    end: Names = None
    duration: str | None = None
    status: str | None = None
    merge: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a name for several codes

    # What `prepare` found in the files, which a few subjects' rows might not show.
    joined_ids: bool = False  # the `subject` columns together make one id
    file_per_subject: bool = False  # a file with no id is one subject, named after the file
    dated_conditions: bool = False  # a condition at midnight has only a date
    nonmem: bool = False  # the events file has NONMEM's dosing rows

    @property
    def variables(self) -> Sequence[str]:
        """The chosen variables, in a table of either shape."""
        return self.keep or self.wide

    def open(self, source: TableSource, role: str) -> Table:
        """The events, conditions, subjects or another table, under the standard names."""
        return self.applied(Table.open(source, role), role)

    def applied(self, table: Table, role: str) -> Table:
        table = self._with_subject(table)
        if role == "subjects":
            return table.renamed(split=self.split, group=self.group)
        times = table.find_all(self.time) or ["time"]
        dated = table.with_timestamps("time", [*times, "date", "time"])
        table = table.renamed(time=times) if dated is table else dated
        if role == "events":
            return table.renamed(variable=self.variable, value=self.value, unit=self.unit)
        return self.as_conditions(table) if role == "conditions" else table

    def as_conditions(self, table: Table) -> Table:
        """A table that has its `subject_id` and `time`, with the other columns of conditions."""
        ended = table.with_timestamps("end", self.end)
        table = (table.renamed(end=self.end) if ended is table else ended).renamed(
            code=self.code,
            description=self.description,
            dose_unit=self.dose_unit,
            system=self.system,
            duration=self.duration,
            status=self.status,
        )
        if not table.find("code"):
            return table
        return table.renamed(value=[*listed(self.dose), "value", "dose"])

    def _with_subject(self, table: Table) -> Table:
        parts = table.find_all(self.subject)
        # A table that Clef wrote has the whole id in `subject_id`.
        if self.joined_ids and parts not in ([], ["subject_id"]):
            fix = "It is part of the subject's id, so every table needs it."
            parts = [require_column(table.names, n, table.label, fix) for n in listed(self.subject)]
            ids = (as_ids(table.rows, part, table.label).cast(pl.String) for part in parts)
            table = table.joined(parts, pl.concat_str(ids, separator="/"))
        return table.renamed(subject_id=parts)


STANDARD = Columns()


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def require_named_columns(options: Mapping[str, Names], tables: Sequence[Table]) -> None:
    """Each column that an option names must be in one of the tables."""
    for option, names in options.items():
        for name in listed(names):
            if not any(table.find(name) for table in tables):
                near = nearest(name, [column for table in tables for column in table.names])
                flag = option.replace("_", "-")
                raise ClefError(f"No table has the column {name!r} of --{flag}. Near it: {near}.")
