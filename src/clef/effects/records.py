"""A dataset's subjects as the estimator reads them, a shard at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.datasets.shards import Shard
from clef.datasets.splits import group_numbers
from clef.datasets.trajectories import positions
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.schema import Schema

MOST_CLUSTERS = 1024  # more are pooled at random, which leaves the sandwich valid
MOST_SEPARATE_OUTCOMES = 64
VALUES_IN_MEMORY = 4_000_000


@dataclass(frozen=True)
class Records:
    """One shard. R rows, as in `Histories`."""

    histories: Histories  # without the variables that are estimated together
    together: np.ndarray  # [R, any] their values
    clusters: np.ndarray  # [N] each subject's
    seed: int

    @cached_property
    def doses(self) -> Doses:
        return Doses.recorded(self.histories)

    @cached_property
    def dose_rows(self) -> np.ndarray:
        """[C] the last row at or before each dose."""
        return self.histories.last_rows(self.doses.owner, self.doses.time)

    @cached_property
    def next_dose(self) -> np.ndarray:
        """[R] the first dose at or after each row."""
        return np.searchsorted(self.dose_rows, np.arange(len(self.histories.owners)))

    @cached_property
    def elapsed(self) -> np.ndarray:
        """[R] since the subject's first step."""
        rows, owners = self.histories.rows, self.histories.owners
        return (rows.times - rows.times[rows.offsets[owners] + 1]).clip(0)

    @cached_property
    def measured(self) -> np.ndarray:
        """[R, V]"""
        return self.histories.measured(np.arange(len(self.histories.owners)))

    def series(self, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows at which an outcome's variables were all measured, and their values there."""
        if len(variables) > 1:
            rows = np.flatnonzero(~np.isnan(self.together).any(1))
            return rows, self.together[rows]
        rows = np.flatnonzero(self.measured[:, variables[0]])
        return rows, self.histories.values[self.histories.latest[rows, variables[0]], None]


class Cohort:
    """Every subject of a dataset, but for a test split that its user named."""

    def __init__(self, dataset: Dataset, schema: Schema) -> None:
        self.dataset, self.schema = dataset, schema
        splits = ["train", "val"] + ["test"] * (not dataset.has_named_test)
        self._shards = [shard for split in splits for shard in dataset.shards(split)]
        self._subjects = dataset.subjects.filter(pl.col("split").is_in(splits))
        self._clusters = _clusters(self._subjects)
        self.subject_count, self.cluster_count = len(self._clusters), int(self._clusters.max()) + 1

        # Variables that are read as scores may be thousands. They share one regression,
        # with a column of outcomes for each.
        share = schema.scaling.share
        self._together = (share == share.max()) & schema.representation.has_scores
        if self._together.sum() <= MOST_SEPARATE_OUTCOMES:
            self._together[:] = False
        sizes = np.cumsum([0] + [shard.steps * len(share) for shard in self._shards[:-1]])
        self.sample = [self._read(s) for s in self._shards[: sizes.searchsorted(VALUES_IN_MEMORY)]]

    @property
    def sampled_share(self) -> float:
        return sum(len(records.clusters) for records in self.sample) / self.subject_count

    @property
    def outcomes(self) -> list[np.ndarray]:
        """The variables of each regression."""
        alone = list(np.flatnonzero(~self._together)[:, None])
        return alone + [np.flatnonzero(self._together)] * bool(self._together.any())

    def __iter__(self) -> Iterator[Records]:
        yield from self.sample
        yield from map(self._read, self._shards[len(self.sample) :])

    def _read(self, shard: Shard) -> Records:
        part = self.schema.align(shard.load(), self.dataset.variables)
        histories = Histories.of(part, self.schema, only=~self._together[None])
        together = np.insert(part.values[:, self._together], part.steps.offsets[:-1], np.nan, 0)
        places = positions(part.subjects["subject_id"], self._subjects["subject_id"])
        return Records(histories, together, self._clusters[places], shard.checksum)


def _clusters(subjects: pl.DataFrame) -> np.ndarray:
    groups = np.unique(group_numbers(subjects), return_inverse=True)[1]
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups] % MOST_CLUSTERS


def count_subjects(cell: np.ndarray, owner: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """How many distinct owners each cell of an array has."""
    size = int(np.prod(shape))
    return np.bincount(np.unique(owner * size + cell) % size, minlength=size).reshape(shape)
