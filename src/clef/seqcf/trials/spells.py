"""Follow-up in steps, cut into spells during which a patient's confounders stay the same.

At each time of the grid, a waiting patient may start the treatment. The step from there to the
next time may then end their follow-up. Shapes: N patients, S spells, D columns, K steps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.models.design import Design
from clef.seqcf.trials.participants import Ending, Participants

# With more distinct start times than this, each start is put off to the next of as many quantiles.
# That delays the average start by about 1% of the grace period, and creates no immortal time.
MOST_DECISIONS = 48
NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True, eq=False)
class Spells:
    """A patient's spells are consecutive rows. Only the last may see a start, or an ending."""

    design: Design  # whose outcome column is free, and says here whether treatment has started
    values: np.ndarray  # [S, D]
    grid: np.ndarray  # [K + 1] times
    patient: np.ndarray  # [S]
    first: np.ndarray  # [S] step
    last: np.ndarray  # [S] step, inclusive
    start: np.ndarray  # [S] the step at which the treatment starts, or NEVER
    ending: np.ndarray  # [S] at the last step; HORIZON too where another spell follows
    last_exposure: np.ndarray  # [S] the share of the last step that came before being censored

    @property
    def steps(self) -> int:
        return len(self.grid) - 1

    @property
    def patients(self) -> int:
        return len(self.design.cohort)

    @cached_property
    def is_followed_by_another(self) -> np.ndarray:
        return np.append(self.patient[1:] == self.patient[:-1], False)

    @classmethod
    def of(cls, people: Participants, grace: int, reported: np.ndarray) -> "Spells":
        """`reported` are the times that the grid must have, from 0 to the horizon."""
        in_grace = (people.start <= grace) & (people.start < reported[-1])
        decisions = _decision_times(people.start[in_grace])
        grid = np.union1d(reported, decisions)
        decision_steps = np.append(np.searchsorted(grid, decisions), NEVER)
        last = np.searchsorted(grid, people.exit) - 1
        # Within one time the order is unknown, and an ending is taken to come first. Otherwise
        # only survivors of that time could count as treated.
        start = decision_steps[np.searchsorted(decisions, np.where(in_grace, people.start, np.inf))]
        start = np.where(start <= last, start, NEVER)

        changes = people.changes.with_columns(
            step=decision_steps[np.searchsorted(decisions, people.changes["time"].to_numpy())]
        )
        known_until = pl.lit(pl.Series(np.minimum(start, last))).gather(pl.col("patient"))
        changes = changes.filter(pl.col("step") <= known_until)
        design = Design.of(people.baseline)
        patient, first, values = _with_changes(design, changes, len(grid))

        is_last = np.append(patient[1:] != patient[:-1], True)
        exposure = (people.exit - grid[last]) / np.diff(grid)[last]
        ending = np.where(is_last, people.ending[patient], Ending.HORIZON)
        return cls(
            design,
            values,
            grid,
            patient,
            first,
            last=np.where(is_last, last[patient], np.roll(first, -1) - 1),
            start=np.where(is_last, start[patient], NEVER),
            ending=ending,
            last_exposure=np.where(ending == Ending.CENSORED, exposure[patient], 1.0),
        )


def _decision_times(starts: np.ndarray) -> np.ndarray:
    distinct = np.unique(starts)
    if len(distinct) > MOST_DECISIONS:
        later = starts[starts > 0]
        shares = np.arange(1, MOST_DECISIONS + 1) / MOST_DECISIONS
        distinct = np.union1d(distinct[distinct == 0], np.quantile(later, shares, method="higher"))
    return distinct.astype(np.int64)


def _with_changes(design: Design, changes: pl.DataFrame, steps: int) -> tuple[np.ndarray, ...]:
    """Each spell's patient, first step and values, from the changes in order of time."""
    cell = ["patient", "feature"]
    changes = changes.unique([*cell, "step"], keep="last").sort(*cell, "step")
    rows, feature, step, value = changes.select(*cell, "step", "value").cast(pl.Int64).to_numpy().T
    same_cell = (rows == np.roll(rows, 1)) & (feature == np.roll(feature, 1))
    same_cell[:1] = False
    jump = value - np.where(same_cell, np.roll(value, 1), design.values[rows, feature])
    rows, feature, step, jump = (each[jump != 0] for each in (rows, feature, step, jump))

    keys = np.union1d(np.arange(len(design.values)) * steps, rows * steps + step)
    require_within(limits.MODELLED_CELLS, len(keys) * design.values.shape[1], "the trial")
    patient, first = np.divmod(keys, steps)
    values = design.values.T.take(patient, axis=1).T
    since = np.asarray(np.searchsorted(keys, rows * steps + step))
    until = np.asarray(np.searchsorted(patient, rows, side="right"))
    for column in np.unique(feature):
        own = feature == column
        begun, over = (np.bincount(at[own], jump[own], len(keys) + 1) for at in (since, until))
        values[:, column] += np.cumsum(begun - over)[:-1]
    return patient, first, values
