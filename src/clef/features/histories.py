"""Trajectories as the model reads them: at each step, what is known of each variable so far.

Every number for a step comes from that step and earlier ones of the same subject.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clef.datasets.trajectories import Timeline, Trajectories, offsets
from clef.features.extremes import Extremes
from clef.features.intervals import recorded_doses
from clef.features.schema import Schema
from clef.features.summaries import Feature, summarise


@dataclass(frozen=True)
class Histories:
    """R rows: for each subject a blank one at minus infinity (no history yet), then its steps."""

    schema: Schema
    rows: Timeline
    owners: np.ndarray  # [R]
    is_step: np.ndarray  # [R] whether the encoder reads the row
    latest: np.ndarray  # [R, V] the last believed measurement so far, as an index; 0 for none
    measured_at: np.ndarray  # [1 + measurements] its row
    values: np.ndarray  # [1 + measurements] in the data's units
    summaries: np.ndarray  # [1 + measurements, len(Feature)]
    statics: np.ndarray  # [N, F]
    conditions: Timeline  # C doses; a treatment that lasts is a series of them
    codes: np.ndarray  # [C] rows of the vocabulary
    amounts: np.ndarray  # [C]
    entries: Timeline  # the rows of the conditions table
    extremes: Extremes  # the measurements that are not believed
    codes_left_out: int  # conditions whose code has no embedding
    scores: np.ndarray  # [R, K] where the representation has any

    @classmethod
    def of(
        cls,
        trajectories: Trajectories,
        schema: Schema,
        trusted: np.ndarray | None = None,
        only: np.ndarray | None = None,
    ) -> "Histories":
        """Lone extreme values are kept apart, except at the `trusted` steps [S].

        With a mask `only` [S, V], the other values count towards the scores and nothing else.
        """
        steps, variable_count = trajectories.steps, len(schema.variables)
        times = np.insert(steps.times, steps.offsets[:-1], -np.inf)
        rows = Timeline(offsets(steps.lengths + 1), times)
        owners = rows.owners

        # Variable by variable, so that each subject's series of one variable is contiguous.
        is_kept = ~np.isnan(trajectories.values)
        column, step = np.nonzero((is_kept if only is None else is_kept & only).T)
        values = trajectories.values[step, column]
        row = step + steps.owners[step] + 1
        series = column * len(trajectories) + owners[row]
        previous = np.where(np.diff(series, prepend=-1) == 0, np.roll(values, 1), np.nan)
        believed = schema.support.is_believed(schema.scaling, values, previous, column)
        if trusted is not None:
            believed |= trusted[step]
        odd = np.flatnonzero(~believed)
        odd = odd[np.argsort(row[odd], kind="stable")]
        is_last = np.append(series, -1)[odd + 1] != series[odd]
        after = np.where(is_last, odd, odd + 1)
        until = np.where(is_last, rows.offsets[owners[row[odd]] + 1], row[after])
        is_borne_out = believed[after] & ~schema.scaling.is_usual(values[after], column[after])
        extremes = Extremes(row[odd], column[odd], values[odd], until, is_borne_out)
        column, values, row, series = (a[believed] for a in (column, values, row, series))

        latest = np.zeros((len(times), variable_count), dtype=np.int32)
        latest[row, column] = np.arange(1, len(row) + 1)
        np.maximum.accumulate(latest, axis=0, out=latest)
        measured_at = np.append(-1, row).astype(np.int32)
        latest[measured_at[latest] < rows.offsets[owners, None]] = 0

        levels = schema.scaling.to_levels(values, column)
        summaries = summarise(
            levels, schema.scaling.change[column], times[row] / schema.pace.unit, series
        )

        conditions, codes, amounts, left_out = recorded_doses(trajectories, schema)
        return cls(
            schema,
            rows,
            owners,
            np.insert(schema.pace.steps(trajectories), steps.offsets[:-1], True),
            latest,
            measured_at,
            np.append(np.float32("nan"), values),
            summaries,
            schema.statics.encode(trajectories.subjects),
            conditions,
            codes,
            amounts,
            trajectories.conditions,
            extremes,
            left_out,
            _scores(trajectories, schema),
        )

    @classmethod
    def for_training(cls, trajectories: Trajectories, schema: Schema, seed: int) -> "Histories":
        """With only a sample of each subject's variables, where more would go unused."""
        if (wanted := schema.representation.variables_a_subject) is None:
            return cls.of(trajectories, schema)
        shape = (len(trajectories), len(schema.variables))
        sampled = np.random.default_rng(seed).random(shape) < wanted / shape[1]
        return cls.of(trajectories, schema, only=sampled[trajectories.steps.owners])

    @cached_property
    def sampling_rate(self) -> np.ndarray:
        """[R] the chance of training on a row: 1, unless its errors would hardly count."""
        some = slice(None, None, max(self.latest.shape[1] // 32, 1))
        levels = self.summaries[self.latest[:, some], Feature.LEVEL]
        return np.clip(4 * self.schema.scaling.loss_weights(levels, some).max(axis=1), 0.02, 1)

    @cached_property
    def step_rows(self) -> np.ndarray:
        return np.flatnonzero(self.is_step)

    @cached_property
    def step_of(self) -> np.ndarray:
        """[R] the last step at or before each row, as an index of `step_rows`."""
        return np.cumsum(self.is_step) - 1

    @cached_property
    def emphasis(self) -> np.ndarray:
        """[R] that of the rarest variable measured at each row, and 0 at a blank one."""
        emphasis, found = self.schema.pace.emphasis, np.zeros(len(self.owners))
        for start in range(0, len(found), 4096):
            rows = np.arange(start, min(start + 4096, len(found)))
            found[rows] = (self.measured(rows) * emphasis).max(1)
        np.maximum.at(found, self.extremes.row, emphasis[self.extremes.variable])
        return found

    @cached_property
    def emphasis_so_far(self) -> np.ndarray:
        return np.cumsum(self.emphasis)

    def followed(self) -> np.ndarray:
        """The rows that have a next step."""
        return np.flatnonzero(np.diff(self.owners) == 0)

    def origins(self, subjects: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Each subject's last row strictly before the time."""
        return self.rows.search(subjects, times) - 1

    def last_rows(self, subjects: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Each subject's last row at or before the time."""
        return self.origins(subjects, np.nextafter(times, np.inf))

    def last_entries(self, subjects: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The time of each subject's last row of the conditions strictly before the time."""
        found = self.entries.search(subjects, times)
        last = np.append(-np.inf, self.entries.times)[found]
        return np.where(found > self.entries.offsets[subjects], last, -np.inf)

    def levels(self, origins: np.ndarray) -> np.ndarray:
        """[origins, V]: the last measured levels, and 0 where there is none."""
        return self.summaries[self.latest[origins], Feature.LEVEL]

    def measured(self, rows: np.ndarray) -> np.ndarray:
        """[rows, V]: which variables were measured at these very rows."""
        return self.measured_at[self.latest[rows]] == rows[:, None]

    def anchors(self, origins: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """[origins, V]: last believed values, and the training median where there is none."""
        latest = self.latest[origins[:, None], variables]
        return np.where(latest > 0, self.values[latest], self.schema.scaling.median[variables])


def _scores(trajectories: Trajectories, schema: Schema) -> np.ndarray:
    scores = schema.representation.scores(trajectories.values, schema.scaling)
    return np.insert(scores, trajectories.steps.offsets[:-1], 0, axis=0)
