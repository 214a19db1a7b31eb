"""Rounds of random training batches. A round depends on the seed and the step alone.

A batch is drawn in parts, each from its own stretch of the training shards. Processes share out
the parts, so one process and several see the very same batches.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from clef.datasets.dataset import Dataset
from clef.datasets.shards import Shard
from clef.datasets.trajectories import offsets
from clef.features.histories import Histories
from clef.features.sampling import draw_origins
from clef.features.schema import Schema
from clef.options import Options

ROUND = 50  # optimiser steps from one validation to the next: an epoch, to Lightning
VALUES_IN_MEMORY = 16_000_000  # steps times variables

Draw = Callable[[Histories, np.ndarray, np.random.Generator], Any]


class Piece(NamedTuple):
    """Some of a shard's transitions: the moves from one of a subject's steps to its next."""

    shard: Shard
    start: int
    stop: int


def transitions(shards: Sequence[Shard]) -> np.ndarray:
    return np.array([max(shard.steps - shard.subjects, 0) for shard in shards], dtype=np.int64)


def first_shards(dataset: Dataset, split: str, values: int) -> list[Shard]:
    """A fair sample of about this many values, as subjects lie in random order."""
    shards = dataset.shards(split)
    before = offsets(np.array([shard.steps * len(dataset.variables) for shard in shards]))
    return shards[: np.searchsorted(before, values)]


def share_out(shards: Sequence[Shard], parts: int) -> list[list[Piece]]:
    """Equal stretches of the shards laid end to end, so at most two shards of each are shared."""
    edges = offsets(transitions(shards))
    cuts = np.arange(parts + 1) * edges[-1] // parts
    return [
        [
            Piece(shard, int(max(low, start) - start), int(min(high, stop) - start))
            for shard, start, stop in zip(shards, edges[:-1], edges[1:], strict=True)
            if min(high, stop) > max(low, start)
        ]
        for low, high in pairwise(cuts)
    ]


@dataclass(frozen=True)
class Rounds:
    dataset: Dataset
    schema: Schema  # knows every code of the dataset
    _held: dict[Shard, Histories] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rounds, (self.dataset, self.schema)  # another process reads its own shards

    def batches(
        self, draw: Draw, options: Options, step: int, parts: Sequence[int]
    ) -> Iterator[list[Any]]:
        """These parts of each batch, for the round that begins at this step."""
        streams = [self._stream(draw, options, step, part) for part in parts]
        return islice(map(list, zip(*streams, strict=True)), ROUND)

    def histories(self, shard: Shard) -> Histories:
        """A shard as the model reads it. The most recently used are held in memory."""
        self._held[shard] = self._held.pop(shard) if shard in self._held else self.read(shard)
        variables = len(self.schema.variables)
        if sampled := self.schema.representation.variables_a_subject:  # and an index of all
            variables = min(sampled + variables // 20, variables)
        while (
            len(self._held) > 1 and sum(s.steps for s in self._held) * variables > VALUES_IN_MEMORY
        ):
            del self._held[next(iter(self._held))]
        return self._held[shard]

    def read(self, shard: Shard) -> Histories:
        """For a single look: the shard is not kept."""
        if shard in self._held:
            return self._held[shard]
        trajectories = self.schema.align(shard.load(), self.dataset.variables)
        return Histories.for_training(trajectories, self.schema, shard.checksum)

    def _stream(self, draw: Draw, options: Options, step: int, part: int) -> Iterator[Any]:
        assert options.batch_size and options.parts
        rng = np.random.default_rng([options.seed, step, part])
        pieces = share_out(self.dataset.shards("train"), options.parts)[part]
        sizes = np.array([piece.stop - piece.start for piece in pieces])
        # From a random point on a circle of the pieces, so that every row is as likely as any.
        first, skipped = rng.choice(len(pieces), p=sizes / sizes.sum()), rng.random()
        for piece in cycle(pieces[first:] + pieces[:first]):
            histories = self.histories(piece.shard)
            rows = _rows_within(histories, piece)
            batches = list(draw_origins(histories, rows, options.batch_size / options.parts, rng))
            for origins in batches[int(skipped * len(batches)) :]:
                if examples := draw(histories, origins, rng):
                    yield examples
            skipped = 0


def _rows_within(histories: Histories, piece: Piece) -> np.ndarray:
    """The rows that have a next step. A subject's blank row goes with the transition after it."""
    rows = histories.followed()
    is_transition = np.isfinite(histories.rows.times[rows])
    place = np.minimum(np.cumsum(is_transition) - is_transition, transitions([piece.shard]) - 1)
    return rows[(piece.start <= place) & (place < piece.stop)]
