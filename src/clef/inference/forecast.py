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

TARGETS_A_BATCH = 14_000
STEPS_A_BATCH = 7000
MOST_THREADS = 8  # more would only wait for the GIL


class Forecast(NamedTuple):
    """[P, V] in the data's own units. NaN after an effect that cannot be estimated."""

    value: np.ndarray
    lower: np.ndarray  # of the 90% interval
    upper: np.ndarray
    anchor: np.ndarray  # the last measured value
    concept: np.ndarray  # the rate of change from the anchor to the value

    def take(self, rows: np.ndarray) -> "Forecast":
        return Forecast(*(array[rows] for array in self))

    def where(self, mask: np.ndarray, otherwise: "Forecast") -> "Forecast":
        return Forecast(*(np.where(mask, *both) for both in zip(self, otherwise, strict=True)))


def forecast(trained: Trained, histories: Histories, pairs: Pairs) -> Forecast:
    """Every variable at each pair's time, taking the conditions before its cutoff as evidence."""
    variables, scaling = len(trained.schema.variables), trained.schema.scaling
    level = np.empty((len(pairs.times), variables))
    spread = np.empty((2, *level.shape), dtype=np.float32)

    @torch.inference_mode()
    def answer(rows: np.ndarray) -> None:
        pair, variable = np.divmod(np.arange(len(rows) * variables), variables)
        batch = make_batch(histories, pairs.take(rows), pair, variable)
        found = trained.forecaster(batch)
        level[rows] = found.level.mean(0).view(-1, variables).numpy()
        spread[:, rows] = found.spread.T.reshape(2, -1, variables).numpy()

    reuse_freed_memory()
    batches = list(batch_rows(histories, pairs.origins, max(TARGETS_A_BATCH // variables, 1)))
    # MOMENT's cache of embeddings is not thread-safe.
    _for_each(answer, batches, 1 if trained.forecaster.moment else torch.get_num_threads())
    down, up = spread * (scaling.change * trained.stretch)
    value, lower, upper = map(scaling.to_values, (level, level - down, level + up))
    anchor = histories.anchors(pairs.origins)
    return Forecast(value, lower, upper, anchor, scaling.concepts(value, anchor))


def _for_each(work: Callable[[np.ndarray], None], batches: list[np.ndarray], threads: int) -> None:
    """The operations are small, so a batch on each thread beats all threads on one batch."""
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
