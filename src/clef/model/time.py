"""The gap to the target time as a vector: the paper's delta."""

import torch
from torch import Tensor

FREQUENCIES = (0.5, 1.0, 2.0)
GAP_WIDTH = 2 * len(FREQUENCIES) + 1
TIMING_WIDTH = 3


def encode_gap(gap: Tensor) -> Tensor:
    """[P] in ticks to [P, GAP_WIDTH]: sinusoids of the log gap, to span minutes and years alike."""
    log_gap = gap.log1p()[:, None]
    angles = log_gap * gap.new_tensor(FREQUENCIES)
    return torch.cat([angles.sin(), angles.cos(), log_gap / 2], dim=1)


def describe_timing(gap: Tensor, staleness: Tensor) -> Tensor:
    """[N, TIMING_WIDTH] how far each target lies from its origin, and from its last value."""
    since_measured = gap + (2 * staleness).expm1()
    timing = [gap.log1p() - 1, since_measured.log1p() - 1, 2 / (1 + 2 * since_measured)]
    return torch.stack(timing, dim=1)
