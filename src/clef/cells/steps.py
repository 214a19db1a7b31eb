"""One step of a time course: a cell becomes a descendant of one of the measured cells like it.

Shapes: n cells that move, S sources on one day, T targets on the next, R replicates. The first
replicate is the data as measured, and the others weigh its cells anew (a Bayesian bootstrap).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from clef.cells.atlas import Atlas, nearest_cells
from clef.effects.curves import summing

NEIGHBOURS = 5  # chosen on simulated networks
NEIGHBOURS_ON_A_BRANCH = 50  # each has few links, and few cells are like those that took it
REPLICATES = 41
BALANCING_ROUNDS = 20
FEWEST_CELLS = 5  # that took a branch on one day, for it to be followed
NO_BRANCH = ""  # the links on which no factor rises


class Balance(NamedTuple):
    """With which a day's cells together become the cells that were measured on the next.

    Neighbours alone would favour typical cells, so each target has a factor. Where no factors
    suffice, as when one lineage was sampled more on one day, the surplus goes where cells lack
    in the same batch.
    """

    sources: np.ndarray  # [S, R] their weights
    factors: np.ndarray  # [T, R]
    kept: np.ndarray  # [T, R] the share of its arrivals that a target keeps
    lacking: np.ndarray  # [T, R] the shares in which its batch's surplus is spread


@dataclass(frozen=True)
class Move:
    near: csr_array  # [n, S]
    way: "Way | Average"

    def expected(self, values: np.ndarray) -> np.ndarray:
        """[T, any] to [n, any]."""
        _, factors, kept, lacking = (part.astype(np.float32) for part in self.way.balance)
        arrived = factors * (
            kept * values + (1 - kept) * self.way.step.batch_sums(lacking * values)
        )
        return self.near @ (self.way.links @ arrived) / (self.near @ (self.way.links @ factors))

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """[n, R] of the cells that move, to [T, R]."""
        own, factors, kept, lacking = self.way.resampled
        arrived = _spread(self.near, self.way.links, own, factors, weights)
        return kept * arrived + lacking * self.way.step.batch_sums((1 - kept) * arrived)

    def draw(self, rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """A target for each of these rows, from two uniform numbers."""
        (chances, cumulative), balance = self._chances, self.way.balance
        place = np.searchsorted(cumulative, rows + first, side="right")
        drawn = chances.indices[place.clip(chances.indptr[rows], chances.indptr[rows + 1] - 1)]
        kept = balance.kept[drawn, 0]
        is_surplus = second >= kept
        share = (second - kept)[is_surplus] / (1 - kept[is_surplus])
        order = np.argsort(batch := self.way.step.batch_ranks, kind="stable")
        ends = balance.lacking[order, 0].cumsum()[:-1]  # each batch's shares add up to 1
        drawn[is_surplus] = order[np.searchsorted(ends, batch[drawn[is_surplus]] + share, "right")]
        return drawn

    @cached_property
    def _chances(self) -> tuple[csr_array, np.ndarray]:
        weights = self.near @ self.way.links.multiply(self.way.balance.factors.T).tocsr()
        weights = weights.multiply(1 / weights.sum(1)[:, None]).tocsr()
        weights.sort_indices()
        return weights, weights.data.cumsum()


@dataclass(frozen=True, eq=False)
class Step:
    atlas: Atlas
    arm: str | None
    start: float
    end: float
    sources: np.ndarray  # [S] rows of the atlas
    targets: np.ndarray  # [T]
    links: pl.DataFrame  # the atlas's, with places among the sources and the targets

    @classmethod
    def of(cls, atlas: Atlas, arm: str | None, time: float) -> "Step":
        """The arm's step that is under way at this time, or else its first or its last."""
        days = atlas.days[arm]
        index = int(np.clip(np.searchsorted(days, time, side="right"), 1, len(days) - 1))
        if (key := ("step", arm, index)) not in atlas.cache:
            start, end = days[index - 1 : index + 1].tolist()
            links = atlas.links.filter(pl.col("target").is_in(atlas.members(arm, end)))
            (sources, source), (targets, target) = (
                np.unique(links[name].to_numpy(), return_inverse=True)
                for name in ("source", "target")
            )
            links = links.with_columns(
                pl.col("branch").fill_null(NO_BRANCH), source=source, target=target
            )
            atlas.cache[key] = cls(atlas, arm, start, end, sources, targets, links)
        return atlas.cache[key]

    @cached_property
    def takers(self) -> dict[str, int]:
        """By branch that can be followed here, the distinct cells that it leads to."""
        counts = self.links.group_by("branch").agg(pl.n_unique("target"))
        takers = dict(counts.filter(pl.col("target") >= FEWEST_CELLS).rows())
        return takers if len(takers) > 1 else {}  # or there is nothing to compare with

    @cached_property
    def values(self) -> np.ndarray:
        """[T, V]"""
        return self.atlas.values[self.targets]

    @cached_property
    def average(self) -> np.ndarray:
        """[1, V] of the sources."""
        return self.atlas.values[self.sources].mean(0, keepdims=True)

    @cached_property
    def batch_ranks(self) -> np.ndarray:
        """[T] from 0 up."""
        return np.unique(self.atlas.batches[self.targets], return_inverse=True)[1]

    def batch_sums(self, values: np.ndarray) -> np.ndarray:
        """[T, any] summed over each target's batch, in a shape that broadcasts to theirs."""
        if not (ranks := self.batch_ranks).any():
            return values.sum(0)
        return (summing(ranks, ranks.max() + 1) @ values).astype(values.dtype)[ranks]

    def way(self, branch: str | None) -> "Way":
        if (key := ("way", self, branch)) not in self.atlas.cache:
            self.atlas.cache[key] = Way(self, branch)
        return self.atlas.cache[key]

    def matrix(self, branch: str | None) -> csr_array:
        """[S, T] of all the links, or of a branch's."""
        links = self.links if branch is None else self.links.filter(branch=branch)
        source, target, weight = (links[name].to_numpy() for name in ("source", "target", "weight"))
        return csr_array((weight, (source, target)), (len(self.sources), len(self.targets)))


@dataclass(frozen=True, eq=False)
class Way:
    """A step along all its links, or along those of one branch."""

    step: Step
    branch: str | None

    @cached_property
    def links(self) -> csr_array:
        return self.step.matrix(self.branch)

    def move(self, places: np.ndarray, batches: np.ndarray) -> Move:
        """Of cells at these places. Their neighbours are of their own batch, if it has any."""
        atlas, among = self.step.atlas, np.flatnonzero(np.diff(self.links.indptr))
        count, pairs = NEIGHBOURS if self.branch is None else NEIGHBOURS_ON_A_BRANCH, []
        for batch in np.unique(batches):
            rows, alike = (
                np.flatnonzero(batches == batch),
                among[atlas.batches[self.step.sources[among]] == batch],
            )
            alike = alike if len(alike) else among
            near = alike[
                nearest_cells(places[rows], atlas.places[self.step.sources[alike]], count)[1]
            ]
            pairs.append([rows.repeat(near.shape[1]), near.ravel()])
        ends, shape = np.hstack(pairs), (len(places), len(self.step.sources))
        return Move(csr_array((np.ones(ends.shape[1], np.float32), ends), shape), self)

    def average_move(self) -> Move:
        return Move(csr_array(np.ones((1, 1), np.float32)), Average(self))

    @cached_property
    def balance(self) -> Balance:
        return self._balanced(np.ones((self.step.atlas.cells.height, 1)))

    @cached_property
    def resampled(self) -> Balance:
        return self._balanced(_cell_weights(self.step.atlas))

    @cached_property
    def shares(self) -> np.ndarray:
        """[T] of each target's ancestry that comes this way."""
        return self.links.sum(0) / self.step.way(None).links.sum(0)

    def _balanced(self, weights: np.ndarray) -> Balance:
        step = self.step
        own = weights[step.sources]
        population = own * step.way(None).links.sum(1)[:, None]
        population, factors = population / population.sum(0), weights[step.targets]
        reached = _spread(self._usual.near, self.links, own, factors, population)
        # How many cells of each batch were sequenced says nothing of their descendants.
        wanted = factors * self.shares[:, None]
        wanted *= step.batch_sums(reached) / step.batch_sums(wanted).clip(1e-12)
        for _ in range(BALANCING_ROUNDS):
            factors = factors * (wanted / reached.clip(1e-12)).clip(0.5, 2)
            reached = _spread(self._usual.near, self.links, own, factors, population)
        lacking, kept = (wanted - reached).clip(0) + 1e-18, wanted / reached.clip(1e-12)
        return Balance(own, factors, kept.clip(max=1), lacking / step.batch_sums(lacking))

    @cached_property
    def _usual(self) -> Move:
        return self.move(
            self.step.atlas.places[sources := self.step.sources], self.step.atlas.batches[sources]
        )


class Average:
    """A way as the day's average cell takes it: one source, which needs no balancing."""

    def __init__(self, way: Way) -> None:
        weights = _cell_weights(way.step.atlas)[way.step.targets]
        self.step, self.links = way.step, csr_array(way.shares[None])
        self.resampled = Balance(np.ones((1, REPLICATES)), weights, 0 * weights + 1, 0 * weights)
        self.balance = Balance(*(part[:, :1] for part in self.resampled))


def standard_error(
    changes: np.ndarray, cells: int, deviation: np.ndarray
) -> tuple[np.ndarray, int]:
    """[V] of a mean change [R, V] that rests on so many cells, and its degrees of freedom.

    A Bayesian bootstrap varies a little too little. It can't vary what none of the cells shows,
    so there is room for one more cell that differs by the usual `deviation` [V].
    """
    resampled = changes[1:].var(0, ddof=1) * (cells + 1) / max(cells - 1, 1)
    return np.sqrt(resampled + (deviation / cells) ** 2), int(np.clip(cells, 2, REPLICATES - 1)) - 1


def _cell_weights(atlas: Atlas) -> np.ndarray:
    """[C, R]"""
    if "weights" not in atlas.cache:
        drawn = np.random.default_rng(0).exponential(size=(atlas.cells.height, REPLICATES - 1))
        atlas.cache["weights"] = np.column_stack([np.ones(len(drawn)), drawn])
    return atlas.cache["weights"]


def _spread(
    near: csr_array, links: csr_array, own: np.ndarray, balance: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    totals = near @ (own * (links @ balance))
    return balance * (links.T @ (own * (near.T @ (weights / totals))))
