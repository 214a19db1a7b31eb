"""What LightGBM knows of a subject after the first day.

Shapes: S subjects, N targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from peers.features import COMMON_CONDITIONS
from peers.physionet_protocol import NextDay

CONTEXT = ["last", "mean", "drift", "count"]  # the summaries that other variables' models see


def _summaries(day: float) -> dict[str, pl.Expr]:
    value, time = pl.col("value"), pl.col("time")
    last = value.last()

    def smoothed(half_life: float) -> pl.Expr:
        weight = 2 ** ((time - day) / (half_life * day))
        return (weight * value).sum() / weight.sum()

    return {
        "last": last,
        "mean": value.mean(),
        "drift": smoothed(1 / 12) - value.mean(),
        "count": pl.len(),
        "median": value.median(),
        "lowest": value.min(),
        "highest": value.max(),
        "spread": value.std(),
        "last_hours": smoothed(1 / 16),
        "last_half_day": smoothed(1 / 4),
        "last_change": value.diff().last(),
        "from_first": last - value.first(),
        "from_median": last - value.median(),
        "from_last_hours": last - smoothed(1 / 16),
        "from_last_half_day": last - smoothed(1 / 4),
        "measured_at": time.last(),
    }


@dataclass(frozen=True)
class DaySummaries:
    task: NextDay

    def rows(self, targets: pl.DataFrame, variables: Sequence[str]) -> np.ndarray:
        """[N, any] for targets' `subject_id, time`: these variables in full, the rest in brief."""
        numbered = self.task.subjects.select("subject_id").with_row_index()
        subject = targets.join(numbered, "subject_id", maintain_order="left")["index"].to_numpy()
        time = targets["time"].to_numpy()
        own = [self._by_variable[variable] for variable in variables]
        ages = [time - summaries["measured_at"].to_numpy()[subject] for summaries in own]
        others = [s[CONTEXT] for name, s in self._by_variable.items() if name not in variables]
        frames = [*own, *others, self._statics]
        known = np.hstack([frame.cast(pl.Float32).to_numpy() for frame in frames])
        return np.column_stack([known[subject], np.float32([time, *ages]).T])

    @cached_property
    def _by_variable(self) -> dict[str, pl.DataFrame]:
        """[S] rows each, null where the subject has no value."""
        summaries = _summaries(self.task.day)
        table = self.task.history.group_by("variable", "subject_id").agg(**summaries)
        return {
            variable: self._by_subject(table.filter(variable=variable))[list(summaries)]
            for variable in sorted(self.task.variables["variable"])
        }

    @cached_property
    def _statics(self) -> pl.DataFrame:
        """[S] rows of static features, and of when each common condition was last given."""
        statics = self.task.subjects.with_columns(pl.col(pl.String).rank("dense"))
        statics = statics.drop("subject_id", "split", "group", strict=False)
        if (given := self.task.past_conditions) is None:
            return statics
        counts = given["code"].value_counts().sort("count", "code", descending=True)
        common = given.join(counts.head(COMMON_CONDITIONS), "code", "semi").sort("code")
        times = common.pivot("code", index="subject_id", values="time", aggregate_function="max")
        return statics.hstack(self._by_subject(times).drop("subject_id"))

    def _by_subject(self, rows: pl.DataFrame) -> pl.DataFrame:
        ids = self.task.subjects.select("subject_id")
        return ids.join(rows, "subject_id", "left", maintain_order="left")
