"""What a run learns about its data before training: scales, pace, static features and codes."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.trajectories import Trajectories
from clef.features.embeddings.embedder import Embedder
from clef.features.pace import Pace
from clef.features.representation import Representation
from clef.features.scaling import Scaling
from clef.features.statics import Statics
from clef.features.support import Support
from clef.features.vocabulary import Vocabulary
from clef.options import Mode
from clef.tables.clock import Clock
from clef.tables.columns import STANDARD, Columns

SAMPLED_VALUES = 4_000_000
SAMPLED_ROWS = 1_000_000
_SAMPLED_DOSES = pl.Schema({"code": pl.String, "dose": pl.Float32, "duration": pl.Float64})


@dataclass(frozen=True)
class Schema:
    variables: tuple[str, ...]
    clock: Clock
    tick: float  # the median time between steps
    longest_gap: float  # between consecutive steps
    longest_span: float  # of a trajectory
    pace: Pace
    scaling: Scaling
    support: Support
    statics: Statics
    vocabulary: Vocabulary
    representation: Representation = field(default_factory=Representation)
    columns: Columns = STANDARD  # as the files of the training data named them
    units: dict[str, str] = field(default_factory=dict)  # by variable, where known
    time_unit: str = ""  # likewise

    @property
    def axis_units(self) -> dict[str, str]:
        """Of the variables and of `time`, where known."""
        return self.units | ({"time": self.time_unit} if self.time_unit else {})

    def written_span(self, length: float, digits: int = 6) -> str:
        return f"{length:.{digits}g} {self.time_unit}".rstrip()

    @property
    def channels(self) -> tuple[str, ...]:
        return self.representation.channels(self.variables)

    @cached_property
    def own_variables(self) -> np.ndarray:
        """For each code of the vocabulary, the variable that it raises by definition, or -1."""
        return self.representation.own_variables(self.vocabulary.table["code"], self.variables)

    @classmethod
    def fit(
        cls,
        training: Iterable[Trajectories],
        variables: tuple[str, ...],
        clock: Clock,
        codes: pl.DataFrame,
        embedder: Embedder | None = None,
        dose_units: dict[str, str] | None = None,
        units: dict[str, str] | None = None,
        time_unit: str = "",
    ) -> "Schema":
        """One pass over the training shards. Variables that they never measure are left out."""
        room = SAMPLED_VALUES // len(variables)
        samples = [np.empty((2, 0), np.float32) for _ in variables]
        counts = np.zeros(len(variables))
        gaps, longest_gap, longest_span = np.empty(0), 0.0, 0.0
        subjects, doses = [], pl.DataFrame(schema=_SAMPLED_DOSES)
        first_shards: list[Trajectories] = []
        for shard in training:
            if sum(held.values.size for held in first_shards) < SAMPLED_VALUES:
                first_shards.append(shard)
            owners, times = shard.steps.owners, shard.steps.times
            for index, sample in enumerate(samples):
                # A variable that is constant throughout its sample would get no scale.
                if sample.shape[1] >= room and not np.ptp(sample[0]):
                    sample = sample[:, : room // 2]
                if sample.shape[1] < room:
                    samples[index] = np.hstack(
                        [sample, _with_previous(shard.values[:, index], owners)]
                    )
            counts += np.count_nonzero(~np.isnan(shard.values), axis=0)
            shard_gaps = np.diff(times)[np.diff(owners) == 0]
            gaps = np.append(gaps, shard_gaps)[:SAMPLED_ROWS]
            longest_gap = shard_gaps.max(initial=longest_gap)
            longest_span = (times - times[shard.steps.offsets[owners]]).max(initial=longest_span)
            subjects.append(shard.subjects)
            durations = (np.nan if shard.ends is None else shard.ends) - shard.conditions.times
            given = pl.DataFrame({"code": shard.codes, "dose": shard.doses, "duration": durations})
            doses = pl.concat([doses, given]).head(SAMPLED_ROWS)
        measured = np.flatnonzero(counts)
        kept = tuple(variables[index] for index in measured)
        tick = float(np.median(gaps)) if len(gaps) else 1.0
        samples = [samples[index] for index in measured]
        first_shards = [replace(held, values=held.values[:, measured]) for held in first_shards]
        scaling = Scaling.fit(samples, counts[measured])
        return cls(
            kept,
            clock,
            tick,
            float(longest_gap),
            float(longest_span),
            Pace.fit(first_shards, counts[measured], tick),
            scaling,
            Support.fit(samples, scaling),
            Statics.fit(pl.concat(subjects)),
            Vocabulary.fit(codes, doses, dose_units or {}, embedder or Embedder()),
            units={name: unit for name, unit in (units or {}).items() if name in kept},
            time_unit=clock.unit(time_unit),
        )

    def reach(self, mode: Mode) -> float:
        """The longest gap that a run of this mode was trained to forecast across."""
        return self.longest_gap if mode is Mode.IMMEDIATE else self.longest_span

    def knowing(self, codes: pl.DataFrame) -> "Schema":
        """This schema, able to take the new codes of a `code, description` table too."""
        return replace(self, vocabulary=self.vocabulary.extended(codes))

    def align(self, trajectories: Trajectories, variables: tuple[str, ...]) -> Trajectories:
        """Trajectories of these variables, with their columns as this schema has them.

        Units are not compared. For a dataset other than the run's own, use `ShardLoader`.
        """
        if variables == self.variables:
            return trajectories
        values = np.full((len(trajectories.values), len(self.variables)), np.nan, np.float32)
        for column, name in enumerate(self.variables):
            if name in variables:
                values[:, column] = trajectories.values[:, variables.index(name)]
        return replace(trajectories, values=values)

    def to_json(self) -> dict[str, Any]:
        """Everything but the vocabulary, which is stored as a table."""
        return {
            "variables": self.variables,
            "clock": self.clock,
            "tick": self.tick,
            "longest_gap": self.longest_gap,
            "longest_span": self.longest_span,
            **{
                part: {
                    name: np.array(a).tolist() for name, a in asdict(getattr(self, part)).items()
                }
                for part in ("pace", "scaling", "support")
            },
            "programmes": self.representation.to_json(),
            "statics": asdict(self.statics),
            "columns": asdict(self.columns),
            "units": self.units,
            "time_unit": self.time_unit,
        }

    @classmethod
    def from_json(
        cls, stored: dict[str, Any], vocabulary: Vocabulary, representation: Representation
    ) -> "Schema":
        def numbers(part: str) -> dict[str, Any]:
            return {name: np.array(listed)[()] for name, listed in stored[part].items()}

        scaling = Scaling(**numbers("scaling"))
        # Before format 3, a run had one clock and knew no point masses.
        pace, support = Pace.even(stored["tick"], len(scaling.median)), Support.continuous(scaling)
        if "pace" in stored:
            pace, support = Pace(**numbers("pace")), Support(**numbers("support"))
        return cls(
            tuple(stored["variables"]),
            clock := Clock(stored["clock"]),
            stored["tick"],
            stored["longest_gap"],
            stored["longest_span"],
            pace,
            scaling,
            support,
            Statics(**stored["statics"]),
            vocabulary,
            representation,
            Columns(**stored["columns"]),
            stored.get("units", {}),
            clock.unit(stored.get("time_unit", "")),
        )


def _with_previous(column: np.ndarray, owners: np.ndarray) -> np.ndarray:
    measured = ~np.isnan(column)
    values = column[measured]
    continues = np.diff(owners[measured], prepend=-1) == 0
    return np.stack([values, np.where(continues, np.roll(values, 1), np.nan)])
