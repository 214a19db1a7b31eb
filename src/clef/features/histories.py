"""Trajectories as the model reads them: at each step, what is known of each variable so far.

Every number for a step comes from that step and earlier ones of the same subject.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clef.cells.programmes import thinned
from clef.datasets.trajectories import Timeline, Trajectories, offsets
from clef.features.schema import Schema

# Columns of `Histories.readings`. Distances are in typical changes, measured from the last value.
LEVEL = 0
TO_PREVIOUS = 1
TO_MEDIAN = 7
DISTANCES = slice(1, 8)
READING_WIDTH = 12


@dataclass(frozen=True)
class Histories:
    """R rows: for each subject a blank one at minus infinity (no history yet), then its steps."""

    schema: Schema
    rows: Timeline
    owners: np.ndarray  # [R]
    latest: np.ndarray  # [R, V] the last believable measurement so far, as an index; 0 for none
    measured_at: np.ndarray  # [1 + measurements] its row
    values: np.ndarray  # [1 + measurements] in the data's units
    readings: np.ndarray  # [1 + measurements, READING_WIDTH]
    statics: np.ndarray  # [N, F]
    conditions: Timeline
    codes: np.ndarray  # [C] rows of the vocabulary
    amounts: np.ndarray  # [C]
    disbelieved: np.ndarray  # [V] counts of measurements set aside as wild
    codes_left_out: int  # conditions whose code has no embedding
    scores: np.ndarray | None = None  # [R, K] of the programmes, where the schema has them

    @classmethod
    def of(
        cls, trajectories: Trajectories, schema: Schema, trusted: np.ndarray | None = None
    ) -> "Histories":
        """Wild values are set aside, except at the `trusted` steps [S]."""
        steps, variable_count = trajectories.steps, len(schema.variables)
        times = np.insert(steps.times, steps.offsets[:-1], -np.inf)
        rows = Timeline(offsets(steps.lengths + 1), times)
        owners = rows.owners

        # Variable by variable, so that each subject's series of one variable is contiguous.
        column, step = np.nonzero(~np.isnan(trajectories.values.T))
        values = trajectories.values[step, column]
        row = step + steps.owners[step] + 1
        series = column * len(trajectories) + owners[row]
        previous = np.where(np.diff(series, prepend=-1) == 0, np.roll(values, 1), np.nan)
        believed = schema.scaling.believable(values, previous, column)
        if trusted is not None:
            believed |= trusted[step]
        disbelieved = np.bincount(column[~believed], minlength=variable_count)
        column, values, row, series = (a[believed] for a in (column, values, row, series))

        latest = np.zeros((len(times), variable_count), dtype=np.int32)
        latest[row, column] = np.arange(1, len(row) + 1)
        np.maximum.accumulate(latest, axis=0, out=latest)
        measured_at = np.append(-1, row).astype(np.int32)
        latest[measured_at[latest] < rows.offsets[owners, None]] = 0

        levels = schema.scaling.to_levels(values, column)
        readings = _readings(
            levels, schema.scaling.change[column], times[row] / schema.tick, series
        )

        codes, amounts = schema.vocabulary.encode(trajectories.codes, trajectories.doses)
        given = (codes >= 0) & (amounts != 0)
        return cls(
            schema,
            rows,
            owners,
            latest,
            measured_at,
            np.append(np.float32("nan"), values),
            readings,
            schema.statics.encode(trajectories.subjects),
            trajectories.conditions.where(given),
            codes[given],
            amounts[given],
            disbelieved,
            int(np.count_nonzero(codes < 0)),
            _scores(trajectories, schema),
        )

    @classmethod
    def for_training(cls, trajectories: Trajectories, schema: Schema, seed: int) -> "Histories":
        """With programmes, they are scored on all variables and only some are kept as targets."""
        if schema.programmes is None:
            return cls.of(trajectories, schema)
        return cls.keeping(trajectories, schema, thinned(trajectories, seed))

    @classmethod
    def keeping(cls, trajectories: Trajectories, schema: Schema, values: np.ndarray) -> "Histories":
        """With only these values [S, V], though any programmes are scored on all of them."""
        kept = cls.of(replace(trajectories, values=values), replace(schema, programmes=None))
        return replace(kept, schema=schema, scores=_scores(trajectories, schema))

    @cached_property
    def chance(self) -> np.ndarray:
        """[R] of training on a row: 1, unless its values are so small that errors hardly count."""
        some = slice(None, None, max(self.latest.shape[1] // 32, 1))
        levels = self.readings[self.latest[:, some], LEVEL]
        return np.clip(4 * self.schema.scaling.stakes(levels, some).max(axis=1), 0.02, 1)

    def followed(self) -> np.ndarray:
        """The rows that have a next step."""
        return np.flatnonzero(np.diff(self.owners) == 0)

    def origins(self, subjects: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Each subject's last row strictly before the time."""
        return self.rows.search(subjects, times) - 1

    def last_rows(self, subjects: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Each subject's last row at or before the time."""
        return self.origins(subjects, np.nextafter(times, np.inf))

    def levels(self, origins: np.ndarray) -> np.ndarray:
        """[origins, V]: the last measured levels, and 0 where there is none."""
        return self.readings[self.latest[origins], LEVEL]

    def measured(self, rows: np.ndarray) -> np.ndarray:
        """[rows, V]: which variables were measured at these very rows."""
        return self.measured_at[self.latest[rows]] == rows[:, None]

    def anchors(self, origins: np.ndarray) -> np.ndarray:
        """[origins, V]: last measured values, and the training median where there is none."""
        latest = self.latest[origins]
        return np.where(latest > 0, self.values[latest], self.schema.scaling.median)


def _scores(trajectories: Trajectories, schema: Schema) -> np.ndarray | None:
    if schema.programmes is None:
        return None
    scores = schema.programmes.scores(schema.scaling.to_levels(trajectories.values))
    return np.insert(scores, trajectories.steps.offsets[:-1], 0, axis=0)


def _readings(
    levels: np.ndarray, change: np.ndarray, ticks: np.ndarray, series: np.ndarray
) -> np.ndarray:
    """Summarise each measurement's series up to and including it."""
    index = np.arange(len(levels))
    first = np.maximum.accumulate(np.where(np.diff(series, prepend=-1) != 0, index, 0))
    count = index - first + 1

    def back(steps: int) -> np.ndarray:
        return np.maximum(index - steps, first)

    def running_mean(of: np.ndarray, length: int | np.ndarray) -> np.ndarray:
        totals, taken = np.append(0, np.cumsum(of)), np.minimum(count, length)
        return (totals[1:] - totals[index + 1 - taken]) / taken

    previous, earlier = levels[back(1)], levels[back(2)]
    lower, upper = np.minimum(previous, earlier), np.maximum(previous, earlier)
    references = [
        previous,
        earlier,
        np.clip(levels, lower, upper),  # the median of the last three
        running_mean(levels, 4),
        running_mean(levels, 12),
        running_mean(levels, count),
        0.0,  # the training median
    ]
    readings = np.zeros((1 + len(levels), READING_WIDTH), dtype=np.float32)
    readings[1:, LEVEL] = levels
    for column, reference in enumerate(references, DISTANCES.start):
        readings[1:, column] = (reference - levels) / change
    readings[1:, 8] = np.log1p(running_mean(np.abs(levels - previous) / change, 8))
    readings[1:, 9] = np.log1p(ticks - ticks[back(1)])
    readings[1:, 10] = np.log(np.minimum(count, 64)) / 2
    readings[1:, 11] = 1
    return readings
