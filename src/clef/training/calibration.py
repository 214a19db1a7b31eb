"""Conformal calibration: stretch each quantile until as many held-out values pass it as should."""

import numpy as np
import torch

from clef.features.sampling import Examples
from clef.model.forecaster import Forecaster
from clef.model.spread import TAILS

TARGETS = 200_000
# A variable with this many values past a quantile takes half its stretch from the others. The
# values of one subject are far from independent.
PRIOR_VALUES = 100
STRETCH_RANGE = (1 / 4, 8)


@torch.no_grad()
def misses(forecaster: Forecaster, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """How far each value [N] lies above its median, and the spread [2, KNOTS, N] to judge it by."""
    forecast = forecaster(examples.batch)
    typical_change = forecaster.typical_change[examples.batch.variable]
    above = (examples.unrounded - forecast.level.mean(0)) / typical_change
    return above.numpy(), forecast.spread.clamp(min=1e-6).numpy()


def calibrate(forecaster: Forecaster, held_out: list[Examples], variable_count: int) -> np.ndarray:
    """[2, KNOTS, V] factors for the spread."""
    parts = [misses(forecaster, examples) for examples in held_out]
    ratios = np.concatenate([np.stack([-a, a])[:, None] / spread for a, spread in parts], axis=2)
    variable = torch.cat([examples.batch.variable for examples in held_out]).numpy()
    order = np.argsort(variable, kind="stable")
    counts = np.bincount(variable, minlength=variable_count)
    stretch = np.empty((*ratios.shape[:2], variable_count))
    for knot, tail in enumerate(TAILS):
        groups = np.split(ratios[:, knot, order], np.cumsum(counts)[:-1], axis=1)
        overall = _log_stretch(ratios[:, knot], tail)[:, None]
        own = np.stack([_log_stretch(group, tail) for group in groups], axis=1)
        trust = counts * tail / (counts * tail + PRIOR_VALUES)
        stretch[:, knot] = np.exp(overall + (own - overall) * trust)
    return stretch


def _log_stretch(ratios: np.ndarray, tail: float) -> np.ndarray:
    """[2] from the ratios [2, n], shrunk where hardly any would pass the quantile."""
    if not (count := ratios.shape[1]):
        return np.zeros(2)
    found = np.quantile(ratios, min((1 - tail) * (1 + 1 / count), 1), axis=1)
    return np.log(found.clip(*STRETCH_RANGE)) * count * tail / (count * tail + 1)
