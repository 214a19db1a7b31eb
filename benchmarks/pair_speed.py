"""Training pairs a second: one causal pass, against encoding each pair's history by itself.

Both sides are the same network, on the pairs and targets that a default fit draws, forward and
backward. Neither is charged for building its batches.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import clef
import cohorts
from clef.features import sampling
from clef.features.batches import Batch, make_batch
from clef.features.histories import Histories
from clef.model.forecaster import Forecaster
from clef.training.datamodule import TrajectoryDataModule
from protocol import MODES
from timing import time_call

BATCHES, REPEATS = 8, 2


def measure(scratch: Path, *names: str) -> Iterator[dict]:
    for name in filter(cohorts.is_available, names):
        dataset = cohorts.prepared(name, scratch / name)
        for mode in MODES:
            yield {"data": name, "mode": mode} | compare(dataset, mode)


def compare(dataset: clef.Dataset, mode: str) -> dict:
    module = TrajectoryDataModule(dataset.path, clef.Options(mode=mode))
    shared, apart = zip(*islice(_batches(module), BATCHES), strict=True)
    torch.manual_seed(0)
    model = Forecaster(module.schema, module.options).eval()
    with torch.no_grad():
        for weight in model.parameters():  # untrained, it forecasts no change whatever it reads
            weight.add_(0.05 * torch.randn_like(weight))
        forecasts = model(shared[0]).change, model(apart[0]).change
        torch.testing.assert_close(*forecasts, atol=1e-3, rtol=1e-3)
    model.train()

    def learn(batches: tuple[Batch, ...]) -> None:
        for batch in batches:
            model.zero_grad()
            forecast = model(batch)
            (forecast.change.abs().mean() + forecast.spread.mean()).backward()

    pairs = sum(len(batch.origin) for batch in shared)
    return {
        "pairs": pairs,
        "steps_a_prefix": sum(len(batch.steps.tokens) for batch in apart) / pairs,
        "clef": time_call(lambda: learn(shared), REPEATS),
        "peer": time_call(lambda: learn(apart), REPEATS),
    }


def _batches(module: TrajectoryDataModule) -> Iterator[tuple[Batch, Batch]]:
    """Each training batch, and the same with a copy of its subject for every pair."""
    dataset, options, rng = module.dataset, module.options, np.random.default_rng(0)
    trajectories = module.schema.align(dataset.shards("train")[0].load(), dataset.variables)
    histories = Histories.of(trajectories, module.schema)
    rows = histories.followed()
    for origins in sampling.draw_origins(histories, rows, options.batch_size, rng):
        with patch.object(sampling, "make_batch", wraps=make_batch) as spy:
            shared = sampling.draw_examples(histories, origins, rng, options.mode, dataset.warmup)
        _, pairs, *targets = spy.call_args.args
        owners = histories.owners[pairs.origins]
        copies = Histories.of(trajectories.take(owners), module.schema)
        moved = pairs.origins - histories.rows.offsets[owners] + copies.rows.offsets[:-1]
        yield shared.batch, make_batch(copies, pairs._replace(origins=moved), *targets)
