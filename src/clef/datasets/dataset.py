"""A prepared dataset: a folder of trajectory shards with a versioned manifest."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.shards import Shard, read_checked, shard_path
from clef.datasets.splits import SPLITS
from clef.datasets.trajectories import Trajectories
from clef.errors import ClefError
from clef.outputs import read_manifest
from clef.tables.clock import MICROSECONDS_PER_HOUR, Clock
from clef.tables.columns import Columns
from clef.tables.standard import SUMMARY_SCHEMA, Tables

FORMAT_VERSION = 2


@dataclass(frozen=True, repr=False)
class Dataset:
    path: Path
    source: str
    variables: tuple[str, ...]
    clock: Clock
    time_unit: str  # empty where the source does not say
    time_zone: str | None
    warmup: int
    fingerprint: str
    units: dict[str, str]  # by variable, where the source states them
    dose_units: dict[str, str]  # by code, likewise
    has_named_test: bool  # the splits came with the data, and were not drawn by Clef
    columns: Columns  # as the user's files name them
    summary: pl.DataFrame
    _shards: dict[str, list[Shard]]
    _checksums: dict[str, int]

    @classmethod
    def open(cls, path: str | Path) -> "Dataset":
        path = Path(path)
        manifest = read_manifest(path, "dataset", FORMAT_VERSION)
        try:
            return cls(
                path,
                manifest["source"],
                tuple(manifest["variables"]),
                clock := Clock(manifest["clock"]),
                clock.unit(manifest.get("time_unit", "")),
                manifest["time_zone"],
                manifest["warmup"],
                manifest["fingerprint"],
                manifest.get("units", {}),
                manifest["dose_units"],
                manifest.get("has_named_test", True),  # where it is unknown, test stays unseen
                Columns(**manifest["columns"]),
                pl.DataFrame(manifest["summary"], SUMMARY_SCHEMA),
                {
                    split: [Shard(shard_path(path, split, i), **s) for i, s in enumerate(shards)]
                    for split, shards in manifest["shards"].items()
                },
                manifest["checksums"],
            )
        except (KeyError, TypeError, ValueError):
            raise ClefError(
                f"The manifest of {path} is damaged. Run `clef prepare` again."
            ) from None

    @cached_property
    def subjects(self) -> pl.DataFrame:
        """`subject_id, split`, then any `group` and static features, for all splits."""
        return self._table("subjects")

    @cached_property
    def codes(self) -> pl.DataFrame:
        """`code, description, subjects` and any `system`. `subjects` counts the training ones."""
        return self._table("codes")

    @property
    def time_type(self) -> pl.DataType:
        return pl.Datetime("us", self.time_zone) if self.clock is Clock.TIMESTAMP else pl.Float64()

    def shards(self, split: str) -> list[Shard]:
        if split not in SPLITS:
            raise ClefError(f"There is no split {split!r}. Use train, val or test.")
        return list(self._shards.get(split, []))

    def counterfactuals(self) -> pl.DataFrame | None:
        return self.extra("counterfactuals")

    def plans(self) -> pl.DataFrame | None:
        return self.extra("plans")

    def extra(self, name: str) -> pl.DataFrame | None:
        """A table that only some sources have, such as `embeddings` or `cells`."""
        return self._table(name) if name in self._checksums else None

    def tables(self, split: str | None = None) -> Tables:
        """One split, or all of them, as long tables in memory.

        They have the columns `unit`, `system` and `end` where the dataset has any.
        """
        splits = [split] if split else SPLITS
        parts = [self.long_tables(shard.load()) for name in splits for shard in self.shards(name)]
        if not parts:
            raise ClefError(f"{self.path} has no {split} split.")
        events, conditions = (
            pl.concat(frames).lazy().sort("subject_id", maintain_order=True)
            for frames in zip(*parts, strict=True)
        )
        subjects = self.subjects.lazy().filter(pl.col("split").is_in(splits))
        counterfactuals, plans = self.counterfactuals(), self.plans()
        return Tables(
            events,
            conditions,
            subjects,
            None
            if counterfactuals is None
            else counterfactuals.lazy().join(subjects, on="subject_id", how="semi"),
            None if plans is None else plans.lazy(),
            units=self.units,
            dose_units=self.dose_units,
            time_unit=self.time_unit,
        )

    def describe(self) -> dict[str, Any]:
        """What the dataset holds and how it was made, as plain data."""
        return {
            "path": str(self.path),
            "source": self.source,
            "variables": list(self.variables),
            "units": self.units,
            "codes": self.codes.height,
            "clock": self.clock.value,
            "time_unit": self.time_unit,
            "warmup": self.warmup,
            "fingerprint": self.fingerprint,
            "splits": {
                split: {
                    "subjects": sum(shard.subjects for shard in shards),
                    "steps": sum(shard.steps for shard in shards),
                }
                for split in SPLITS
                if (shards := self.shards(split))
            },
            "summary": self.summary.to_dicts(),
        }

    def __repr__(self) -> str:
        subjects = sum(shard.subjects for shards in self._shards.values() for shard in shards)
        return (
            f"Dataset({str(self.path)!r}: {subjects:,} subjects, {len(self.variables):,} variables)"
        )

    def _table(self, name: str) -> pl.DataFrame:
        return read_checked(self.path / f"{name}.parquet", self._checksums[name])

    def long_tables(self, part: Trajectories) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The events and conditions of some of this dataset's trajectories."""
        ids = part.subjects["subject_id"]
        step, column = np.nonzero(~np.isnan(part.values))
        events = {
            "subject_id": ids.gather(part.steps.owners[step]),
            "time": self._times(part.steps.times[step]),
            "variable": pl.Series(self.variables).gather(column),
            "value": _widened(part.values[step, column]),
        }
        conditions = {
            "subject_id": ids.gather(part.conditions.owners),
            "time": self._times(part.conditions.times),
            "code": part.codes,
            "description": part.codes.replace(self.codes["code"], self.codes["description"]),
            "value": _widened(part.doses),
        }
        if self.units:
            events["unit"] = _looked_up(events["variable"], self.units)
        if self.dose_units:
            conditions["unit"] = _looked_up(part.codes, self.dose_units)
        if "system" in self.codes:
            systems = dict(self.codes.select("code", "system").rows())
            conditions["system"] = _looked_up(part.codes, systems)
        if part.ends is not None:
            conditions["end"] = self._times(part.ends)
        return pl.DataFrame(events), pl.DataFrame(conditions)

    def _times(self, numbers: np.ndarray) -> pl.Series:
        if self.clock is Clock.NUMBER:
            return pl.Series(numbers, nan_to_null=True)
        # Hours in Float64 are good to a few microseconds, which this rounding takes back out.
        microseconds = pl.Series((numbers * MICROSECONDS_PER_HOUR).round(-2), nan_to_null=True)
        return microseconds.cast(pl.Int64).cast(self.time_type)


def _looked_up(names: pl.Series, texts: dict[str, str]) -> pl.Series:
    return names.replace_strict(texts, default=None, return_dtype=pl.String)


def _widened(values: np.ndarray) -> pl.Series:
    """Float64 by way of the shortest decimal, so that 2.9 does not return as 2.9000001."""
    return pl.Series(values).fill_nan(None).cast(pl.String).cast(pl.Float64)
