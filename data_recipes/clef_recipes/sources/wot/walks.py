"""Walks through transport maps, and the transcription factor that rises most in each step.

Shapes: C cells over D days, W walks, F factors. A walk holds a cell for each day, or NOWHERE.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

NOWHERE = NO_FACTOR = -1
TRIES = 40  # draws of a next cell before a walk that can find none allowed ends
LATE_SHARE = 1 / 3

Coupling = Callable[[np.ndarray, np.ndarray], np.ndarray]  # two days' cells to their map


@dataclass(frozen=True)
class Course:
    days: list[np.ndarray]  # [D] the cells of each day
    split: np.ndarray  # [C] 0, 1 or 2 for train, val or test
    factors: np.ndarray  # [C, F] log expression
    least_rise: float
    held_out: np.ndarray  # the factors that only test walks may take

    def rising_factors(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The factor that rises most from each cell to the next, if it rises clearly."""
        rises = self.factors[after] - self.factors[before]
        return np.c_[np.full(len(rises), self.least_rise), rises].argmax(1) - 1


@dataclass(frozen=True)
class Walks:
    cells: np.ndarray  # [W, D]
    step_factors: np.ndarray  # [W, D] the factor of the step that starts on each day
    split: np.ndarray  # [W]
    original: np.ndarray  # [W] the walk that a counterfactual leaves, else NOWHERE
    divergence: np.ndarray  # [W] the last day that it shares with that walk


def split_cells(days: list[np.ndarray], share: float, rng: np.random.Generator) -> np.ndarray:
    """[C] each day's cells go to train, val and test; the last two take `share` each."""
    split = np.zeros(sum(map(len, days)), dtype=np.int64)
    for cells in days:
        each = max(1, round(share * len(cells)))
        split[rng.permutation(cells)[: 2 * each]] = np.repeat([1, 2], each)
    return split


def walk(
    course: Course, coupling: Coupling, split: np.ndarray, pairs: int, rng: np.random.Generator
) -> Walks:
    """A walk for each entry of `split`, among that split's cells, then counterfactuals of tests.

    Some training walks begin on a later day, so that a run can start from any day's cell.
    All walks advance together, so one map is in memory at a time.
    """
    count, day_count = len(split), len(course.days)
    late = (split == 0) & (rng.random(count) < LATE_SHARE)
    first_day = np.where(late, rng.integers(day_count - 1, size=count), 0)
    branched = np.flatnonzero(split == 2)[:pairs]
    original = np.append(np.full(count, NOWHERE), branched)
    divergence = np.append(first_day, rng.integers(day_count - 1, size=len(branched)))
    split, is_branch = np.append(split, split[branched]), original != NOWHERE

    cells, step_factors = np.full((2, len(split), day_count), NOWHERE)
    for day, (today, tomorrow) in enumerate(zip(course.days, course.days[1:], strict=False)):
        for part in range(3):
            starting = np.flatnonzero(~is_branch & (divergence == day) & (split == part))
            pool = rng.permutation(today[course.split[today] == part])
            cells[starting, day] = np.resize(pool, len(starting))
        leaving = is_branch & (divergence == day)
        cells[leaving, day] = cells[original[leaving], day]
        transport, under_way = coupling(today, tomorrow), cells[:, day] != NOWHERE
        # Originals go first: a counterfactual must then take another factor than its own did.
        for walkers in map(np.flatnonzero, (under_way & ~leaving, under_way & leaving)):
            here = cells[walkers, day]
            weights = transport[np.searchsorted(today, here)]
            weights *= course.split[tomorrow] == split[walkers, None]
            forbidden = np.zeros((len(walkers), course.factors.shape[1] + 1), dtype=bool)
            forbidden[np.ix_(split[walkers] != 2, course.held_out)] = True
            forbidden[np.arange(len(walkers)), step_factors[original[walkers], day]] |= leaving[
                walkers
            ]
            steps = _step(course, here, tomorrow, weights, forbidden, rng)
            cells[walkers, day + 1], step_factors[walkers, day] = steps
    return Walks(cells, step_factors, split, original, divergence)


def _step(
    course: Course,
    here: np.ndarray,
    candidates: np.ndarray,
    weights: np.ndarray,
    forbidden: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """[2, walkers] each one's next cell and factor, which is not `forbidden` [walkers, F + 1]."""
    found = np.full((2, len(here)), NOWHERE)
    waiting = np.arange(len(here))
    for _ in range(TRIES):
        totals = weights[waiting].cumsum(1)
        waiting, totals = (a[totals[:, -1] > 0] for a in (waiting, totals))
        drawn = (totals <= rng.random((len(waiting), 1)) * totals[:, -1:]).sum(1)
        step_factors = course.rising_factors(here[waiting], candidates[drawn])
        refused = forbidden[waiting, step_factors]
        found[:, waiting[~refused]] = candidates[drawn[~refused]], step_factors[~refused]
        weights[waiting[refused], drawn[refused]] = 0
        waiting = waiting[refused]
    return found
