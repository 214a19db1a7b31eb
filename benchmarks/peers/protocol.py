"""The peers' view of a cohort, and the targets and score that `clef evaluate` would give them.

Shapes: S steps of all subjects, V variables, P pairs of an origin step and a target step.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

if TYPE_CHECKING:
    from clef import Dataset

MODES = ("immediate", "delayed")


def relative_mae(errors: np.ndarray, naive: np.ndarray) -> float:
    """From each variable's summed absolute errors [V], and the last value's."""
    return float(np.mean(errors[naive > 0] / naive[naive > 0]))


class Targets(NamedTuple):
    """[N] each: a variable measured at a step, to be forecast from an earlier step."""

    origin: np.ndarray
    step: np.ndarray
    variable: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Targets":
        return Targets(*(column[rows] for column in self))

    def in_parts(self, size: int = 4096) -> Iterator["Targets"]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self.step), size))

    def at_most(self, count: int, rng: np.random.Generator) -> "Targets":
        if len(self.step) <= count:
            return self
        return self.take(np.sort(rng.choice(len(self.step), count, replace=False)))


@dataclass(frozen=True)
class Steps:
    """Every step of every subject, in order. An `owner` is a row of `subjects`."""

    variables: list[str]
    subjects: pl.DataFrame
    owner: np.ndarray  # [S]
    time: np.ndarray  # [S]
    values: np.ndarray  # [S, V], NaN where not measured
    conditions: pl.DataFrame  # owner, time, code, in that order

    @classmethod
    def of_tables(
        cls, events: pl.DataFrame, conditions: pl.DataFrame, subjects: pl.DataFrame
    ) -> "Steps":
        """From long tables with numeric times and no repeated measurement."""
        owners = subjects.select("subject_id").with_row_index("owner")
        wide = events.pivot("variable", index=["subject_id", "time"], values="value")
        variables = sorted(wide.columns[2:])
        wide = wide.join(owners, "subject_id").sort("owner", "time")
        given = conditions.join(owners, "subject_id").select("owner", "time", "code")
        return cls(
            variables,
            subjects,
            wide["owner"].to_numpy(),
            wide["time"].to_numpy(),
            wide[variables].cast(pl.Float32).to_numpy(order="c"),
            given.sort("owner", "time"),
        )

    @classmethod
    def of_dataset(cls, dataset: "Dataset") -> "Steps":
        splits = ("train", "val", "test")
        parts = [shard.load() for split in splits for shard in dataset.shards(split)]

        def joined(timelines: list) -> tuple[np.ndarray, np.ndarray]:
            lengths = np.concatenate([timeline.lengths for timeline in timelines])
            owner = np.arange(len(lengths), dtype=np.uint32).repeat(lengths)
            return owner, np.concatenate([timeline.times for timeline in timelines])

        receiver, given_at = joined([part.conditions for part in parts])
        codes = pl.concat([part.codes for part in parts])
        return cls(
            list(dataset.variables),
            pl.concat([part.subjects for part in parts]),
            *joined([part.steps for part in parts]),
            np.concatenate([part.values for part in parts]),
            pl.DataFrame({"owner": receiver, "time": given_at, "code": codes}),
        )

    @cached_property
    def first(self) -> np.ndarray:
        """[S] the first step of the same subject."""
        return np.searchsorted(self.owner, self.owner).astype(np.int32)

    @cached_property
    def position(self) -> np.ndarray:
        return np.arange(len(self.owner)) - self.first

    @cached_property
    def latest(self) -> np.ndarray:
        """[S, V] the step that last measured each variable, this one included; else -1."""
        rows = np.arange(len(self.owner), dtype=np.int32)[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(self.values), -1, rows))
        return np.where(latest >= self.first[:, None], latest, -1)

    @cached_property
    def medians(self) -> np.ndarray:
        return np.nanmedian(self.values[self.within("train")], axis=0)

    def within(self, split: str) -> np.ndarray:
        return (self.subjects["split"] == split).to_numpy()[self.owner]

    def scored(self, split: str, mode: str, warmup: int) -> np.ndarray:
        """Origins and target steps [2, P]: each step after the warm-up, and what it may see."""
        steps = np.flatnonzero(self.within(split) & (self.position >= warmup))
        back = {"immediate": 1, "delayed": self.position[steps] - warmup + 1}[mode]
        return np.stack([steps - back, steps])

    def targets(self, pairs: np.ndarray) -> Targets:
        pair, variable = np.nonzero(~np.isnan(self.values)[pairs[1]])
        return Targets(*pairs.astype(np.int32)[:, pair], variable)

    def last_values(self, targets: Targets) -> np.ndarray:
        """The training median where a variable has not been measured."""
        step = self.latest[targets.origin, targets.variable]
        last = self.values[step, targets.variable]
        return np.where(step >= 0, last, self.medians[targets.variable])

    def errors(self, targets: Targets, forecasts: np.ndarray) -> np.ndarray:
        """[V] summed absolute errors."""
        wrong = np.abs(forecasts - self.values[targets.step, targets.variable])
        return np.bincount(targets.variable, wrong, len(self.variables))

    def score(self, targets: Targets, forecasts: np.ndarray) -> dict[str, float]:
        errors, naive = (self.errors(targets, f) for f in (forecasts, self.last_values(targets)))
        return {
            "relative_mae": relative_mae(errors, naive),
            "mae": float(errors.sum() / len(forecasts)),
            "targets": len(forecasts),
        }
