"""A folder of a PhysioNet database's tables."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.tables.blocks import UNREADABLE, blocks, opened
from clef.tables.columns import find_column, require_column
from clef.tables.conversions import as_times
from clef.tables.parallel import in_parallel
from clef.tables.streaming import batches_of, store_batches
from clef.tables.summary import Pipeline, Summary
from clef.tables.unusable import are_few

log = logging.getLogger(__name__)

_SUFFIXES = (".csv.gz", ".csv", ".parquet")  # where a table is there twice, the later one wins
Schema = Mapping[str, Any]  # column names to polars types
Batches = Iterator[Callable[[], pl.DataFrame]]  # each is parsed by the thread that works on it
_MISSING = ["", "NA", "NaN", "NULL", "\\N"]  # as R, pandas and SQL write it
_ROWS = "all rows"


@dataclass(frozen=True)
class Database:
    title: str
    folder: Path
    files: dict[str, Path]
    block_bytes: int = 0  # of CSV at a time, where that should be more than usual
    summary: Summary = field(default_factory=Summary)  # of every table read so far

    @classmethod
    def open(
        cls, raw: str | Path, title: str, required: tuple[str, ...], block_bytes: int = 0
    ) -> "Database":
        """Find tables by name in any letter case, flat or under hosp/ and icu/."""
        folder = Path(raw)
        paths = [
            path for part in ("hosp", "icu", ".") for path in sorted((folder / part).glob("*"))
        ]
        files = {
            path.name.lower().removesuffix(suffix): path
            for suffix in _SUFFIXES
            for path in paths
            if path.name.lower().endswith(suffix)
        }
        if missing := [f"{name}.csv.gz" for name in required if name not in files]:
            raise ClefError(
                f"{title}'s {', '.join(missing)} can't be found in {folder}.\n"
                "Put PhysioNet's files there (.csv or .csv.gz), name the folder that has them, "
                "or add --demo to download the open demo."
            )
        return cls(title, folder, files, block_bytes)

    def require_any(self, names: Sequence[str], option: str) -> None:
        tables = " and ".join(f"{name}.csv.gz" for name in names)
        if not any(Path(name).name.lower() in self.files for name in names):
            raise ClefError(
                f"{option} reads {self.title}'s {tables}, which can't be found in {self.folder}.\n"
                f"Put PhysioNet's files there, or leave out {option}."
            )

    def read(
        self,
        name: str,
        schema: Schema,
        *pipelines: Pipeline,
        columns: Sequence[str] | None = None,
        defaults: Mapping[str, object] | None = None,
    ) -> pl.LazyFrame:
        """Read the `schema` of a table through the pipelines. An absent table has no rows.

        `columns` are those to return. `defaults` fills each column that the table may lack.
        """
        if name not in self.files:
            log.info("%s has no %s table, so it is left out.", self.folder, name)
            empty = [pl.DataFrame(schema=schema)]
            return self.summary.apply(name, empty, *pipelines, columns=columns)
        path, unreadable = self.files[name], list[Counter[str]]()
        reader = self._parquet if path.suffix.lower() == ".parquet" else self._csv

        def kept(load: Callable[[], pl.DataFrame]) -> pl.DataFrame:
            written = load()
            rows = _typed(written, schema, str(path))
            lost = {c: rows[c].null_count() - written[c].null_count() for c in schema}
            unreadable.append(Counter({**lost, _ROWS: rows.height}))
            self.summary.add(name, "read", rows.height)
            return self.summary.apply_at_once(name, rows, *pipelines, columns=columns)

        try:
            table = store_batches(in_parallel(kept, reader(path, schema, defaults or {})))
        except UNREADABLE as error:
            reason = str(error).splitlines()[0]
            raise ClefError(
                f"Can't read {path}: {reason}. If it is damaged, download it again."
            ) from error
        self._count_unreadable(name, sum(unreadable, Counter()))
        return table

    def distinct(
        self, name: str, schema: Schema, defaults: Mapping[str, object] | None = None
    ) -> pl.DataFrame:
        """The distinct rows of these columns, where there are few. The summary omits them."""
        uncounted = replace(self, summary=Summary())
        rows = uncounted.read(name, schema, lambda rows: rows.unique(), defaults=defaults)
        return rows.unique().collect()

    def _count_unreadable(self, name: str, cells: Counter[str]) -> None:
        rows = cells.pop(_ROWS, 0)
        for column, count in cells.items():
            if not are_few(count, rows):
                raise ClefError(
                    f"In {self.files[name]}, {column} can't be read in {count:,} of {rows:,} rows. "
                    f"Use the table as {self.title} publishes it."
                )
            self.summary.add(name, f"unreadable {column}, taken as empty", count)

    def _parquet(self, path: Path, schema: Schema, defaults: Mapping[str, object]) -> Batches:
        rows = pl.scan_parquet(path, glob=False)
        columns = self._columns(rows.collect_schema().names(), path, schema, defaults)
        present = rows.with_columns(**columns).select(*schema)
        return (batch.fill_nan(None).clone for batch in batches_of(present))

    def _csv(self, path: Path, schema: Schema, defaults: Mapping[str, object]) -> Batches:
        with opened(path) as file:
            names = pl.read_csv(file.readline(), encoding="utf8-lossy").columns
            columns = self._columns(names, path, schema, defaults)
            # The CSV reader takes eight times as long over a time as `_as_times` does.
            quick = {c: dtype for c, dtype in schema.items() if not dtype.is_temporal()}
            typed = {find_column(names, c, str(path)): dtype for c, dtype in quick.items()}

            def parse(block: bytes, **options: Any) -> pl.DataFrame:
                rows = pl.scan_csv(block, has_header=False, raise_if_empty=False, **options)
                return rows.with_columns(**columns).select(*schema).collect(engine="in-memory")

            def load(block: bytes) -> pl.DataFrame:
                try:
                    return parse(block, schema={n: typed.get(n, pl.String) for n in names})
                except pl.exceptions.ComputeError:
                    # Text converts more slowly, so it is only for blocks unlike PhysioNet's.
                    text = dict.fromkeys(names, pl.String)
                    return parse(block, schema=text, encoding="utf8-lossy", null_values=_MISSING)

            for block in blocks(file, b'"', b"", self.block_bytes):
                yield partial(load, block)

    def _columns(
        self, names: list[str], path: Path, schema: Schema, defaults: Mapping[str, object]
    ) -> dict[str, pl.Expr]:
        """Each column under the file's own spelling, or else its default."""
        fix = f"Use the table as {self.title} publishes it."
        return {
            column: pl.lit(defaults[column], dtype)
            if column in defaults and not find_column(names, column, str(path))
            else pl.col(require_column(names, column, str(path), fix))
            for column, dtype in schema.items()
        }


def _typed(rows: pl.DataFrame, schema: Schema, label: str) -> pl.DataFrame:
    """The published types, from those that pandas or a spreadsheet left. Bad cells become null."""
    changed = [name for name in schema if rows.schema[name] != schema[name]]
    return rows.with_columns(_converted(rows[name], schema[name], label) for name in changed)


def _converted(cells: pl.Series, dtype: Any, label: str) -> pl.Series:
    if not cells.count():
        return pl.Series(cells.name, dtype=dtype).extend_constant(None, len(cells))
    if dtype.is_numeric():
        numbers = cells if cells.dtype.is_numeric() else cells.cast(pl.String).str.strip_chars()
        return numbers.cast(pl.Float64, strict=False).cast(dtype, strict=False)
    if dtype.is_temporal():
        return _as_times(cells, label).cast(dtype)
    if cells.dtype.is_numeric() and cells.name == "icd_code":
        raise ClefError(
            f"In {label}, icd_code holds numbers, so codes such as 0389 have lost their zeros. "
            "Convert the table again with that column as text, or use the CSV file."
        )
    text = cells.cast(pl.String)
    return (text.str.strip_suffix(".0") if cells.dtype.is_float() else text).cast(dtype)


def _as_times(cells: pl.Series, label: str) -> pl.Series:
    if cells.dtype == pl.String:
        published = cells.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
        if published.count() == cells.count():
            return published
    frame = cells.to_frame()
    times = frame.select(as_times(frame, cells.name, label).alias(cells.name)).to_series()
    if not times.dtype.is_temporal():
        raise ClefError(f"In {label}, {cells.name} holds numbers, where it should hold times.")
    return times.dt.replace_time_zone(None)


def count_later_stays(stays: pl.DataFrame, patient: str, summary: Summary, table: str) -> None:
    later = stays.height - stays[patient].n_unique()
    summary.add(table, "later stays, grouped with the first", later)
