"""A shard is a Parquet file with one row for each subject: cutting, writing and reading one."""

import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from clef.datasets.sorting import Rows, condition_order, median_grid, number_steps
from clef.datasets.trajectories import Timeline, Trajectories, offsets, offsets_of
from clef.errors import ClefError

_LISTS = ("steps.time", "steps.values", "conditions.time", "conditions.code", "conditions.dose")
_ENDS = "conditions.end"  # only in a dataset that has any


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
            rows.drop(*_LISTS, _ENDS, strict=False),
            Timeline(_offsets(rows["steps.time"]), times.to_numpy(writable=True)),
            values.to_numpy(writable=True).reshape(len(times), -1),
            Timeline(_offsets(rows["conditions.time"]), given_at.to_numpy(writable=True)),
            codes.cast(pl.String).rename("code"),
            doses.to_numpy(writable=True),
            _flat(rows[_ENDS]).to_numpy(writable=True) if _ENDS in rows else None,
        )


@dataclass(frozen=True)
class WrittenShard:
    """What the dataset's manifest needs to know of a shard that was just written."""

    path: Path
    split: str
    checksum: int
    digest: str  # of the content, whatever library wrote the file
    steps: np.ndarray  # how many each subject has
    values: int  # how many measurements it holds
    codes: np.ndarray  # the indices of those that occur
    subjects_with_code: np.ndarray  # how many have each of those codes


def shard_path(folder: Path, split: str, index: int) -> Path:
    return folder / split / f"{index:05d}.parquet"


def cut_shards(
    subjects: pl.DataFrame, events: Rows, given: Rows, codes: pl.Series, width: int, most_steps: int
) -> Iterator[tuple[Trajectories, np.ndarray]]:
    """The subjects in as few shards as hold them, each with its conditions' indices in `codes`.

    `width` is the number of variables. A subject with more than `most_steps` is a shard alone.
    """
    step, firsts = number_steps(events.subject, events.time)
    steps = Timeline(offsets_of(events.subject[firsts], len(subjects)), events.time[firsts])
    order = condition_order(*given)
    conditions = Timeline(offsets_of(given.subject, len(subjects)), given.time[order])
    start = 0
    while start < len(subjects):
        low = steps.offsets[start]
        stop = max(start + 1, int(steps.offsets.searchsorted(low + most_steps, "right")) - 1)
        high = steps.offsets[stop]
        own = slice(None) if stop - start == len(subjects) else (step >= low) & (step < high)
        rows = order[conditions.offsets[start] : conditions.offsets[stop]]
        code_indices = given.item[rows]
        shard = Trajectories(
            subjects[start:stop],
            steps.slice(start, stop),
            median_grid(step[own] - low, events.item[own], events.value[own], (high - low, width)),
            conditions.slice(start, stop),
            codes.gather(code_indices),
            given.value[rows],
            None if given.end is None else given.end[rows],
        )
        yield shard, code_indices
        start = stop


def write_shard(shard: Trajectories, code_indices: np.ndarray, path: Path) -> WrittenShard:
    steps, conditions = shard.steps, shard.conditions
    timelines = (steps.offsets, steps.times, conditions.offsets, conditions.times)
    digest = hashlib.sha256()
    for array in (*timelines, shard.values, code_indices, shard.doses, shard.ends):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    # Each pair of a code and a subject, as one number, counts once.
    pairs = np.sort(code_indices.astype(np.int64) * len(shard) + conditions.owners)
    distinct = pairs[np.diff(pairs, prepend=-1) > 0]
    codes, subjects_with_code = np.unique(distinct // len(shard), return_counts=True)
    return WrittenShard(
        path=path,
        split=shard.subjects["split"][0],
        checksum=write_checked(_shard_rows(shard), path),
        digest=digest.hexdigest(),
        steps=steps.lengths,
        values=shard.values.size - int(np.count_nonzero(np.isnan(shard.values))),
        codes=codes,
        subjects_with_code=subjects_with_code,
    )


def _shard_rows(trajectories: Trajectories) -> pl.DataFrame:
    """Each subject's static features, and lists of its steps and conditions."""
    steps, conditions = trajectories.steps, trajectories.conditions
    lists: list[tuple[np.ndarray, np.ndarray | pl.Series]] = [
        (steps.offsets, steps.times),
        (steps.offsets * trajectories.values.shape[1], trajectories.values.reshape(-1)),
        (conditions.offsets, conditions.times),
        (conditions.offsets, trajectories.codes),
        (conditions.offsets, trajectories.doses),
    ]
    if trajectories.ends is not None:
        lists.append((conditions.offsets, trajectories.ends))
    return trajectories.subjects.with_columns(
        as_lists(pl.Series(name, flat), bounds)
        for name, (bounds, flat) in zip((*_LISTS, _ENDS), lists, strict=False)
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
