"""A MEDS folder: its shards, each subject's split, and the descriptions of its codes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from clef.datasets.splits import SPLIT_OF
from clef.errors import ClefError
from clef.tables.columns import require_column
from clef.tables.streaming import batches_of
from clef_recipes.variable_choice import number_in

log = logging.getLogger(__name__)

_BATCHES_JOINED = 4  # each batch has a cost for every code in it
_OPTIONAL_COLUMNS = {  # the standard's own, then those that its converters add
    "number": (["numeric_value"], pl.Float64),
    "text": (["text_value"], pl.String),
    "unit": (["unit", "units", "valueuom"], pl.Categorical),
    "table": (["table"], pl.String),
}


@dataclass(frozen=True)
class Shards:
    # subject_id, time, code, value, end and the optional columns. A subject lies in one scan.
    scans: list[pl.LazyFrame]
    splits: pl.DataFrame  # subject_id, split: every subject
    descriptions: pl.DataFrame  # code, description

    @classmethod
    def open(cls, folder: Path) -> "Shards":
        if folder.name == "data" and (folder.parent / "metadata").is_dir():
            folder = folder.parent
        data = folder / "data" if (folder / "data").is_dir() else folder
        files = sorted(f for f in data.rglob("*.parquet") if _is_shard(f.relative_to(data)))
        if not files:
            raise ClefError(
                f"There are no MEDS shards in {folder}. Name the folder that holds data/ and "
                "metadata/."
            )
        scans = [_scan(file) for file in files]
        by_folder = pl.concat(
            scan.select("subject_id")
            .drop_nulls()
            .unique()
            .with_columns(name=pl.lit(name, pl.String))
            for scan, name in zip(scans, _split_folders(files, data), strict=True)
        )
        splits = _splits(by_folder.collect(), folder / "metadata" / "subject_splits.parquet")
        return cls(scans, splits, _descriptions(folder / "metadata" / "codes.parquet"))

    def batches(self, wanted: pl.Expr, *columns: str) -> Iterator[pl.DataFrame]:
        for scan in self.scans:
            yield from batches_of(
                scan.filter(wanted).select("subject_id", "time", "code", *columns)
            )

    def whole_subjects(self, wanted: pl.Expr, *columns: str) -> Iterator[pl.DataFrame]:
        """Batches that never cut a subject, whose rows MEDS keeps together."""
        held: list[pl.DataFrame] = []
        for batch in self.batches(wanted, *columns):
            is_last = pl.col("subject_id") == pl.col("subject_id").last()
            if len(held) >= _BATCHES_JOINED and (earlier := batch.filter(~is_last)).height:
                yield pl.concat([*held, earlier], rechunk=True)
                held, batch = [], batch.filter(is_last)
            held.append(batch)
        yield pl.concat(held)


def _is_shard(path: Path) -> bool:
    return path.parts[0] != "metadata" and not any(part.startswith(".") for part in path.parts)


def _scan(file: Path) -> pl.LazyFrame:
    shard = pl.scan_parquet(file, glob=False)
    schema = shard.collect_schema()
    names = schema.names()
    for column in ("subject_id", "time", "code"):
        require_column(names, column, str(file), "MEDS 0.3.3 and later have it.")
    optional = {}
    for role, (spellings, dtype) in _OPTIONAL_COLUMNS.items():
        found = next((name for name in spellings if name in names), None)
        optional[role] = pl.col(found).cast(dtype, strict=False) if found else pl.lit(None, dtype)
    end = pl.col("end") if schema.get("end") == schema["time"] else pl.lit(None, schema["time"])
    number = pl.col("number").fill_nan(None)
    text = pl.when(number.is_null()).then("text")
    return shard.select(
        pl.col("subject_id").cast(pl.Int64),
        pl.col("time").dt.cast_time_unit("us"),
        pl.col("code").cast(pl.Categorical),
        **optional,
        end=end.dt.cast_time_unit("us"),
    ).with_columns(text=text, value=pl.coalesce(number, number_in(text)))


def _split_of(name: str) -> str | None:
    return SPLIT_OF.get("".join(filter(str.isalpha, name.lower())))


def _split_folders(files: list[Path], data: Path) -> list[str | None]:
    """The folder that names each shard's split, at any depth, as in held_out/site_a/0.parquet."""
    paths = [[p.removeprefix("split=") for p in f.relative_to(data).parts[:-1]] for f in files]
    depths = [depth for path in paths for depth, name in enumerate(path) if _split_of(name)]
    if not depths:
        return [None] * len(files)
    return [path[min(depths)] if len(path) > min(depths) else None for path in paths]


def _splits(by_folder: pl.DataFrame, listing: Path) -> pl.DataFrame:
    """Each subject's split, from the listing or else from its folder.

    MEDS allows any name. Subjects under one that Clef doesn't know are held out.
    """
    named = by_folder
    if listing.is_file():
        listed = pl.read_parquet(listing, glob=False).select("subject_id", listed="split")
        listed = listed.cast({"subject_id": pl.Int64, "listed": pl.String})
        named = by_folder.join(listed, "subject_id", "left").select(
            "subject_id", name=pl.coalesce("listed", "name")
        )
    sizes = named["name"].drop_nulls().value_counts().sort("count", "name", descending=True)
    known = {name: split for name in sizes["name"] if (split := _split_of(name))}
    others = {name: "test" for name in sizes["name"] if name not in known}
    if others and "train" not in known.values():
        others[next(iter(others))] = "train"  # the largest
    for name, split in others.items():
        log.info("Subjects of the split %r are used as %s.", name, split)
    # A subject may be listed twice. A known name then wins, and the most held out among those.
    order = pl.Enum(["train", "val", "test"])
    return named.group_by("subject_id").agg(
        split=pl.coalesce(
            pl.col("name").replace_strict(names, default=None, return_dtype=order).max()
            for names in (known, others)
        ).cast(pl.String)
    )


def _descriptions(path: Path) -> pl.DataFrame:
    empty = pl.DataFrame(schema={"code": pl.String, "description": pl.String})
    codes = pl.read_parquet(path, glob=False) if path.is_file() else empty
    if "description" not in codes.columns:
        return empty
    return codes.select(empty.columns).cast(empty.schema).group_by("code").min()
