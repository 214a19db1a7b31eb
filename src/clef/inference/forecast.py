"""Running the forecaster over any number of pairs, a bounded batch at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from clef.features.batches import Pairs, make_batch, window_starts
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.features.summaries import Feature
from clef.inference.crises import crises
from clef.model.distribution import SCORES, Distribution, with_crisis
from clef.model.memory import reuse_freed_memory
from clef.training.trained import Trained

TARGETS_A_BATCH = 14_000
STEPS_A_BATCH = 7000
MOST_THREADS = 8  # more would only wait for the GIL


class Forecast(NamedTuple):
    """[P, V] in the data's own units. NaN after an effect that cannot be estimated."""

    value: np.ndarray  # the median
    lower: np.ndarray  # of the 90% interval
    upper: np.ndarray
    mean: np.ndarray
    anchor: np.ndarray  # the last measured value
    quantiles: np.ndarray  # [knots, P, V], with no knots unless the whole distribution is wanted

    @classmethod
    def of(cls, distribution: Distribution, whole: bool) -> "Forecast":
        value, lower, upper = distribution.median_and_interval()
        quantiles = distribution.quantiles[: len(SCORES) * whole]
        return cls(value, lower, upper, distribution.mean(), distribution.last, quantiles)

    @classmethod
    def empty(cls, pairs: int, variables: int, whole: bool) -> "Forecast":
        *summaries, _ = cls._fields
        quantiles = np.empty((len(SCORES) * whole, pairs, variables))
        return cls._make([*(np.empty((pairs, variables)) for _ in summaries), quantiles])

    def put(self, rows: np.ndarray, part: "Forecast") -> None:
        for array, values in zip(self, part, strict=True):
            array[..., rows, :] = values

    def take(self, rows: np.ndarray) -> "Forecast":
        return Forecast(*(array[..., rows, :] for array in self))

    def where(self, mask: np.ndarray, otherwise: "Forecast") -> "Forecast":
        return Forecast(*(np.where(mask, *both) for both in zip(self, otherwise, strict=True)))

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Forecast":
        """With every possible value moved in the same way."""
        return Forecast(*(array if array is self.anchor else move(array) for array in self))

    def distribution(self, schema: Schema, variables: np.ndarray | None = None) -> Distribution:
        variables = np.arange(len(schema.variables)) if variables is None else variables
        return Distribution(self.quantiles, self.anchor, schema.support, variables)


def forecast(
    trained: Trained,
    histories: Histories,
    pairs: Pairs,
    variables: np.ndarray | None = None,
    whole: bool = False,
) -> Forecast:
    """All variables, or these ascending ones, at each pair's time.

    The conditions before its cutoff are taken as evidence.
    """
    asked = np.arange(len(trained.schema.variables)) if variables is None else variables
    found = Forecast.empty(len(pairs.times), len(asked), whole)

    def answer(rows: np.ndarray) -> None:
        distribution = _distribution(trained, histories, pairs.take(rows), asked)
        found.put(rows, Forecast.of(distribution, whole))

    reuse_freed_memory()
    batches = list(batch_rows(histories, pairs.origins, max(TARGETS_A_BATCH // len(asked), 1)))
    # MOMENT's cache of embeddings is not thread-safe.
    _for_each(answer, batches, 1 if trained.forecaster.moment else torch.get_num_threads())
    if trained.copula is None:
        found.mean.fill(np.nan)
    return found


@torch.inference_mode()
def _distribution(
    trained: Trained, histories: Histories, pairs: Pairs, variables: np.ndarray
) -> Distribution:
    scaling, support, shape = trained.schema.scaling, trained.schema.support, (-1, len(variables))
    pair, column = np.divmod(np.arange(len(pairs.times) * len(variables)), len(variables))
    batch = make_batch(histories, pairs, pair, variables[column])
    found = trained.forecaster(batch)
    distances = found.spread.unflatten(2, shape).numpy()
    distances *= scaling.change[variables].astype(np.float32)
    trained.calibration.apply(
        distances, batch.summary[:, Feature.LEVEL].view(shape).numpy(), variables
    )
    median = found.level.mean(0).view(1, *shape).numpy()
    levels = np.concatenate([median - distances[0, ::-1], median, median + distances[1]])
    quantiles = scaling.unbend(support.reined_in(levels, scaling, variables), variables)
    last = histories.anchors(pairs.origins, variables)
    for pair, column, value, chance in crises(histories, pairs, variables, last):
        if len(pair):
            quantiles[:, pair, column] = with_crisis(quantiles[:, pair, column], value, chance)
    return Distribution(quantiles, last, support, variables)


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
    """Groups of at most `most` origins, whose windows hold a bounded number of steps.

    A batch is padded to its longest window, so windows of like length go together.
    """
    starts, window = np.unique(window_starts(histories, origins), return_inverse=True)
    lengths = np.zeros_like(starts)
    np.maximum.at(lengths, window, histories.step_of[origins] - starts[window] + 1)
    order = np.lexsort((origins, window, lengths[window]))
    closes_window = np.diff(window[order], append=-1) != 0
    steps = np.cumsum(lengths[window[order]] * closes_window)
    start = 0
    while start < len(order):
        stop = min(start + most, int(np.searchsorted(steps, steps[start] + STEPS_A_BATCH, "right")))
        yield order[start:stop]
        start = stop
