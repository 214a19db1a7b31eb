"""The gap to the target time as a vector: the paper's delta."""

import torch
from torch import Tensor

FREQUENCIES = (0.5, 1.0, 2.0)
GAP_WIDTH = 2 * len(FREQUENCIES) + 1


def encode_gap(gap: Tensor) -> Tensor:
    """[P] in ticks to [P, GAP_WIDTH]: sinusoids of the log gap, to span minutes and years alike."""
    log_gap = gap.log1p()[:, None]
    angles = log_gap * gap.new_tensor(FREQUENCIES)
    return torch.cat([angles.sin(), angles.cos(), log_gap / 2], dim=1)
