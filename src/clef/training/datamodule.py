"""The LightningDataModule over a prepared dataset."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningDataModule

from clef.cells.programmes import Programmes, holds_cells
from clef.datasets.dataset import Dataset
from clef.errors import ClefError
from clef.features.embeddings.embedder import Embedder
from clef.features.histories import Histories
from clef.features.sampling import TARGETS_A_STEP, Examples, draw_examples
from clef.features.schema import Schema
from clef.options import Mode, Options
from clef.training.loader import RoundsByStep, batches_from
from clef.training.rounds import ROUND, VALUES_IN_MEMORY, Rounds, first_shards, transitions
from clef.training.trained import Trained
from clef.training.transfer import Transfer, with_architecture_of

VALIDATION_TARGETS = 40_000
STEPS_A_VALIDATION_BATCH = 2048
MOST_DRAWS = 4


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
        self.workers = 0  # of the DataLoader
        self._batches: Iterator[Any] | None = None
        self._held_out: dict[tuple[Mode, int], list[Examples]] = {}

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.open(self.path)

    @cached_property
    def training_steps(self) -> int:
        """Those that the encoder reads."""
        rows = sum(shard.steps for shard in self.dataset.shards("train"))
        return round(rows * self.schema.pace.step_share)

    @property
    def options(self) -> Options:
        """With everything that was left open chosen for this dataset."""
        options = replace(self._options, programmes=self._has_programmes)
        if self.transfer:
            options = with_architecture_of(self.transfer.source, options)
        return options.sized_for(self.training_steps, len(self.dataset.variables), self.on_gpu)

    @property
    def _has_programmes(self) -> bool:
        chosen = self._options.programmes
        return holds_cells(self.dataset) if chosen is None else chosen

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
            dataset.time_unit,
        )
        if self._has_programmes:
            again = (schema.align(s.load(), dataset.variables) for s in dataset.shards("train"))
            schema = replace(schema, representation=Programmes.fit(again, schema.scaling))
        if transfer := self._transfer_to(schema):
            schema = replace(schema, pace=transfer.pace())
        return replace(schema, columns=dataset.columns)

    @cached_property
    def transfer(self) -> Transfer | None:
        return self._transfer_to(self.schema)

    def _transfer_to(self, schema: Schema) -> Transfer | None:
        run = self._options.from_run
        return Transfer.of(self._source, run, schema) if run else None

    @cached_property
    def _source(self) -> Trained:
        assert self._options.from_run
        return Trained.read(Path(self._options.from_run))

    @cached_property
    def rounds(self) -> Rounds:
        return Rounds(self.dataset, self.schema.knowing(self.dataset.codes))

    def train_dataloader(self) -> Loader:
        trainer = self.trainer
        left = trainer.max_steps - trainer.current_epoch * ROUND if trainer else 0
        return Loader(self._remaining_batches, left if 0 < left < ROUND else ROUND)

    def val_dataloader(self) -> Loader:
        """One item in each process, however unevenly the examples divide: none is repeated."""
        share = self.held_out()[self._own]
        return Loader(lambda: [share], 1)

    def teardown(self, stage: str) -> None:
        self._batches = None  # which ends the DataLoader's workers

    def with_options(self, options: Options) -> Self:
        """A copy for other options of training, which shares this one's schema and shards."""
        twin = copy(self)
        twin.rounds, twin.schema, twin._options = self.rounds, self.schema, options
        return twin

    def held_out(self, targets: int = VALIDATION_TARGETS) -> list[Examples]:
        """About this many values of the validation split, drawn once, as in training."""
        key = self.options.mode, targets
        if key not in self._held_out:
            self._held_out[key] = list(self._sample(self.held_out_histories(), targets))
        if not self._held_out[key]:
            raise ClefError(f"{self.path} has no value after any subject's first step.")
        return self._held_out[key]

    def held_out_histories(self) -> Iterator[tuple[Histories, float]]:
        """Some shards of the validation split, one at a time, each with its share of them."""
        return self._histories("train" if self.scored_split == "training" else "val")

    def training_sample(self) -> list[Examples]:
        return list(self._sample(self._histories("train"), VALIDATION_TARGETS))

    @cached_property
    def scored_split(self) -> str:
        """Where no validation subject was measured twice, training subjects stand in."""
        return "validation" if transitions(self.dataset.shards("val")).sum() else "training"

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
            draw = partial(draw_examples, mode=options.mode)
            rounds = RoundsByStep(self.rounds, draw, options, range(options.parts or 1)[self._own])
            self._batches = batches_from(step, rounds, self.workers)
        return self._batches

    def _histories(self, split: str) -> Iterator[tuple[Histories, float]]:
        shards = first_shards(self.dataset, split, VALUES_IN_MEMORY // 2)
        total = sum(shard.steps for shard in shards)
        return ((self.rounds.read(shard), shard.steps / total) for shard in shards)

    def _sample(self, parts: Iterable[tuple[Histories, float]], targets: int) -> Iterator[Examples]:
        rng = np.random.default_rng(0)
        for histories, share in parts:
            rows = histories.followed()
            rows = rows[histories.is_step[rows] & np.isfinite(histories.rows.times[rows])]
            # Whole subjects, which cost less. A small cohort is drawn from several times.
            rows = np.tile(rows, MOST_DRAWS)[: ceil(share * targets / TARGETS_A_STEP)]
            for start in range(0, len(rows), STEPS_A_VALIDATION_BATCH):
                steps = rows[start : start + STEPS_A_VALIDATION_BATCH]
                if len((examples := draw_examples(histories, steps, rng, self.options.mode)).level):
                    yield examples

    def _require_transitions(self) -> None:
        count = transitions(self.dataset.shards("train")).sum()
        if not count:
            raise ClefError(
                f"No training subject of {self.path} was measured at two times, so there is no "
                "change to learn. Check the time column."
            )
        if count < (self._options.parts or 1):
            raise ClefError(f"{self.path} is too small to share out. Use one device.")
