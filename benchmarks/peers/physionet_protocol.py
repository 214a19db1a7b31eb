"""PhysioNet 2012 as the irregular-forecasting papers score it: see a day, and forecast the next.

The eICU labs are cut in the same way, for events and intervals.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from clef import Dataset

DAYS = {"physionet-2012": 1440, "eicu-labs": 24}  # in each cohort's unit of time
KEYS = ["subject_id", "time", "variable"]
FORECASTS = ["mean", "value"]


def answered(targets: pl.DataFrame, answers: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """The targets with these columns of their answers. Every target must have one."""
    keys = {key: targets.schema[key] for key in KEYS if key in targets}
    answers = answers.select(*keys, *columns).cast(keys).drop_nulls().drop_nans(columns)
    joined = targets.join(answers, list(keys), validate="1:1", maintain_order="left")
    if missing := targets.height - joined.height:
        raise AssertionError(f"{missing} of the {targets.height} targets have no answer.")
    return joined


@dataclass(frozen=True)
class NextDay:
    events: pl.DataFrame
    subjects: pl.DataFrame  # with the column `split`
    conditions: pl.DataFrame | None = None
    day: float = DAYS["physionet-2012"]  # a value at exactly this time is a target

    @classmethod
    def of(cls, dataset: "Dataset") -> "NextDay":
        tables = dataset.tables()
        # Stored in single precision, 0.1 is no longer 0.1, which matters at an event's threshold.
        value = pl.col("value").cast(pl.Float64).round_sig_figs(7)
        events = tables.events.select("subject_id", "time", pl.col("variable").cast(str), value)
        given = tables.conditions.collect()
        return cls(
            events.collect(),
            tables.subjects.collect(),
            given if given.height else None,
            DAYS[dataset.path.name],
        )

    @cached_property
    def history(self) -> pl.DataFrame:
        return self.events.filter(pl.col("time") < self.day).sort("subject_id", "time")

    @cached_property
    def past_conditions(self) -> pl.DataFrame | None:
        given = self.conditions
        return None if given is None else given.filter(pl.col("time") < self.day)

    def question(self, targets: pl.DataFrame) -> dict[str, pl.DataFrame]:
        """The targets' times and what is known by then, as the arguments of `run.predict`."""
        at = targets.select("subject_id", "time").unique(maintain_order=True)
        known = {
            "events": self.history,
            "conditions": self.past_conditions,
            "subjects": self.subjects,
        }
        return {"at": at} | {
            name: rows.join(at, "subject_id", "semi")
            for name, rows in known.items()
            if rows is not None
        }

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
        """The second day's values as `truth`, beside the first day's `last` value, if any."""
        last = self.history.group_by("subject_id", "variable").agg(last=pl.col("value").last())
        return (
            self._of_splits(self.events, split)
            .filter(pl.col("time").is_between(self.day, 2 * self.day))
            .join(last, "subject_id", "semi")
            .join(last, ["subject_id", "variable"], "left")
            .join(self.variables, "variable")
            .select(*KEYS, "last", "median", "range", truth="value")
            .sort(KEYS)
        )

    def errors(self, split: str, forecasts: pl.DataFrame) -> pl.DataFrame:
        """Each variable's `mse` x 1000 of the column `mean`, and `mae` x 100 of `value`."""
        scored = answered(self.targets(split), forecasts, *FORECASTS)
        mean, median = ((pl.col(c) - pl.col("truth")) / pl.col("range") for c in FORECASTS)
        return (
            scored.group_by("variable")
            .agg(mse=1000 * mean.pow(2).mean(), mae=100 * median.abs().mean(), targets=pl.len())
            .sort("variable")
        )

    def score(self, split: str, forecasts: pl.DataFrame) -> dict[str, float]:
        """The means over variables, in which a rare lab weighs as much as heart rate."""
        return self.errors(split, forecasts).select("mse", "mae").mean().row(0, named=True)

    def last_value(self, split: str) -> pl.DataFrame:
        last = pl.coalesce("last", "median")
        return self.targets(split).select(*KEYS, mean=last, value=last)

    def resplit(self, seed: int) -> "NextDay":
        """The same stays, dealt at random into splits of the same sizes."""
        return replace(self, subjects=self.subjects.with_columns(pl.col("split").shuffle(seed)))

    def _of_splits(self, rows: pl.DataFrame, *splits: str) -> pl.DataFrame:
        ids = self.subjects.filter(pl.col("split").is_in(splits))["subject_id"]
        return rows.filter(pl.col("subject_id").is_in(ids.implode()))
