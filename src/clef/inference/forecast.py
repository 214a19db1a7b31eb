"""Running the forecaster over any number of pairs, a bounded batch at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from clef.features.batches import Pairs, make_batch, window_starts
from clef.features.histories import Histories
from clef.model.memory import reuse_freed_memory
from clef.training.trained import Trained

TARGETS_A_BATCH = 14_000  # larger, and the activations are no longer reused: see model.memory
STEPS_A_BATCH = 7000
MOST_THREADS = 8  # more would queue for the interpreter


class Outlook(NamedTuple):
    """[P, V] levels: the forecast and the ends of its 90% interval."""

    level: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def forecast(trained: Trained, histories: Histories, pairs: Pairs) -> Outlook:
    variables, typical = len(trained.schema.variables), trained.schema.scaling.change
    change = np.empty((len(pairs.times), variables), dtype=np.float32)
    spread = np.empty((2, *change.shape), dtype=np.float32)

    @torch.inference_mode()
    def answer(rows: np.ndarray) -> None:
        pair, variable = np.divmod(np.arange(len(rows) * variables), variables)
        batch = make_batch(histories, pairs.take(rows), pair, variable)
        found = trained.forecaster(batch)
        change[rows] = found.change.mean(0).view(-1, variables).numpy()
        spread[:, rows] = found.spread.T.reshape(2, -1, variables).numpy()

    reuse_freed_memory()
    batches = list(batch_rows(histories, pairs.origins, max(TARGETS_A_BATCH // variables, 1)))
    # MOMENT's memory of embeddings is not for several threads at once.
    _for_each(answer, batches, 1 if trained.forecaster.moment else torch.get_num_threads())
    level = histories.levels(pairs.origins) + change * typical
    down, up = spread * (typical * trained.stretch)
    return Outlook(level, level - down, level + up)


def _for_each(work: Callable[[np.ndarray], None], batches: list[np.ndarray], threads: int) -> None:
    """A batch a thread is far quicker than all threads on each of these small operations."""
    if min(threads, len(batches) // 2) < 2:
        for rows in batches:
            work(rows)
        return
    try:
        with ThreadPoolExecutor(
            min(threads, MOST_THREADS), "", torch.set_num_threads, (1,)
        ) as pool:
            list(pool.map(work, batches))
    finally:
        torch.set_num_threads(threads)  # which is also what new threads start with


def batch_rows(histories: Histories, origins: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Groups of at most `most` origins, in order, whose windows hold a bounded number of steps."""
    order = np.argsort(origins, kind="stable")
    ordered = origins[order]
    starts = window_starts(histories, ordered)
    closes_window = np.diff(starts, append=-1) != 0
    steps = np.cumsum(np.where(closes_window, ordered - starts + 1, 0))
    start = 0
    while start < len(order):
        stop = min(start + most, int(np.searchsorted(steps, steps[start] + STEPS_A_BATCH, "right")))
        yield order[start:stop]
        start = stop
