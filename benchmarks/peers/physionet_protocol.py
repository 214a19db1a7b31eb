"""PhysioNet 2012 as the irregular-forecasting papers score it: see a day, and forecast the next."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

DAY = 1440  # minutes; a value at exactly this time is a target
KEYS = ["subject_id", "time", "variable"]


@dataclass(frozen=True)
class NextDay:
    events: pl.DataFrame
    subjects: pl.DataFrame  # with the column `split`

    @cached_property
    def history(self) -> pl.DataFrame:
        return self.events.filter(pl.col("time") < DAY).sort("subject_id", "time")

    @cached_property
    def variables(self) -> pl.DataFrame:
        """Each variable's `range` and `median` over train and val. A constant's range is 1."""
        value = pl.col("value")
        return (
            self._of_splits(self.events, "train", "val")
            .group_by("variable")
            .agg(range=(value.max() - value.min()).replace(0, 1), median=value.median())
        )

    def targets(self, split: str) -> pl.DataFrame:
        """The second day's values, beside `last`: the first day's last value, or the median."""
        last = self.history.group_by("subject_id", "variable").agg(last=pl.col("value").last())
        return (
            self._of_splits(self.events.filter(pl.col("time") >= DAY), split)
            .join(last, ["subject_id", "variable"], "left")
            .join(self.variables, "variable")
            .select(*KEYS, truth="value", last=pl.coalesce("last", "median"), range="range")
            .sort(KEYS)
        )

    def errors(self, split: str, forecasts: pl.DataFrame) -> pl.DataFrame:
        """Each variable's `mse` x 1000 of the column `mean`, and `mae` x 100 of `value`."""
        answers = forecasts.cast({key: self.events.schema[key] for key in KEYS})
        answers = answers.select(*KEYS, "mean", "value")
        scored = self.targets(split).join(answers, KEYS, "left", validate="1:1")
        if missing := scored.height - scored.drop_nulls().drop_nans().height:
            raise AssertionError(f"{missing} of the {scored.height} targets have no forecast.")
        mean, median = ((pl.col(c) - pl.col("truth")) / pl.col("range") for c in ("mean", "value"))
        return (
            scored.group_by("variable")
            .agg(mse=1000 * mean.pow(2).mean(), mae=100 * median.abs().mean(), targets=pl.len())
            .sort("variable")
        )

    def score(self, split: str, forecasts: pl.DataFrame) -> dict[str, float]:
        """The means over variables, in which a rare lab weighs as much as heart rate."""
        return self.errors(split, forecasts).select("mse", "mae").mean().row(0, named=True)

    def last_value(self, split: str) -> pl.DataFrame:
        return self.targets(split).select(*KEYS, mean="last", value="last")

    def resplit(self, seed: int) -> "NextDay":
        """The same stays, dealt at random into splits of the same sizes."""
        return NextDay(self.events, self.subjects.with_columns(pl.col("split").shuffle(seed)))

    def _of_splits(self, rows: pl.DataFrame, *splits: str) -> pl.DataFrame:
        ids = self.subjects.filter(pl.col("split").is_in(splits))["subject_id"]
        return rows.filter(pl.col("subject_id").is_in(ids.implode()))
