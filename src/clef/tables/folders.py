"""Finding tables in a folder: files named after the tables, or one file for each subject."""

import logging
import re
from pathlib import Path

import polars as pl

from clef.errors import ClefError
from clef.tables.columns import Columns, Table, column_key, listed
from clef.tables.counts import distinct
from clef.tables.reading import READABLE_SUFFIXES, TableSource

log = logging.getLogger(__name__)

ROLES = ("events", "conditions", "subjects", "counterfactuals", "plans")
_ID_COLUMN = re.compile(r"(patient|person|participant|u?subj(ect)?)(id)?|(pt|pat|p)id|mrn")


def is_folder(source: object) -> bool:
    return isinstance(source, str | Path) and Path(source).expanduser().is_dir()


def table_files(folder: Path) -> dict[str, Path]:
    """The files that are named after a table, such as events.csv, by that name."""
    files: dict[str, Path] = {}
    for file in _readable_files(folder):
        role = _stem(file).lower()
        if role in (*ROLES, "embeddings") and files.setdefault(role, file) != file:
            raise ClefError(f"{folder} has both {files[role].name} and {file.name}. Keep one.")
    return files


def sources_in(events: TableSource, **others: TableSource | None) -> dict[str, TableSource]:
    """The source of each table, by role. A folder gives those that are not named outright."""
    found = table_files(Path(str(events)).expanduser()) if is_folder(events) else {}
    return {"events": events, **found, **{role: s for role, s in others.items() if s is not None}}


def open_table(source: TableSource, role: str, columns: Columns) -> Table:
    """A table under its written names. That of a folder has a subject for each file."""
    if role not in ("events", "conditions") or not isinstance(source, str | Path):
        return Table.open(source, role)
    if is_folder(source):
        return _subject_files(Path(source).expanduser(), role, columns)
    table = Table.open(source, role)
    if role == "events" and columns.file_per_subject and not _id_column(table, columns):
        return Table(_as_subject(table, Path(source)), table.label)
    return table


def _subject_files(folder: Path, role: str, columns: Columns) -> Table:
    named = table_files(folder).values()
    files = [file for file in _readable_files(folder) if file not in named]
    tables = [Table.open(file, role) for file in files]
    fault = f"{folder} has no {role}.csv or {role}.parquet"
    fix = (
        f"Add one, or name the {role} file itself. A database's export needs `clef prepare` first."
    )
    if len(files) < 2 and not (files and columns.file_per_subject):
        raise ClefError(f"{fault}. {fix}")
    for table in tables[1:]:
        if len(table.find_all(tables[0].names)) < 2:
            raise ClefError(
                f"{fault}, and is not one file for each subject: {tables[0].label} and "
                f"{table.label} have different columns. {fix}"
            )
    if any(_id_column(table, columns) for table in tables):
        if len({frozenset(map(column_key, table.names)) for table in tables}) > 1:
            raise ClefError(f"{fault}, and its files have different columns. {fix}")
        parts = [table.rows for table in tables]
    else:
        log.info("Each of the %d files in %s is read as one subject.", len(files), folder)
        parts = [_as_subject(table, file) for table, file in zip(tables, files, strict=True)]
    spellings: dict[str, str] = {}
    parts = [
        part.rename(lambda name: spellings.setdefault(column_key(name), name)) for part in parts
    ]
    return Table(pl.concat(parts, how="diagonal_relaxed"), str(folder))


def _id_column(table: Table, columns: Columns) -> str | None:
    return table.find([*listed(columns.subject), "subject_id"])


def _as_subject(table: Table, file: Path) -> pl.LazyFrame:
    for name in table.names:
        if _ID_COLUMN.fullmatch(column_key(name)) and distinct(table.rows, name).count() > 1:
            raise ClefError(
                f"{table.label} seems to hold several subjects, in its column {name!r}. Name the "
                "column of ids with --subject."
            )
    return table.rows.with_columns(subject_id=pl.lit(_stem(file)))


def _readable_files(folder: Path) -> list[Path]:
    """Without hidden files, and the lock files that Excel leaves."""
    files = (file for file in sorted(folder.iterdir()) if not file.name.startswith((".", "~$")))
    return [file for file in files if file.name.lower().endswith(READABLE_SUFFIXES)]


def _stem(file: Path) -> str:
    return Path(file.stem).stem if file.suffix.lower() == ".gz" else file.stem
