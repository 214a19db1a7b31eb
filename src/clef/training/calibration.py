"""Conformal calibration: stretch the model's intervals until they cover held-out values."""

import numpy as np
import torch

from clef.features.sampling import Examples
from clef.model.forecaster import Forecaster

COVERAGE = 0.9
PRIOR_TARGETS = 300  # a variable with this many targets takes half its stretch from the others


@torch.no_grad()
def calibrate(forecaster: Forecaster, held_out: list[Examples], variable_count: int) -> np.ndarray:
    """[V] factors for each variable's spread."""
    scores, variables = [], []
    for examples in held_out:
        forecast = forecaster(examples.batch)
        typical_change = forecaster.typical_change[examples.batch.variable]
        above = (examples.level - forecast.level.mean(0)) / typical_change
        down, up = forecast.spread.clamp(min=1e-6).unbind(1)
        scores.append(torch.maximum(-above / down, above / up))
        variables.append(examples.batch.variable)
    score, variable = torch.cat(scores).numpy(), torch.cat(variables).numpy()

    overall, counts = _quantile(score), np.bincount(variable, minlength=variable_count)
    groups = np.split(score[np.argsort(variable)], np.cumsum(counts)[:-1])
    own = np.array([_quantile(group) if len(group) else overall for group in groups])
    stretch = overall + (own - overall) * counts / (counts + PRIOR_TARGETS)
    return stretch * _quantile(score / stretch[variable])


def _quantile(scores: np.ndarray) -> float:
    level = min(COVERAGE * (1 + 1 / len(scores)), 1)
    return max(float(np.quantile(scores, level, method="higher")), 1e-6)
