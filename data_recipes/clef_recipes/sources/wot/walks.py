"""Walks through the transport maps of one arm.

Shapes: C cells over D days, W walks. A walk holds a cell for each day, or NOWHERE.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from clef_recipes.sources.wot.branches import NO_FACTOR, Branches

NOWHERE, ANY_FACTOR = NO_FACTOR, -2
TRIES = 40  # draws of a next cell before a walk that can find none allowed ends
LATE_SHARE = 1 / 3
BALANCING_ROUNDS = 20

# From two days' cells to their map, whose rows add up to each cell's descendants.
Coupling = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Course:
    days: list[np.ndarray]  # [D] the cells of each day
    split: np.ndarray  # [C] 0, 1 or 2 for train, val or test
    branches: Branches


@dataclass(frozen=True)
class Walks:
    cells: np.ndarray  # [W, D]
    step_factors: np.ndarray  # [W, D] the factor of the step that starts on each day
    split: np.ndarray  # [W]
    original: np.ndarray  # [W] the walk that a counterfactual leaves, else NOWHERE
    divergence: np.ndarray  # [W] the last day that it shares with that walk


def split_cells(
    days: Iterable[np.ndarray], count: int, share: float, rng: np.random.Generator
) -> np.ndarray:
    """[C] each day's cells go to train, val and test; the last two take `share` each."""
    split = np.full(count, NOWHERE)
    for cells in days:
        each = max(1, round(share * len(cells)))
        split[rng.permutation(cells)] = np.repeat([1, 2, 0], [each, each, len(cells) - 2 * each])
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
        factors = _balancing(course, transport, today, tomorrow, cells[under_way & ~is_branch, day])
        # Originals go first: a counterfactual must then take another factor than its own did.
        for walkers in map(np.flatnonzero, (under_way & ~leaving, under_way & leaving)):
            here = cells[walkers, day]
            weights = transport[np.searchsorted(today, here)]
            weights *= factors * (course.split[tomorrow] == split[walkers, None])
            is_trained = split[walkers, None] != 2
            weights *= ~(is_trained & course.branches.is_barred(here[:, None], tomorrow))
            forbidden = np.where(leaving[walkers], step_factors[original[walkers], day], ANY_FACTOR)
            steps = _step(course, here, tomorrow, weights, forbidden, rng)
            cells[walkers, day + 1], step_factors[walkers, day] = steps
    return Walks(cells, step_factors, split, original, divergence)


def _balancing(
    course: Course, transport: np.ndarray, today: np.ndarray, tomorrow: np.ndarray, here: np.ndarray
) -> np.ndarray:
    """A factor for each of tomorrow's cells, so that the walkers' descendants are evenly spread.

    Otherwise a few cells draw most of the walks, which then misstate the day.
    """
    factors = np.ones(len(tomorrow))
    for part in range(3):
        cells, walkers = np.unique(here[course.split[here] == part], return_counts=True)
        own = course.split[tomorrow] == part
        plan = transport[np.searchsorted(today, cells)]
        plan, descendants = plan[:, own], walkers * plan.sum(1)
        for _ in range(BALANCING_ROUNDS):
            arrivals = factors[own] * (descendants / (plan @ factors[own]).clip(1e-300) @ plan)
            factors[own] *= (arrivals.mean() / arrivals.clip(1e-300)).clip(0.5, 2)
    return factors


def _step(
    course: Course,
    here: np.ndarray,
    candidates: np.ndarray,
    weights: np.ndarray,
    forbidden: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """[2, walkers] each one's next cell and factor, which is not its `forbidden` one."""
    found = np.full((2, len(here)), NOWHERE)
    waiting = np.arange(len(here))
    for _ in range(TRIES):
        totals = weights[waiting].cumsum(1)
        waiting, totals = (a[totals[:, -1] > 0] for a in (waiting, totals))
        drawn = (totals <= rng.random((len(waiting), 1)) * totals[:, -1:]).sum(1)
        step_factors = course.branches.taken(here[waiting], candidates[drawn])
        refused = step_factors == forbidden[waiting]
        found[:, waiting[~refused]] = candidates[drawn[~refused]], step_factors[~refused]
        weights[waiting[refused], drawn[refused]] = 0
        waiting = waiting[refused]
    return found
