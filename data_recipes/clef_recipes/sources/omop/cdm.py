"""A folder of OMOP tables, as databases and Athena export them."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.tables.blocks import UNREADABLE, blocks, opened
from clef.tables.columns import find_column, require_column
from clef.tables.conversions import as_numbers, as_text, as_times
from clef.tables.parallel import in_parallel
from clef.tables.reading import READABLE_SUFFIXES, read_table
from clef.tables.streaming import batches_of, store_batches
from clef.tables.summary import Pipeline, Summary

log = logging.getLogger(__name__)

ID, NUMBER, TEXT, TIME = pl.Int64, pl.Float64, pl.String, pl.Datetime("us")
# As in MEASUREMENT.csv, cdm.measurement.tsv and measurement_000000000003.csv.gz.
_TABLE_NAME = re.compile(r"(?:\w+\.|cdm_|omop_)?([a-z_]*[a-z])(?:[_.-]?\d+)*(?:\.snappy)?")
_BLOCK_BYTES = 6 << 20  # the CDM's rows are long
_EMPTY = ["", "NULL", "\\N"]  # but not NA, which as a source value is sodium
_NEVER_IN_TEXT = b"\xff"


@dataclass(frozen=True)
class Column:
    name: str  # in the CDM
    dtype: Any
    required: bool = False


@dataclass(frozen=True)
class Cdm:
    folder: Path
    files: dict[str, list[Path]]  # each table's file, or its parts
    summary: Summary = field(default_factory=Summary)

    @classmethod
    def open(cls, raw: str | Path, required: Sequence[str], vocabulary: Path | None) -> "Cdm":
        """The vocabulary may be beside the other tables, or in a folder such as `vocab`."""
        folder = Path(raw)
        files = _find_tables(folder)
        if missing := [name.upper() for name in required if name not in files]:
            raise ClefError(
                f"OMOP's {' and '.join(missing)} can't be found in {folder}. Name the folder that "
                f"has the CDM's tables, such as {missing[0]}.csv or {missing[0].lower()}.parquet."
            )
        if vocabulary is not None:
            if "concept" not in (given := _find_tables(Path(vocabulary))):
                raise ClefError(f"The vocabulary's CONCEPT table can't be found in {vocabulary}.")
            return cls(folder, given | {n: f for n, f in files.items() if not _in_vocabulary(n)})
        for inner in folder.glob("[Vv][Oo][Cc][Aa][Bb]*/"):
            files = _find_tables(inner) | files
        return cls(folder, files)

    def read(
        self,
        table: str,
        columns: Mapping[str, Column],
        *pipelines: Pipeline,
        keep: Sequence[str] | None = None,
    ) -> pl.LazyFrame:
        """These columns, under their keys, through the pipelines. An absent table has no rows."""
        summary = Summary() if _in_vocabulary(table) else self.summary
        files = self.files.get(table, [])
        place = str(files[0].parent / table if len(files) > 1 else next(iter(files), table))
        empty = pl.DataFrame(schema={key: column.dtype for key, column in columns.items()})
        batches = (batch for file in files for batch in _batches(file, columns))

        def kept(load: Callable[[], pl.DataFrame]) -> pl.DataFrame:
            rows = pl.DataFrame({c.name: _as_type(c, columns[c.name], place) for c in load()})
            summary.add(table, "read", rows.height)
            return summary.apply_at_once(table, rows, *pipelines, columns=keep)

        try:
            return store_batches(in_parallel(kept, batches if files else [empty.clone]))
        except UNREADABLE as error:
            raise ClefError(f"Can't read {place}: {str(error).splitlines()[0]}") from error


def _in_vocabulary(table: str) -> bool:
    return table in ("concept", "concept_ancestor", "drug_strength")


def _suffix(path: Path) -> str | None:
    return next((s for s in READABLE_SUFFIXES if path.name.lower().endswith(s)), None)


def _find_tables(folder: Path) -> dict[str, list[Path]]:
    """Each table's files. Where it is there in two formats, one of them is read."""
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("*")):
        if match := _TABLE_NAME.fullmatch(path.name.lower().removesuffix(_suffix(path) or "")):
            parts = sorted(path.rglob("[!._]*")) if path.is_dir() else [path]
            found.setdefault(match[1], []).extend(p for p in parts if p.is_file() and _suffix(p))
    tables = {}
    for name, paths in found.items():
        if paths := [path for path in paths if path.stat().st_size]:
            best = min(map(_suffix, paths), key=READABLE_SUFFIXES.index)
            tables[name] = [path for path in paths if _suffix(path) == best]
    return tables


def _batches(path: Path, columns: Mapping[str, Column]) -> Iterator[Callable[[], pl.DataFrame]]:
    """For each batch, a function that loads it, so that threads share the work.

    Text with commas or tabs is read here, and any other file by `read_table`. That reader
    keeps every column, and refuses the bare quotes in Athena's concept names.
    """
    with opened(path) as file:
        header = file.readline(10_000).decode("utf-8-sig", "replace")
        separator = "\t" if "\t" in header else ","
        names = [name.strip('" \r\n') for name in header.split(separator)]
        if not all(re.fullmatch(r"\w*", name) for name in names):
            rows = read_table(path, path.name)
            wanted = _selection(rows.collect_schema().names(), path, columns)
            yield from (batch.clone for batch in batches_of(rows.select(wanted)))
            return
        quoted = separator == "," or '"' in header
        wanted = _selection(names, path, columns)
        numeric = {c.name: c.dtype for c in columns.values() if c.dtype.is_numeric()}

        def parse(block: bytes, **options: Any) -> pl.DataFrame:
            rows = pl.scan_csv(
                block,
                has_header=False,
                separator=separator,
                quote_char='"' if quoted else None,
                raise_if_empty=False,
                **options,
            )
            return rows.select(wanted).collect(engine="in-memory").rechunk()

        def load(block: bytes) -> pl.DataFrame:
            try:
                return parse(block, schema={n: numeric.get(n.lower(), TEXT) for n in names})
            except pl.exceptions.ComputeError:
                # Reading everything as text takes twice as long, so only untidy blocks pay for it.
                text = dict.fromkeys(names, TEXT)
                return parse(block, schema=text, null_values=_EMPTY, encoding="utf8-lossy")

        for block in blocks(file, b'"' if quoted else _NEVER_IN_TEXT, b"", _BLOCK_BYTES):
            yield partial(load, block)


def _selection(names: list[str], path: Path, columns: Mapping[str, Column]) -> list[pl.Expr]:
    selected = []
    for key, column in columns.items():
        if column.required:
            require_column(names, column.name, str(path), "OMOP CDM 5.3 and 5.4 have it.")
        found = find_column(names, column.name, str(path))
        selected.append((pl.col(found) if found else pl.lit(None, column.dtype)).alias(key))
    return selected


def _as_type(cells: pl.Series, column: Column, place: str) -> pl.Series:
    """The CDM's own spelling is tried first, because it needs no checks and is the usual one."""
    dtype = column.dtype
    if cells.dtype == dtype == TEXT:
        return cells.set(cells.is_in(_EMPTY).fill_null(False), None)
    if cells.dtype == dtype or cells.dtype == pl.Null:
        return cells.cast(dtype)
    if cells.dtype == TEXT:
        layout = "%Y-%m-%d" if column.name.endswith("_date") else "%Y-%m-%d %H:%M:%S"
        if dtype == TIME:
            plain = cells.str.to_datetime(layout, time_unit="us", strict=False)
        else:
            plain = cells.cast(dtype, strict=False)
        if plain.null_count() == cells.null_count():
            return plain
    frame = cells.to_frame(column.name)
    if dtype == TEXT:
        return frame.select(as_text(frame, column.name, place)).to_series()
    if dtype != TIME:
        return _as_number(frame, column, place)
    if not cells.dtype.is_temporal():
        frame = frame.select(as_times(frame, column.name, place))
    times = frame.to_series()
    if times.count() and not times.dtype.is_temporal():
        raise ClefError(f"Column {column.name!r} of {place} holds {cells[0]!r}. Give it dates.")
    return (times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times).cast(TIME)


def _as_number(frame: pl.DataFrame, column: Column, place: str) -> pl.Series:
    cells = frame.to_series()
    if cells.dtype.is_numeric():
        return cells.cast(column.dtype, strict=False)
    numbers = frame.select(as_numbers(frame, column.name, place)).to_series()
    numbers = numbers.cast(column.dtype, strict=False)
    # A float would round an id of 19 digits.
    return cells.cast(TEXT).cast(column.dtype, strict=False).fill_null(numbers)
