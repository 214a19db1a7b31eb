"""What the peers learn from: pairs to train on, and what is known at each pair's origin.

Shapes: S steps, V variables, Q questions (an origin and a time), N targets.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from peers.protocol import Steps, Targets

COMMON_CONDITIONS = 60
ORIGINS_PER_TARGET = 6
MOST_PAIRS = 150_000


def training_targets(steps: Steps, mode: str, warmup: int, rng: np.random.Generator) -> Targets:
    """Immediate: every next step. Delayed: the protocol's pairs, and random earlier origins."""
    pairs = steps.scored("train", "immediate", warmup=1)
    if mode == "delayed":
        later = pairs[1].repeat(np.clip(MOST_PAIRS // pairs.shape[1], 1, ORIGINS_PER_TARGET))
        drawn = np.stack([later - 1 - rng.integers(steps.position[later]), later])
        pairs = np.unique(np.hstack([drawn, steps.scored("train", mode, warmup)]), axis=1)
    return steps.targets(pairs)


@dataclass(frozen=True)
class Encoding:
    """What is fixed at training time, as plain data."""

    medians: list[float]
    logged: list[bool]
    codes: list[str]
    categories: dict[str, list[str]]

    @classmethod
    def fit(cls, steps: Steps) -> "Encoding":
        trained_on = np.flatnonzero(steps.subjects["split"] == "train").tolist()
        counts = steps.conditions.filter(pl.col("owner").is_in(trained_on))["code"].value_counts()
        text = _statics(steps).select(pl.col(pl.String))
        return cls(
            steps.medians.tolist(),
            # Judged over all splits only so that no logarithm meets a zero.
            (np.nanmin(steps.values, axis=0) > 0).tolist(),
            counts.sort("count", "code", descending=True)["code"].to_list()[:COMMON_CONDITIONS],
            {column.name: sorted(column.drop_nulls().unique()) for column in text},
        )


@dataclass(frozen=True)
class Features:
    """A level is a value, or its logarithm where the variable is always positive."""

    steps: Steps
    encoding: Encoding

    @cached_property
    def levels(self) -> np.ndarray:
        """[S, V] NaN where not measured."""
        return self.to_levels(self.steps.values)

    @cached_property
    def last(self) -> np.ndarray:
        """[S, V] the last level, or else the training median's."""
        medians = self.to_levels(np.float32(self.encoding.medians))
        return np.where(self.steps.latest < 0, medians, self._carried(self.levels))

    @cached_property
    def history(self) -> np.ndarray:
        """[S, V, 4] last level, last change, distance from the subject's mean, and staleness."""
        steps, level = self.steps, self._carried(self.levels)
        before = np.where(steps.position[:, None] > 0, np.roll(level, 1, axis=0), np.nan)
        total, count = map(self._running, (np.nan_to_num(self.levels), ~np.isnan(self.levels)))
        measured_at = np.where(steps.latest < 0, np.nan, steps.time[steps.latest])
        parts = [
            level,
            self._carried(self.levels - before),
            level - total / np.maximum(count, 1),
            steps.time[:, None] - measured_at,
        ]
        return np.stack(parts, axis=2, dtype=np.float32)

    @cached_property
    def statics(self) -> np.ndarray:
        """[subjects, any], with categories numbered."""
        numbered = _statics(self.steps).with_columns(
            pl.col(name).cast(pl.Enum(known), strict=False).to_physical()
            for name, known in self.encoding.categories.items()
        )
        columns = [column.cast(pl.Float32).to_numpy() for column in numbered]
        return np.float32(columns).reshape(len(columns), self.steps.subjects.height).T

    def times_since(self, owner: np.ndarray, time: np.ndarray) -> np.ndarray:
        """[Q, codes] how long strictly before each time a common code was last given.

        The questions come in order of owner and time.
        """
        codes = self.encoding.codes
        given = (
            self.steps.conditions.with_columns(pl.col("code").cast(pl.Enum(codes), strict=False))
            .drop_nulls("code")
            .with_row_index("number", offset=1)
        )
        asked = pl.DataFrame({"owner": owner, "time": time}).with_row_index("question")
        first_felt = given.join_asof(
            asked,
            on="time",
            by="owner",
            strategy="forward",
            allow_exact_matches=False,
            check_sortedness=False,
        ).drop_nulls("question")
        latest = np.zeros((len(time), len(codes)), dtype=np.uint32)
        question, code, number = (
            first_felt.select("question", pl.col("code").to_physical(), "number").to_numpy().T
        )
        np.maximum.at(latest, (question, code), number)
        np.maximum.accumulate(latest, out=latest)
        is_own = np.append(-1, given["owner"])[latest] == owner[:, None]
        since = time[:, None] - np.append(np.nan, given["time"])[latest]
        return np.where(is_own, since, np.nan).astype(np.float32)

    def to_levels(self, values: np.ndarray) -> np.ndarray:
        return np.log(values, out=values.copy(), where=self.encoding.logged)

    def to_values(self, levels: np.ndarray, variable: np.ndarray | slice) -> np.ndarray:
        return np.exp(levels, out=levels.copy(), where=np.array(self.encoding.logged)[variable])

    def _carried(self, grid: np.ndarray) -> np.ndarray:
        latest = self.steps.latest
        return np.where(latest < 0, np.nan, np.take_along_axis(grid, latest, axis=0))

    def _running(self, grid: np.ndarray) -> np.ndarray:
        total = grid.cumsum(axis=0, dtype=np.float64)
        return total - (total - grid)[self.steps.first]


def _statics(steps: Steps) -> pl.DataFrame:
    return steps.subjects.drop("subject_id", "split", "group", strict=False)
