"""The steps that take some cells from their own day to a later time, under conditions and clamps.

On a measured day a cell is one of the atlas's. Between two days, it has some genes of each.
Shapes: n cells, V genes, R replicates, P sampled paths.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clef.cells.atlas import Atlas
from clef.cells.regulation import Clamp, clamped
from clef.cells.steps import REPLICATES, Move, Step

GOLDEN = (5**0.5 - 1) / 2  # its multiples spread the genes evenly between two days


class NoRouteError(Exception):
    """The atlas can't answer. The message says why, as the end of a sentence."""


class Itinerary(NamedTuple):
    start: float
    end: float
    conditions: tuple[tuple[float, str], ...] = ()  # a time and a code; a step's last branch counts
    clamps: tuple[tuple[float, Clamp], ...] = ()  # each with its start


class Origin(NamedTuple):
    values: np.ndarray  # [n, V]
    batches: np.ndarray  # [n] as the atlas numbers them, or -1

    @classmethod
    def of(cls, atlas: Atlas, rows: np.ndarray) -> "Origin":
        return cls(atlas.values[rows], atlas.batches[rows])


class Leg(NamedTuple):
    step: Step
    end: float
    branch: str | None
    clamps: tuple[Clamp, ...]


@dataclass(frozen=True)
class Route:
    atlas: Atlas
    origin: Origin | None  # None for the average cell, which counts as one
    legs: list[Leg]
    share: float  # of the last leg that is travelled

    @classmethod
    def of(cls, atlas: Atlas, origin: Origin | None, itinerary: Itinerary) -> "Route":
        """Past the last day, the last step is taken once more."""
        legs: list[Leg] = []
        now = itinerary.start
        while True:
            legs.append(leg := _leg(atlas, itinerary, now))
            if leg.end >= itinerary.end or leg.end > leg.step.end:
                share = (itinerary.end - now) / (leg.end - now)
                return cls(atlas, origin, legs, float(np.clip(round(share, 9), 0, 1)))
            now = leg.end

    @cached_property
    def moves(self) -> list[Move]:
        moves = [self._move(self.legs[0], self.origin)]
        for before, leg in pairwise(self.legs):
            # Clamps are too various to keep.
            cache, key = {} if leg.clamps else self.atlas.cache, (before.step, leg.step, leg.branch)
            if key not in cache:
                cache[key] = self._move(
                    leg, Origin(before.step.values, self.atlas.batches[before.step.targets])
                )
            moves.append(cache[key])
        return moves

    def expected(self, traits: np.ndarray | None = None) -> np.ndarray:
        """[n, V] the mean expression at the end, or the mean `traits` [C, any] of cells there."""
        if traits is not None:
            found = self.moves[-1].expected(traits[self.legs[-1].step.targets])
        else:
            before, after = self._ends
            found = self.moves[-1].expected(after)
            found = found if self.share == 1 else before + self.share * (found - before)
        for move in reversed(self.moves[:-1]):
            found = move.expected(found)
        return found

    def replicates(self, weights: np.ndarray, traits: np.ndarray | None = None) -> np.ndarray:
        """[R, V] the sums of `expected` with these weights [n], in each replicate."""
        earlier = reached = np.repeat(weights[:, None], REPLICATES, axis=1)
        for move in self.moves:
            earlier, reached = reached, move.spread(reached)
        if traits is not None:
            return reached.T @ traits[self.legs[-1].step.targets]
        before, after = self._ends
        found = reached.T.astype(np.float32) @ after
        if self.share == 1:
            return found
        return self.share * found + (1 - self.share) * (earlier.T.astype(np.float32) @ before)

    def sampler(self, genes: np.ndarray | slice) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """From some of the cells [m] and uniform noise [m, legs, 3, P], to cells [m, P, genes]."""
        before, after = (np.ascontiguousarray(cells[:, genes]) for cells in self._ends)
        phase = (np.arange(len(self.atlas.genes))[genes] * GOLDEN % 1).astype(np.float32)

        def sample(cells: np.ndarray, noise: np.ndarray) -> np.ndarray:
            earlier = rows = np.broadcast_to(cells[:, None], noise[:, 0, 0].shape)
            for index, move in enumerate(self.moves):
                earlier, rows = rows, move.draw(rows, noise[:, index, 0], noise[:, index, 1])
            if self.share == 1:
                return after[rows]
            turn = phase + noise[:, -1, 2, :, None].astype(np.float32)
            has_turned = (turn < self.share) | ((turn >= 1) & (turn < 1 + self.share))
            return np.where(has_turned, after[rows], before[earlier])

        return sample

    @property
    def cells_behind(self) -> int:
        """The fewest distinct cells that any leg leads to."""
        return min(
            leg.step.takers[leg.branch] if leg.branch is not None else len(leg.step.targets)
            for leg in self.legs
        )

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells on either side of the last leg, as they would be measured."""
        ends = [
            clamped(self.atlas, leg.step.arm, leg.step.values, leg.clamps, is_steering=False)
            for leg in self.legs[-2:]
        ]
        if len(ends) == 1:
            ends.insert(0, self.legs[0].step.average if self.origin is None else self.origin.values)
        return ends[0], ends[1]

    def _move(self, leg: Leg, cells: Origin | None) -> Move:
        way = leg.step.way(leg.branch)
        if cells is None:
            return way.average_move()
        steering = clamped(self.atlas, leg.step.arm, cells.values, leg.clamps, is_steering=True)
        return way.move(self.atlas.place(steering), cells.batches)


def _leg(atlas: Atlas, itinerary: Itinerary, now: float) -> Leg:
    """Whatever begins during a step acts on that step."""
    arm = None
    for time, code in itinerary.conditions:
        if atlas.is_experiment(code) and code != arm and time < _end(Step.of(atlas, arm, now), now):
            if arm is not None:
                raise NoRouteError(f"no cells had both {arm!r} and {code!r}")
            arm = code
    step = Step.of(atlas, arm, now)
    end = _end(step, now)
    branches = [
        c for time, c in itinerary.conditions if now <= time < end and not atlas.is_experiment(c)
    ]
    clamps = {clamp.gene: clamp for time, clamp in itinerary.clamps if time < end}
    return Leg(step, end, branches[-1] if branches else None, tuple(clamps.values()))


def _end(step: Step, now: float) -> float:
    return step.end if now < step.end else now + step.end - step.start
