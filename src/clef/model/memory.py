"""Keeping each batch's memory for the next batch."""

import numpy as np

LARGEST_REUSED_BLOCK = 31 << 20  # glibc stops adapting at 32 MiB


def reuse_freed_memory() -> None:
    """Freeing one large block raises glibc's thresholds for mapping and trimming: see mallopt(3).

    Without it every batch faults its pages in afresh: `predict` took 15% more CPU time, and
    training 12% more. No smaller batch suited both labs and genes.
    """
    np.empty(LARGEST_REUSED_BLOCK, np.uint8)
