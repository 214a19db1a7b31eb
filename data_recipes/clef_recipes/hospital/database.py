"""A folder of a PhysioNet database's tables."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.tables.blocks import UNREADABLE, blocks, opened
from clef.tables.columns import find_column, require_column
from clef.tables.conversions import Frame
from clef.tables.streaming import batches_of
from clef_recipes.pipeline import Pipeline, Summary

log = logging.getLogger(__name__)

_SUFFIXES = (".csv.gz", ".csv", ".parquet")  # where a table is there twice, the later one wins
Schema = Mapping[str, Any]  # column names to polars types


@dataclass(frozen=True)
class Database:
    title: str
    folder: Path
    files: dict[str, Path]
    summary: Summary = field(default_factory=Summary)  # of every table read so far

    @classmethod
    def open(cls, raw: str | Path, title: str, required: tuple[str, ...]) -> "Database":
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
        return cls(title, folder, files)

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
        path = self.files[name]
        reader = self._parquet if path.suffix.lower() == ".parquet" else self._csv
        try:
            batches = reader(path, schema, defaults or {})
            return self.summary.apply(name, batches, *pipelines, columns=columns)
        except UNREADABLE as error:
            reason = str(error).splitlines()[0]
            raise ClefError(
                f"Can't read {path}: {reason}. If it is damaged, download it again."
            ) from error

    def distinct(
        self, name: str, schema: Schema, defaults: Mapping[str, object] | None = None
    ) -> pl.DataFrame:
        """The distinct rows of these columns, where there are few. The summary omits them."""
        uncounted = replace(self, summary=Summary())
        rows = uncounted.read(name, schema, lambda rows: rows.unique(), defaults=defaults)
        return rows.unique().collect()

    def _parquet(
        self, path: Path, schema: Schema, defaults: Mapping[str, object]
    ) -> Iterator[Frame]:
        rows = pl.scan_parquet(path, glob=False)
        columns = self._columns(rows.collect_schema().names(), path, schema, defaults)
        return batches_of(rows.select(columns[c].cast(schema[c]).alias(c) for c in schema))

    def _csv(self, path: Path, schema: Schema, defaults: Mapping[str, object]) -> Iterator[Frame]:
        with opened(path) as file:
            names = pl.read_csv(file.readline()).columns
            columns = self._columns(names, path, schema, defaults)
            typed = {find_column(names, c, str(path)): dtype for c, dtype in schema.items()}
            types = {name: typed.get(name, pl.String) for name in names}
            for block in blocks(file, b'"', b""):
                yield pl.scan_csv(block, has_header=False, schema=types).select(**columns)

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


def count_later_stays(stays: pl.DataFrame, patient: str, summary: Summary, table: str) -> None:
    later = stays.height - stays[patient].n_unique()
    summary.add(table, "later stays, grouped with the first", later)
