"""LightGBM with one L1 model for all variables, which few subjects or many genes call for."""

import lightgbm
import numpy as np

from peers.features import training_targets
from peers.lightgbm_per_variable import boost
from peers.pooled_features import Pooled
from peers.protocol import Steps, Targets

MOST_TRAINING_TARGETS, MOST_VALIDATION_TARGETS = 150_000, 40_000


def score(
    steps: Steps, mode: str, warmup: int, split: str, *, anchor: str, **settings: float
) -> dict[str, float]:
    rng, pooled = np.random.default_rng(0), Pooled(steps, anchor)

    def rows(targets: Targets) -> np.ndarray:
        past, _, age, own, shared = pooled.inputs(targets)
        return np.hstack([past, age, own, shared])

    def examples(targets: Targets) -> lightgbm.Dataset:
        weights = pooled.weights(targets)
        return lightgbm.Dataset(rows(targets), pooled.changes(targets), weight=weights)

    train = training_targets(steps, mode, warmup, rng).at_most(MOST_TRAINING_TARGETS, rng)
    val, asked = (steps.targets(steps.scored(name, mode, warmup)) for name in ("val", split))
    model = boost(examples(train), examples(val.at_most(MOST_VALIDATION_TARGETS, rng)), **settings)
    changes = np.concatenate([model.predict(rows(part)) for part in asked.in_parts()])
    return steps.score(asked, pooled.values(asked, changes))
