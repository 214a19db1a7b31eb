"""What the model is told of a variable's series, as of one of its measurements."""

from enum import IntEnum, auto

import numpy as np


class Feature(IntEnum):
    """The columns of a summary. `TO_...` is a distance from the last value, in typical changes."""

    LEVEL = 0
    TO_PREVIOUS = auto()
    TO_SECOND_PREVIOUS = auto()
    TO_MEDIAN_OF_3 = auto()
    TO_MEAN_OF_4 = auto()
    TO_MEAN_OF_12 = auto()
    TO_OWN_MEAN = auto()
    TO_POPULATION_MEDIAN = auto()
    VOLATILITY = auto()
    PREVIOUS_GAP = auto()
    MEASUREMENT_COUNT = auto()
    IS_MEASURED = auto()
    STALENESS = auto()  # depends on when one asks, so a batch fills it in
    TO_MEAN_OF_48 = auto()
    TO_FIRST = auto()
    OWN_DEVIATION = auto()
    UNCHANGED_SHARE = auto()


DISTANCES = slice(Feature.TO_PREVIOUS, Feature.TO_POPULATION_MEDIAN + 1)
LONG_DISTANCES = slice(Feature.TO_MEAN_OF_48, Feature.TO_FIRST + 1)


def summarise(
    levels: np.ndarray, change: np.ndarray, ticks: np.ndarray, series: np.ndarray
) -> np.ndarray:
    """[1 + n, features] for n measurements, series after series. Row 0 stands for "none yet"."""
    index = np.arange(len(levels))
    first = np.maximum.accumulate(np.where(np.diff(series, prepend=-1) != 0, index, 0))
    count = index - first + 1

    def back(steps: int) -> np.ndarray:
        return np.maximum(index - steps, first)

    def running_means(of: np.ndarray, *lengths: int | np.ndarray) -> list[np.ndarray]:
        totals = np.append(0, np.cumsum(of))
        taken = (np.minimum(count, length) for length in lengths)
        return [(totals[1:] - totals[index + 1 - some]) / some for some in taken]

    def distance(reference: np.ndarray | float) -> np.ndarray:
        return (reference - levels) / change

    previous, second = levels[back(1)], levels[back(2)]
    lower, upper = np.minimum(previous, second), np.maximum(previous, second)
    summaries = np.zeros((1 + len(levels), len(Feature)), dtype=np.float32)
    column = summaries[1:].T
    column[Feature.LEVEL] = levels
    column[Feature.TO_PREVIOUS] = distance(previous)
    column[Feature.TO_SECOND_PREVIOUS] = distance(second)
    column[Feature.TO_MEDIAN_OF_3] = distance(np.clip(levels, lower, upper))
    means = (
        Feature.TO_MEAN_OF_4,
        Feature.TO_MEAN_OF_12,
        Feature.TO_MEAN_OF_48,
        Feature.TO_OWN_MEAN,
    )
    for feature, mean in zip(means, running_means(levels, 4, 12, 48, count), strict=True):
        column[feature] = distance(mean)
    column[Feature.TO_FIRST] = distance(levels[first])
    column[Feature.TO_POPULATION_MEDIAN] = distance(0.0)
    column[Feature.VOLATILITY] = np.log1p(*running_means(np.abs(distance(previous)), 8))
    column[Feature.OWN_DEVIATION] = np.log1p(*running_means(np.abs(distance(mean)), 48))
    column[Feature.UNCHANGED_SHARE] = running_means((levels == previous) & (count > 1), 8)[0]
    column[Feature.PREVIOUS_GAP] = np.log1p(ticks - ticks[back(1)])
    column[Feature.MEASUREMENT_COUNT] = np.log(np.minimum(count, 64)) / 2
    column[Feature.IS_MEASURED] = 1
    return summaries
