"""Splits for subjects whose order is random, or will be shuffled."""

import numpy as np


def splits_in_order(count: int, held_out: float) -> np.ndarray:
    """Each subject's split: train first, then val and test with the share `held_out` each."""
    each = max(1, round(count * held_out))
    return np.repeat(["train", "val", "test"], [count - 2 * each, each, each])
