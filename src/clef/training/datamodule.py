"""The LightningDataModule over a prepared dataset."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningDataModule

from clef.cells.programmes import Programmes
from clef.datasets.dataset import Dataset
from clef.datasets.shards import Shard
from clef.errors import ClefError
from clef.features.embeddings.embedder import Embedder
from clef.features.sampling import Examples, draw_examples, make_examples, scored_rows
from clef.features.schema import Schema
from clef.options import Mode, Options
from clef.training.feeders import Feeders, feeding
from clef.training.rounds import ROUND, VALUES_IN_MEMORY, Draw, Rounds, first_shards, transitions

VALIDATION_TARGETS = 40_000
ROWS_A_VALIDATION_BATCH = 2048


@dataclass(frozen=True)
class Loader:
    """Batches that are drawn only when iterated."""

    batches: Callable[[], Iterable[Any]]
    length: int

    def __iter__(self) -> Iterator[Any]:
        yield from islice(self.batches(), self.length)

    def __len__(self) -> int:
        return self.length


class TrajectoryDataModule(LightningDataModule):
    """Serves a round of random batches an epoch, holding only some shards in memory.

    Each item is a list of `Examples`: this process's share of a batch, or of the validation set.
    """

    def __init__(
        self, path: str | Path, options: Options | None = None, on_gpu: bool = False
    ) -> None:
        super().__init__()
        self.path, self.opened = Path(path), time.time()
        self._options, self.on_gpu = options or Options(), on_gpu
        self._feeders: Rounds | Feeders | None = None
        self._held_out: dict[Mode, list[Examples]] = {}

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.open(self.path)

    @cached_property
    def training_steps(self) -> int:
        return sum(shard.steps for shard in self.dataset.shards("train"))

    @property
    def options(self) -> Options:
        return self._options.sized_for(
            self.training_steps, len(self.dataset.variables), self.on_gpu
        )

    @property
    def batches_a_pass(self) -> float:
        assert self.options.batch_size
        return max(self.training_steps / self.options.batch_size, 1)

    @property
    def is_worth_feeding(self) -> bool:
        """A short fit is over before another process has started."""
        return (self.options.max_steps or 0) >= 6 * ROUND

    @cached_property
    def schema(self) -> Schema:
        dataset = self.dataset
        self._require_transitions()
        shards = (shard.load() for shard in dataset.shards("train"))
        embedder = Embedder.chosen(self._options, dataset)
        schema = Schema.fit(
            shards, dataset.variables, dataset.clock, dataset.codes, embedder, dataset.dose_units
        )
        again = (schema.align(s.load(), dataset.variables) for s in dataset.shards("train"))
        programmes = Programmes.fit(again, schema.scaling)
        return replace(schema, programmes=programmes, columns=dataset.columns)

    @cached_property
    def rounds(self) -> Rounds:
        return Rounds(self.dataset, self.schema.knowing(self.dataset.codes))

    def train_dataloader(self) -> Loader:
        forecasts = _drawing(self.options.mode, self.dataset.warmup)
        trainer = self.trainer
        left = trainer.max_steps - trainer.global_step if trainer else 0
        return Loader(partial(self._round, forecasts), left if 0 < left < ROUND else ROUND)

    def val_dataloader(self) -> Loader:
        """One item in each process, however unevenly the examples divide: none is repeated."""
        share = self.held_out(self.options.mode)[self._own]
        return Loader(lambda: [share], 1)

    def serving(self, options: Options | None = None) -> Self:
        """A twin that shares this one's schema and shards, for other options."""
        twin = copy(self)
        twin.rounds, twin.schema = self.rounds, self.schema
        twin._options = options or self._options
        return twin

    @contextmanager
    def fed_by(self, processes: int) -> Iterator[Self]:
        """A twin whose rounds are drawn ahead by this many other processes."""
        with feeding(self.rounds, processes) as feeders:
            twin = self.serving()
            twin._feeders = feeders
            yield twin

    def held_out(self, mode: Mode) -> list[Examples]:
        """A fixed sample of the validation split's scored targets.

        Where too few subjects are held out to have any, training subjects stand in.
        """
        for split, warmup in [("val", self.dataset.warmup), ("val", 1), ("train", 1)]:
            if not self._held_out.get(mode):
                shards = first_shards(self.dataset, split, VALUES_IN_MEMORY // 2)
                self._held_out[mode] = self._sample(shards, mode, warmup)
        if not self._held_out[mode]:
            raise ClefError(f"{self.path} has no believable value after any subject's first step.")
        return self._held_out[mode]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        if device.type == "cpu":
            return batch
        return super().transfer_batch_to_device(batch, device, index)

    @property
    def _own(self) -> slice:
        """This process's turns among things dealt out to all."""
        trainer = self.trainer
        return slice(trainer.global_rank, None, trainer.world_size) if trainer else slice(None)

    def _round(self, draw: Draw) -> Iterator[list[Any]]:
        options, step = self.options, self.trainer.global_step if self.trainer else 0
        parts = range(options.parts or 1)[self._own]
        return (self._feeders or self.rounds).batches(draw, options, step, parts)

    def _sample(self, shards: list[Shard], mode: Mode, warmup: int) -> list[Examples]:
        rng, examples = np.random.default_rng(0), []
        for shard in shards:
            histories = self.rounds.read(shard)
            quota = VALIDATION_TARGETS * shard.steps // sum(other.steps for other in shards)
            most_rows = max(quota // 2, 1)
            origins, targets = (rows[:most_rows] for rows in scored_rows(histories, mode, warmup))
            for start in range(0, len(targets), ROWS_A_VALIDATION_BATCH):
                rows = slice(start, start + ROWS_A_VALIDATION_BATCH)
                most = quota * len(targets[rows]) // len(targets) + 1
                examples.append(make_examples(histories, origins[rows], targets[rows], most, rng))
        return [batch for batch in examples if len(batch.change)]

    def _require_transitions(self) -> None:
        count = transitions(self.dataset.shards("train")).sum()
        if not count:
            raise ClefError(
                f"No training subject of {self.path} was measured at two times, so there is no "
                "change to learn. Check the time column."
            )
        if count < (self.options.parts or 1):
            raise ClefError(f"{self.path} is too small to share out. Use one device.")


@cache
def _drawing(mode: Mode, warmup: int) -> Draw:
    """The same object in every round, as feeders look their work up by it."""
    return partial(draw_examples, mode=mode, warmup=warmup)
