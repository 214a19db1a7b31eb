"""Conformal calibration: stretch each quantile until as many held-out values pass it as should."""

from dataclasses import dataclass

import numpy as np
import torch

from clef.features.sampling import Examples
from clef.features.summaries import Feature
from clef.model.forecaster import Forecaster
from clef.model.spread import INTERVAL_KNOT, KNOTS, TAILS

TARGETS = 200_000
# A variable with this many values past a quantile takes half its stretch from the others. The
# values of one subject are far from independent.
PRIOR_VALUES = 100
STRETCH_RANGE = (1 / 4, 8)
# In levels. The network sees few last values beyond here, and is too sure of what follows them.
EDGE = (1.3, 2.3)


@dataclass(frozen=True)
class Calibration:
    stretch: np.ndarray  # [2, KNOTS, V] of the distances down and up
    at_edges: np.ndarray  # [2, 2] the log of a further one, after a low and a high value

    @classmethod
    def even(cls, stretch: np.ndarray) -> "Calibration":
        """One factor [V] for all of a variable's quantiles."""
        return cls(np.tile(stretch, (2, KNOTS, 1)), np.zeros((2, 2)))

    def apply(self, spread: np.ndarray, last_level: np.ndarray, variables: np.ndarray) -> None:
        """Stretch the distances [2, KNOTS, P, V] in place, given the last levels [P, V]."""
        spread *= self.stretch[:, :, None, variables].astype(spread.dtype)
        beyond = (np.stack([-last_level, last_level]) - EDGE[0]).clip(0, EDGE[1] - EDGE[0])
        spread *= np.exp(np.tensordot(self.at_edges.astype(spread.dtype), beyond, 1))[:, None]
        for knot in range(1, KNOTS):  # each was stretched by itself
            np.maximum(spread[:, knot - 1], spread[:, knot], out=spread[:, knot])


@torch.no_grad()
def misses(forecaster: Forecaster, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """How far each value [N] lies above its median, and the spread [2, KNOTS, N] to judge it by."""
    forecast = forecaster(examples.batch)
    typical_change = forecaster.typical_change[examples.batch.variable]
    above = (examples.unrounded - forecast.level.mean(0)) / typical_change
    return above.numpy(), forecast.spread.clamp(min=1e-6).numpy()


def calibrate(
    forecaster: Forecaster, held_out: list[Examples], training: list[Examples], variable_count: int
) -> Calibration:
    ratios, variable = _ratios(forecaster, held_out)
    order = np.argsort(variable, kind="stable")
    counts = np.bincount(variable, minlength=variable_count)
    stretch = np.empty((*ratios.shape[:2], variable_count))
    for knot, tail in enumerate(TAILS):
        groups = np.split(ratios[:, knot, order], np.cumsum(counts)[:-1], axis=1)
        overall = _log_stretch(ratios[:, knot], tail)[:, None]
        own = np.stack([_log_stretch(group, tail) for group in groups], axis=1)
        trust = counts * tail / (counts * tail + PRIOR_VALUES)
        stretch[:, knot] = np.exp(overall + (own - overall) * trust)
    # A few held-out subjects may be easy ones. New subjects are no easier than those trained on.
    trained_on, its_variable = _ratios(forecaster, training)
    lacking = _log_stretch(
        trained_on[:, INTERVAL_KNOT] / stretch[:, INTERVAL_KNOT, its_variable], TAILS[INTERVAL_KNOT]
    )
    stretch *= np.exp(lacking.clip(0))[:, None, None]

    last = torch.cat([examples.batch.summary[:, Feature.LEVEL] for examples in held_out]).numpy()
    ratios = ratios[:, INTERVAL_KNOT] / stretch[:, INTERVAL_KNOT, variable]
    edges = [ratios[:, sign * last > np.mean(EDGE)] for sign in (-1, 1)]
    at_edges = np.stack([_log_stretch(edge, TAILS[INTERVAL_KNOT]) for edge in edges], axis=1)
    return Calibration(stretch, at_edges.clip(0, np.log(2)))


def _ratios(forecaster: Forecaster, sample: list[Examples]) -> tuple[np.ndarray, np.ndarray]:
    """[2, KNOTS, N] each value's miss over the distance to each quantile, and its variable [N]."""
    parts = [misses(forecaster, examples) for examples in sample]
    ratios = np.concatenate([np.stack([-a, a])[:, None] / spread for a, spread in parts], axis=2)
    return ratios, torch.cat([examples.batch.variable for examples in sample]).numpy()


def _log_stretch(ratios: np.ndarray, tail: float) -> np.ndarray:
    """[2] from the ratios [2, n], shrunk where hardly any would pass the quantile."""
    if not (count := ratios.shape[1]):
        return np.zeros(2)
    found = np.quantile(ratios, min((1 - tail) * (1 + 1 / count), 1), axis=1)
    return np.log(found.clip(*STRETCH_RANGE)) * count * tail / (count * tail + 1)
