"""How often each variable is measured, and the time scales that follow from it.

Vital signs may come every minute and labs every day. The encoder steps at the pace of the labs,
so that days stay in view, and each variable is also forecast on a clock of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clef.datasets.trajectories import Trajectories

# A condition's passing response is piecewise linear between these lags, in units, and 0 past them.
LAGS = (0, 1, 2.5, 6, 15, 40)
SHORTER_LAGS = (1 / 64, 1 / 16, 1 / 4)  # where a frequent variable can show them
FREQUENT = 10  # times as often as the slowest variable that many subjects have a series of
MANY_SUBJECTS = 0.25  # against the variable that most of them have a series of
EMPHASIS_RANGE = (0.05, 4.0)  # counts beyond these, against the median variable's, are alike


@dataclass(frozen=True)
class Pace:
    unit: float  # of time in the model: the median gap between steps with an infrequent variable
    own: np.ndarray  # [V] each variable's median gap
    is_frequent: np.ndarray  # [V]
    lags: np.ndarray
    emphasis: np.ndarray  # [V] of one measurement in training; a variable's sum is its count's root
    step_share: float = 1.0  # of the rows, those that are steps of the encoder

    @classmethod
    def even(cls, tick: float, variables: int) -> "Pace":
        """One clock for all variables."""
        ones = np.ones(variables)
        return cls(tick, tick * ones, ones == 0, np.array(LAGS), ones)

    @classmethod
    def fit(cls, sample: Sequence[Trajectories], counts: np.ndarray, tick: float) -> "Pace":
        """From some training shards, and how many values of each variable all of them have."""
        own, followed = np.full(len(counts), tick), np.zeros(len(counts))
        masks = [~np.isnan(part.values) for part in sample]
        for column in np.flatnonzero(~np.logical_and.reduce([mask.all(0) for mask in masks])):
            gaps, followed[column] = _gaps(sample, [mask[:, column] for mask in masks])
            own[column] = np.median(gaps) if len(gaps) else tick
        followed[own == tick] = _gaps(sample, [mask.any(1) for mask in masks])[1]
        is_frequent = FREQUENT * own < own[followed >= MANY_SUBJECTS * followed.max()].max()
        unit, lags = tick, np.array(LAGS)
        if is_frequent.any():
            unit = float(np.median(_gaps(sample, [m[:, ~is_frequent].any(1) for m in masks])[0]))
            lags = np.union1d(LAGS, [lag for lag in SHORTER_LAGS if lag * unit >= own.min()])
        share = counts / np.median(counts)
        emphasis = np.sqrt(share.clip(*EMPHASIS_RANGE)) / share.clip(EMPHASIS_RANGE[0])
        pace = cls(unit, own, is_frequent, lags, emphasis)
        step_share = np.concatenate([pace.steps(part) for part in sample]).mean()
        return cls(unit, own, is_frequent, lags, emphasis, float(step_share))

    def steps(self, trajectories: Trajectories) -> np.ndarray:
        """[S] the rows that the encoder reads.

        Those with an infrequent variable, and the first in each unit of time from the subject's
        start. No later row can change the choice.
        """
        rows = trajectories.steps
        if not self.is_frequent.any():
            return np.ones(len(rows.times), dtype=bool)
        elapsed = rows.times - rows.times[rows.offsets[rows.owners]]
        period = np.floor(elapsed / self.unit + 1e-6)
        opens = (np.diff(period, prepend=-1) != 0) | (elapsed == 0)
        return opens | ~np.isnan(trajectories.values[:, ~self.is_frequent]).all(1)


def _gaps(sample: Sequence[Trajectories], masks: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """The gaps between a subject's consecutive rows of the mask, and how many subjects have any."""
    gaps, subjects = [], 0
    for part, mask in zip(sample, masks, strict=True):
        rows = part.steps.where(mask)
        gaps.append(np.diff(rows.times)[np.diff(rows.owners) == 0])
        subjects += int(np.count_nonzero(rows.lengths > 1))
    return np.concatenate(gaps), subjects
