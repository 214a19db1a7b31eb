"""Trajectories on disk: a Parquet file with one row for each subject."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from clef.datasets.trajectories import Timeline, Trajectories, offsets
from clef.errors import ClefError

_LISTS = ("steps.time", "steps.values", "conditions.time", "conditions.code", "conditions.dose")


@dataclass(frozen=True)
class Shard:
    path: Path
    subjects: int
    steps: int
    checksum: int

    def load(self) -> Trajectories:
        rows = read_checked(self.path, self.checksum)
        times, values, given_at, codes, doses = (_flat(rows[name]) for name in _LISTS)
        return Trajectories(
            rows.drop(_LISTS),
            Timeline(_offsets(rows["steps.time"]), times.to_numpy(writable=True)),
            values.to_numpy(writable=True).reshape(len(times), -1),
            Timeline(_offsets(rows["conditions.time"]), given_at.to_numpy(writable=True)),
            codes.cast(pl.String).rename("code"),
            doses.to_numpy(writable=True),
        )


def shard_path(folder: Path, split: str, index: int) -> Path:
    return folder / split / f"{index:05d}.parquet"


def shard_rows(trajectories: Trajectories) -> pl.DataFrame:
    """Each subject's static features, and lists of its steps and conditions."""
    steps, conditions = trajectories.steps, trajectories.conditions
    lists: list[tuple[np.ndarray, np.ndarray | pl.Series]] = [
        (steps.offsets, steps.times),
        (steps.offsets * trajectories.values.shape[1], trajectories.values.reshape(-1)),
        (conditions.offsets, conditions.times),
        (conditions.offsets, trajectories.codes),
        (conditions.offsets, trajectories.doses),
    ]
    return trajectories.subjects.with_columns(
        as_lists(pl.Series(name, flat), bounds)
        for name, (bounds, flat) in zip(_LISTS, lists, strict=True)
    )


def write_checked(frame: pl.DataFrame, path: Path) -> int:
    """Write Parquet, and return the checksum that `read_checked` needs."""
    frame.write_parquet(path, compression_level=1, statistics=False)
    return zlib.crc32(path.read_bytes())


def read_checked(path: Path, checksum: int) -> pl.DataFrame:
    content = path.read_bytes() if path.is_file() else None
    if content is None or zlib.crc32(content) != checksum:
        raise ClefError(
            f"{path} is missing, cut short or changed. Copy the dataset again, or make it again "
            "with `clef prepare`."
        )
    return pl.read_parquet(content)


def as_lists(flat: pl.Series, bounds: np.ndarray) -> pl.Expr:
    starts, lengths = pl.lit(pl.Series(bounds[:-1])), pl.lit(pl.Series(np.diff(bounds)))
    lists = pl.lit(flat.to_physical().implode()).list.slice(starts, lengths)
    if flat.dtype == pl.Categorical:  # a slice would lose the type
        return lists.list.eval(pl.element().cat.to(flat.dtype))
    return lists


def _flat(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False)


def _offsets(lists: pl.Series) -> np.ndarray:
    return offsets(lists.list.len().to_numpy())
