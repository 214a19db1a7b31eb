"""The LightningDataModule over a prepared dataset."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning import LightningDataModule

from clef.data.dataset import SHARD_CELLS, Dataset
from clef.data.embeddings.embedder import Embedder
from clef.data.histories import Histories
from clef.data.programmes import VARIABLES_A_SUBJECT, Programmes
from clef.data.sampling import Examples, draw_examples, draw_origins, make_examples, scored_rows
from clef.data.schema import Schema
from clef.data.shards import Shard
from clef.errors import ClefError
from clef.options import Mode, Options

ROUND = 50  # optimiser steps from one validation and checkpoint to the next
CELLS_IN_MEMORY = 16_000_000
VALIDATION_TARGETS = 40_000
ROWS_A_VALIDATION_BATCH = 2048

Draw = Callable[[Histories, np.ndarray, np.random.Generator], Any]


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
    """Serves rounds of random batches, holding only some shards in memory.

    A round depends on the seed and the step alone, so a resumed fit sees what it would have seen.
    """

    def __init__(self, path: str | Path, options: Options | None = None) -> None:
        super().__init__()
        self.path = Path(path)
        self._options = options or Options()
        self._draw: Draw | None = None

    @cached_property
    def histories(self) -> Callable[[Shard], Histories]:
        """A shard as the model reads it. Thinned shards are smaller, so more of them are held."""
        share = VARIABLES_A_SUBJECT / len(self.schema.variables) if self.schema.programmes else 1
        return lru_cache(int(CELLS_IN_MEMORY / SHARD_CELLS / min(share + 0.05, 1)))(self._histories)

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.open(self.path)

    @cached_property
    def training_steps(self) -> int:
        return sum(shard.steps for shard in self.dataset.shards("train"))

    @cached_property
    def options(self) -> Options:
        return self._options.sized_for(self.training_steps, len(self.dataset.variables))

    @property
    def batches_a_pass(self) -> float:
        assert self.options.batch_size
        return max(self.training_steps / self.options.batch_size, 1)

    @cached_property
    def schema(self) -> Schema:
        dataset = self.dataset
        if self.training_steps <= sum(shard.subjects for shard in dataset.shards("train")):
            raise ClefError(
                f"No training subject of {self.path} was measured at two times, so there is no "
                "change to learn. Check the time column."
            )
        shards = (shard.load() for shard in dataset.shards("train"))
        embedder = Embedder.chosen(self._options, dataset)
        schema = Schema.fit(shards, dataset.variables, dataset.clock, dataset.codes, embedder)
        again = (schema.align(s.load(), dataset.variables) for s in dataset.shards("train"))
        return replace(schema, programmes=Programmes.fit(again, schema.scaling))

    def train_dataloader(self) -> Loader:
        forecasts = partial(draw_examples, mode=self.options.mode, warmup=self.dataset.warmup)
        return Loader(partial(self._batches, self._draw or forecasts), ROUND)

    def val_dataloader(self) -> Loader:
        examples = self.held_out(self.options.mode)
        return Loader(lambda: examples, len(examples))

    def serving(self, draw: Draw) -> Self:
        """A twin that shares this one's shards, and draws another kind of training example."""
        twin = copy(self)
        twin._draw = draw
        return twin

    def held_out(self, mode: Mode) -> list[Examples]:
        """A fixed sample of the validation split's scored targets.

        Where too few subjects are held out to have any, training subjects stand in.
        """
        for split, warmup in [("val", self.dataset.warmup), ("val", 1), ("train", 1)]:
            if examples := self._sample(self.dataset.shards(split), mode, warmup):
                return examples
        raise ClefError(f"{self.path} has no believable value after any subject's first step.")

    def _sample(self, shards: list[Shard], mode: Mode, warmup: int) -> list[Examples]:
        rng, examples = np.random.default_rng(0), []
        shards = shards[: CELLS_IN_MEMORY // SHARD_CELLS]
        for shard in shards:
            histories = self.histories(shard)
            # Subjects lie in random order, so the first rows are a fair sample.
            most_rows = max(VALIDATION_TARGETS // 2 // len(shards), 1)
            origins, targets = (rows[:most_rows] for rows in scored_rows(histories, mode, warmup))
            for start in range(0, len(targets), ROWS_A_VALIDATION_BATCH):
                rows = slice(start, start + ROWS_A_VALIDATION_BATCH)
                most = VALIDATION_TARGETS * len(targets[rows]) // len(targets) // len(shards) + 1
                examples.append(make_examples(histories, origins[rows], targets[rows], most, rng))
        return [batch for batch in examples if len(batch.change)]

    def _batches(self, draw: Draw) -> Iterator[Any]:
        assert self.options.batch_size
        step = self.trainer.global_step if self.trainer else 0
        rng = np.random.default_rng([self.options.seed, step])
        shards = self.dataset.shards("train")
        sizes = np.array([shard.steps - shard.subjects for shard in shards])
        while True:
            histories = self.histories(shards[rng.choice(len(shards), p=sizes / sizes.sum())])
            for origins in draw_origins(histories, self.options.batch_size, rng):
                if examples := draw(histories, origins, rng):
                    yield examples

    def _histories(self, shard: Shard) -> Histories:
        schema = self._schema_of_all_codes
        return Histories.for_training(
            schema.align(shard.load(), self.dataset.variables), schema, shard.checksum
        )

    @cached_property
    def _schema_of_all_codes(self) -> Schema:
        return self.schema.knowing(self.dataset.codes)
