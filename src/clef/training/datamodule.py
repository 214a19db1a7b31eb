"""The LightningDataModule over a prepared dataset."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningDataModule

from clef.cells.programmes import Programmes, holds_cells
from clef.datasets.dataset import Dataset
from clef.datasets.shards import Shard
from clef.errors import ClefError
from clef.features.embeddings.embedder import Embedder
from clef.features.sampling import Examples, draw_examples, make_examples, scored_rows
from clef.features.schema import Schema
from clef.options import Mode, Options
from clef.training.loader import RoundsByStep, batches_from
from clef.training.rounds import ROUND, VALUES_IN_MEMORY, Rounds, first_shards, transitions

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
        self.path, self._options, self.on_gpu = Path(path), options or Options(), on_gpu
        self.scored_split = "validation"  # what `held_out` had to use
        self.workers = 0  # of the DataLoader
        self._batches: Iterator[Any] | None = None
        self._held_out: dict[Mode, list[Examples]] = {}

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.open(self.path)

    @cached_property
    def training_steps(self) -> int:
        return sum(shard.steps for shard in self.dataset.shards("train"))

    @property
    def options(self) -> Options:
        """With everything that was left open chosen for this dataset."""
        options, dataset = self._options, self.dataset
        if options.programmes is None:
            options = replace(options, programmes=holds_cells(dataset))
        return options.sized_for(self.training_steps, len(dataset.variables), self.on_gpu)

    @property
    def batches_a_pass(self) -> float:
        assert self.options.batch_size
        return max(self.training_steps / self.options.batch_size, 1)

    @cached_property
    def schema(self) -> Schema:
        dataset = self.dataset
        self._require_transitions()
        shards = (shard.load() for shard in dataset.shards("train"))
        embedder = Embedder.chosen(self._options, dataset)
        schema = Schema.fit(
            shards,
            dataset.variables,
            dataset.clock,
            dataset.codes,
            embedder,
            dataset.dose_units,
            dataset.units,
        )
        if self.options.programmes:
            again = (schema.align(s.load(), dataset.variables) for s in dataset.shards("train"))
            schema = replace(schema, representation=Programmes.fit(again, schema.scaling))
        return replace(schema, columns=dataset.columns)

    @cached_property
    def rounds(self) -> Rounds:
        return Rounds(self.dataset, self.schema.knowing(self.dataset.codes))

    def train_dataloader(self) -> Loader:
        trainer = self.trainer
        left = trainer.max_steps - trainer.current_epoch * ROUND if trainer else 0
        return Loader(self._remaining_batches, left if 0 < left < ROUND else ROUND)

    def val_dataloader(self) -> Loader:
        """One item in each process, however unevenly the examples divide: none is repeated."""
        share = self.held_out(self.options.mode)[self._own]
        return Loader(lambda: [share], 1)

    def teardown(self, stage: str) -> None:
        self._batches = None  # which ends the DataLoader's workers

    def with_options(self, options: Options) -> Self:
        """A copy for other options of training, which shares this one's schema and shards."""
        twin = copy(self)
        twin.rounds, twin.schema, twin._options = self.rounds, self.schema, options
        return twin

    def held_out(self, mode: Mode) -> list[Examples]:
        """A fixed sample of the validation split's scored targets.

        Where too few subjects are held out to have any, training subjects stand in.
        """
        for split, warmup in [("val", self.dataset.warmup), ("val", 1), ("train", 1)]:
            if not self._held_out.get(mode):
                shards = first_shards(self.dataset, split, VALUES_IN_MEMORY // 2)
                self._held_out[mode] = self._sample(shards, mode, warmup)
                self.scored_split = "training" if split == "train" else "validation"
        if not self._held_out[mode]:
            raise ClefError(f"{self.path} has no plausible value after any subject's first step.")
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

    def _remaining_batches(self) -> Iterator[Any]:
        """One stream for the whole fit, so that workers draw the next epoch during this one."""
        if self._batches is None:
            options, step = self.options, self.trainer.global_step if self.trainer else 0
            draw = partial(draw_examples, mode=options.mode, warmup=self.dataset.warmup)
            rounds = RoundsByStep(self.rounds, draw, options, range(options.parts or 1)[self._own])
            self._batches = batches_from(step, rounds, self.workers)
        return self._batches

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
        return [batch for batch in examples if len(batch.level)]

    def _require_transitions(self) -> None:
        count = transitions(self.dataset.shards("train")).sum()
        if not count:
            raise ClefError(
                f"No training subject of {self.path} was measured at two times, so there is no "
                "change to learn. Check the time column."
            )
        if count < (self.options.parts or 1):
            raise ClefError(f"{self.path} is too small to share out. Use one device.")
