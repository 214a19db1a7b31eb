"""Rounds of batches through a DataLoader, whose workers draw them ahead."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from loky.backend import get_context
from torch.utils.data import DataLoader, Dataset

from clef.options import Options
from clef.training.rounds import ROUND, Draw, Rounds


@dataclass(frozen=True)
class RoundsByStep(Dataset[list[Any]]):
    """The round that begins at each step, as these parts of each batch."""

    rounds: Rounds
    draw: Draw
    options: Options
    parts: Sequence[int]

    def __getitem__(self, step: int) -> list[Any]:
        return list(self.rounds.batches(self.draw, self.options, step, self.parts))


def batches_from(step: int, rounds: RoundsByStep, workers: int) -> Iterator[Any]:
    """Every batch from this step on, without end."""
    loader = DataLoader(
        rounds,
        batch_size=None,
        sampler=count(step - step % ROUND, ROUND),
        num_workers=workers,
        collate_fn=_as_arrays if workers else list,
        # Forking would hang polars, and spawning would run the user's script again.
        multiprocessing_context=get_context("loky") if workers else None,
    )
    skipped = step % ROUND
    for batches in loader:
        for batch in batches[skipped:]:
            yield apply_to_collection(batch, np.ndarray, torch.from_numpy) if workers else batch
        skipped = 0


def _as_arrays(batches: list[Any]) -> list[Any]:
    """Each tensor would cross in a file of its own, and a round has over a thousand."""
    return list(apply_to_collection(batches, torch.Tensor, torch.Tensor.numpy))
