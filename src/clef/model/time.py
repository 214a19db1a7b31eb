"""The gap to the target time as a vector: the paper's delta."""

import torch
from torch import Tensor

FREQUENCIES = (0.5, 1.0, 2.0)
GAP_WIDTH = 2 * len(FREQUENCIES) + 1
TIMING_WIDTH = 3
OWN_TIMING_WIDTH = 2
UNKNOWN_WIDTH = 2


def encode_gap(gap: Tensor) -> Tensor:
    """[P] to [P, GAP_WIDTH]: sinusoids of the log gap, to span minutes and years alike."""
    log_gap = gap.log1p()[:, None]
    angles = log_gap * gap.new_tensor(FREQUENCIES)
    return torch.cat([angles.sin(), angles.cos(), log_gap / 2], dim=1)


def describe_timing(gap: Tensor, staleness: Tensor) -> Tensor:
    """[N, TIMING_WIDTH] how far each target lies from its origin, and from its last value."""
    since_measured = gap + (2 * staleness).expm1()
    timing = [gap.log1p() - 1, since_measured.log1p() - 1, 2 / (1 + 2 * since_measured)]
    return torch.stack(timing, dim=1)


def describe_own_timing(gap: Tensor, staleness: Tensor, own_gap: Tensor) -> Tensor:
    """[N, OWN_TIMING_WIDTH] the time since the last value, in the variable's own usual gaps."""
    since_measured = (gap + (2 * staleness).expm1()) / own_gap
    return torch.stack([since_measured.log1p() - 1, 2 / (1 + since_measured) - 1], dim=1)


def describe_unknown(unknown: Tensor, gap: Tensor) -> Tensor:
    """[P, UNKNOWN_WIDTH] how long treatment is unknown for, and its share of the gap."""
    return torch.stack([unknown.log1p(), unknown / gap.clamp(min=1e-6)], dim=1)
