"""A folder of a PhysioNet database's tables."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from clef.data.columns import require_column
from clef.errors import ClefError
from clef_recipes.funnel import Sifted, funnel, merged

log = logging.getLogger(__name__)

BATCH_ROWS = 250_000
_SUFFIXES = (".csv.gz", ".csv", ".parquet")  # where a table is there twice, the later one wins
Schema = Mapping[str, Any]  # column names to polars types


@dataclass(frozen=True)
class Database:
    title: str
    folder: Path
    files: dict[str, Path]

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

    def scan(self, name: str, schema: Schema) -> pl.LazyFrame:
        """These columns of a table, under lower-case names. An absent table has no rows."""
        if name not in self.files:
            log.info("%s has no %s table, so it is left out.", self.folder, name)
            return pl.LazyFrame(schema=schema)
        path = self.files[name]
        stored = path.suffix.lower() == ".parquet"
        try:
            header = pl.scan_parquet(path, glob=False) if stored else _scan_csv(path, {})
            names = header.collect_schema().names()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise ClefError(f"{path} is empty or damaged ({error}). Download it again.") from None
        fix = f"Use the table as {self.title} publishes it."
        found = {column: require_column(names, column, str(path), fix) for column in schema}
        frame = header if stored else _scan_csv(path, {found[c]: schema[c] for c in schema})
        return frame.select(pl.col(found[c]).cast(schema[c]).alias(c) for c in schema)

    def sift(self, name: str, schema: Schema, steps: Callable[[Sifted], Sifted]) -> Sifted:
        """Stream a table through `steps` in batches, holding only what they keep."""
        rows = self.scan(name, schema)
        try:
            read = rows.collect_batches(chunk_size=BATCH_ROWS)
            batches = [steps(funnel(name, batch)) for batch in read]
        except (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError, OSError) as error:
            reason = str(error).splitlines()[0]
            raise ClefError(
                f"{self.files[name]} is damaged: {reason}. Download it again."
            ) from None
        return merged(batches or [steps(funnel(name, pl.DataFrame(schema=schema)))])

    def read(self, name: str, schema: Schema) -> pl.DataFrame:
        return self.sift(name, schema, lambda whole: whole).rows


def _scan_csv(path: Path, types: Schema) -> pl.LazyFrame:
    return pl.scan_csv(path, schema_overrides=types, infer_schema=False, glob=False)
