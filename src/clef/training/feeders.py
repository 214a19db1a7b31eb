"""Drawing rounds ahead in other processes, so that training does not wait for its batches."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection

from clef.options import Options
from clef.training.rounds import ROUND, Draw, Rounds
from clef.workers import workers

_held: list[Rounds] = []  # in a feeder's process, with its cache of shards


@dataclass(frozen=True)
class Feeders:
    rounds: Rounds
    pool: Executor
    count: int
    started: Future[int]
    _coming: dict[tuple[Draw, Options, int], Future[list[Any]]] = field(default_factory=dict)

    def batches(
        self, draw: Draw, options: Options, step: int, parts: Sequence[int]
    ) -> Iterator[list[Any]]:
        """As `Rounds.batches`. Until the feeders have started, a round is drawn here."""
        ahead = [(draw, options, step + ROUND * turn) for turn in range(1, self.count + 2)]
        ready = self._coming.pop((draw, options, step), None)
        for unwanted in self._coming.keys() - ahead:
            del self._coming[unwanted]
        for order in ahead:
            if order not in self._coming and self.started.done():
                self._coming[order] = self.pool.submit(_draw_as_arrays, *order, parts)
        if ready is None:
            return self.rounds.batches(draw, options, step, parts)
        return (apply_to_collection(b, np.ndarray, torch.from_numpy) for b in ready.result())


@contextmanager
def feeding(rounds: Rounds, count: int) -> Iterator[Rounds | Feeders]:
    if not count:
        yield rounds
        return
    with workers(count, setup=partial(_hold, rounds)) as pool:
        yield Feeders(rounds, pool, count, started=pool.submit(int))


def _hold(rounds: Rounds) -> None:
    _held.append(rounds)


def _draw_as_arrays(draw: Draw, options: Options, step: int, parts: Sequence[int]) -> list[Any]:
    """Arrays pickle many times faster than tensors."""
    batches = list(_held[0].batches(draw, options, step, parts))
    return list(apply_to_collection(batches, torch.Tensor, torch.Tensor.numpy))
