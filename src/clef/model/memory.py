"""Keeping each batch's activations from being handed back to the system."""

import numpy as np

LARGEST_LEARNT_BLOCK = 31 << 20  # glibc stops adapting at 32 MiB


def reuse_freed_memory() -> None:
    """Freeing one large block raises glibc's thresholds for mapping and trimming: see mallopt(3).

    Otherwise every batch faults its pages in afresh, which can double the time of a forecast.
    """
    np.empty(LARGEST_LEARNT_BLOCK, np.uint8)
