"""A few subjects of a dataset, as the tables that `Run.predict` and `Run.edit` take."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.datasets.trajectories import Trajectories
from clef.tables.clock import Clock
from clef.tables.units import harmonise


@dataclass(frozen=True)
class Excerpt:
    events: pl.DataFrame
    conditions: pl.DataFrame
    subjects: pl.DataFrame

    @classmethod
    def of(cls, dataset: Dataset, part: Trajectories, variables: tuple[str, ...]) -> "Excerpt":
        """These trajectories of the dataset, with only the variables that a run knows."""
        events, conditions = dataset.long_tables(part)
        return cls(events.filter(pl.col("variable").is_in(variables)), conditions, part.subjects)

    @classmethod
    def sample(
        cls, dataset: Dataset, split: str, count: int, variables: tuple[str, ...]
    ) -> "Excerpt":
        """Up to `count` subjects from the split's first shard, which was filled at random."""
        part = dataset.shards(split)[0].load()
        order = np.random.default_rng(0).permutation(len(part))
        too_short = part.steps.lengths[order] <= dataset.warmup
        return cls.of(dataset, part.take(order[too_short.argsort(stable=True)][:count]), variables)

    def in_units(self, units: Mapping[str, str]) -> "Excerpt":
        """So that another dataset's measurements can be drawn beside a run's forecasts."""
        return replace(self, events=harmonise(self.events.lazy(), "variable", units).rows.collect())

    def first_steps(self, steps: int) -> "Excerpt":
        """What was known at each subject's step of this number, or at its last if it has fewer."""
        time = pl.col("time")
        events = self.events.filter(time.rank("dense").over("subject_id") <= steps)
        ends = events.group_by("subject_id").agg(end=time.max())
        known = self.conditions.join(ends, "subject_id", maintain_order="left")
        return replace(
            self, events=events, conditions=known.filter(time <= pl.col("end")).drop("end")
        )

    @property
    def tables(self) -> dict[str, Any]:
        """As keywords: `run.predict(at=[24], **excerpt.tables)`."""
        return dict(vars(self))


def later_by(amount: float, clock: Clock) -> str:
    """A time counted from the last measurement, as a user would write it."""
    return f"{amount:+.6g}{'h' * (clock is Clock.TIMESTAMP)}"
