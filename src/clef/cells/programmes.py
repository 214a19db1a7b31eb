"""Gene programmes: the few ways in which thousands of genes vary together.

With a thousand genes no weight of a single gene sees enough data. So the encoder reads programmes,
conditions act on programmes, and only each gene's concept is its own. K programmes, V genes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from clef.cells.expression import FIRST_DAY
from clef.datasets.dataset import Dataset
from clef.datasets.trajectories import Trajectories, positions, ranges
from clef.errors import ClefError
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.features.representation import Population, Representation
from clef.features.scaling import Scaling
from clef.features.schema import Schema

LEAST_MEASURED_SHARE = 0.95
COUNT = 32
STRONG_COUNT = 4  # the fainter programmes are mostly noise
REBUILDING = [STRONG_COUNT, 16]  # how many of the strongest programmes a level is rebuilt from
TRUSTED_STEPS = (250, 2000)  # distinct ones, for no trust and for full trust
QUANTILES = (0.1, 0.3, 0.7, 0.9, 0.5)
OTHER_QUANTILES, MEDIAN, MEAN = slice(0, 4), 4, 5  # in `Programmes.typical`
OWN_GENE_FADES = np.array([1.0, 5.0])  # in ticks
# The columns of `Programmes.population`: the other quantiles, the rebuilt levels, the cell's lead
# over its day's median, and the gene's room to rise if it was given.
POPULATION_WIDTH = OTHER_QUANTILES.stop + len(REBUILDING) + 1 + len(OWN_GENE_FADES)
SAMPLED_VALUES = 24_000_000
FEWEST_STEPS_A_TIME = 30  # for the time to have a typical subject
LARGEST_SCORE = 6  # in standard deviations
LARGEST_LOADING = 100  # in typical changes
# Simulated cells are prepared like any other table, so only their genes' names mark them.
SIMULATED_FACTORS = {f"TF{family}{member}" for family in "ABCD" for member in range(1, 7)}


@dataclass(frozen=True)
class Programmes(Representation):
    has_scores = True
    variables_a_subject = 128

    mean: np.ndarray  # [V] of the levels
    deviation: np.ndarray  # [V]
    highest: np.ndarray  # [V]
    correlations: np.ndarray  # [V, K] of each gene with each principal component
    times: np.ndarray  # [D] at which many subjects were measured, such as a time course's days
    typical: np.ndarray  # [D, V, 6] the levels at each: their QUANTILES, then their mean
    distinct: np.ndarray  # [] how many steps differ: walks reuse cells

    @classmethod
    def fit(cls, training: Iterable[Trajectories], scaling: Scaling) -> "Programmes":
        from sklearn.utils.extmath import randomized_svd

        times, values = sample_steps(training)
        if (measured := np.isfinite(values).mean()) < LEAST_MEASURED_SHARE:
            raise ClefError(
                f"--programmes needs {LEAST_MEASURED_SHARE:.0%} of the variables measured at each "
                f"step, and this dataset has {np.floor(100 * measured):.0f}%. Use --no-programmes."
            )
        levels = np.nan_to_num(scaling.to_levels(values)).astype(np.float32)
        are_shared = len(times) >= FEWEST_STEPS_A_TIME * len(np.unique(times))
        shared, typical = by_time(times if are_shared else 0 * times, levels, _statistics)
        mean, deviation = levels.mean(0, dtype=float), levels.std(0, dtype=float)
        highest = levels.max(0).astype(float)
        distinct = np.array(len({hash(step.tobytes()) for step in levels}))
        blank = cls(mean, deviation, highest, np.empty(0), shared, typical.round(4), distinct)
        _, sizes, axes = randomized_svd(
            blank._standardised(levels), min(COUNT, *levels.shape), random_state=0
        )
        return replace(
            blank, correlations=(axes.T * sizes / len(levels) ** 0.5).astype(float).round(6)
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Programmes":
        return cls(**{name: np.array(numbers) for name, numbers in stored.items()})

    def to_json(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in asdict(self).items()}

    def channels(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"programme {index + 1}" for index in range(self.correlations.shape[1]))

    def scores(self, values: np.ndarray, scaling: Scaling) -> np.ndarray:
        """A missing value counts as the mean."""
        return (self._standardised(scaling.to_levels(values)) @ self._to_scores).astype(np.float32)

    def population(
        self,
        histories: Histories,
        pairs: Pairs,
        pair: np.ndarray,
        variable: np.ndarray,
        level: np.ndarray,
    ) -> Population:
        """Against the cells of the target's day, as expression moves with the day."""
        now = self._typical_levels(histories.rows.times[pairs.origins], pair, variable)
        then = self._typical_levels(pairs.times, pair, variable)
        headroom = self.highest[variable] - then[:, MEDIAN]
        distances = [
            then[:, OTHER_QUANTILES] - then[:, [MEDIAN]],
            self._rebuilt(histories.scores[pairs.origins], pair, variable) - now[:, [MEAN]],
            level - now[:, MEDIAN],
            self._lately_given(histories, pairs, pair, variable) * headroom[:, None],
        ]
        change = histories.schema.scaling.change[variable]
        return Population(
            (then[:, MEDIAN] - level) / change, np.column_stack(distances) / change[:, None]
        )

    def own_variables(self, codes: pl.Series, variables: tuple[str, ...]) -> np.ndarray:
        return own_genes(codes, variables)

    def ceiling(self, scaling: Scaling) -> np.ndarray:
        """Expression saturates, and effects only add."""
        return scaling.to_values(self.highest)

    def compared(self, channel_count: int, statics: Sequence[str]) -> np.ndarray:
        """A walk's first day is not the day of its dose."""
        strong = np.arange(channel_count) < STRONG_COUNT
        return np.array([*strong, *(name != FIRST_DAY for name in statics)])

    @property
    def trust(self) -> float:
        """From 0 to 1. With few cells, whatever tells one from another is learnt by heart."""
        return float(np.interp(np.log(self.distinct), np.log(TRUSTED_STEPS), (0, 1)))

    def loadings(self, scaling: Scaling) -> np.ndarray:
        """[V, K] what one standard deviation of each programme adds, in typical changes."""
        # A gene that hardly ever changes would otherwise own the gradient of every programme.
        reach = np.minimum(self.deviation / scaling.change, LARGEST_LOADING)
        return (self.correlations * reach[:, None]).astype(np.float32)

    def _typical_levels(
        self, times: np.ndarray, row: np.ndarray, variable: np.ndarray
    ) -> np.ndarray:
        """[N, 6] each gene's statistics at `times[row]`, read between the shared times."""
        place = np.interp(times, self.times, np.arange(len(self.times)))[row]
        before, after = (self.typical[f(place).astype(int), variable] for f in (np.floor, np.ceil))
        return before + (after - before) * (place % 1)[:, None]

    def _rebuilt(self, scores: np.ndarray, row: np.ndarray, variable: np.ndarray) -> np.ndarray:
        """[N, 2] the levels that the strongest programmes of `scores[row]` imply: less noisy."""
        parts = scores[row, : REBUILDING[-1]] * self._to_levels[variable]
        sums = np.column_stack([parts[:, :count].sum(1) for count in REBUILDING])
        return self.mean[variable, None] + sums

    def _lately_given(
        self, histories: Histories, pairs: Pairs, pair: np.ndarray, variable: np.ndarray
    ) -> np.ndarray:
        """[N, 2] 1 where the gene itself was a condition in the last tick, fading to 0."""
        conditions, schema = histories.conditions, histories.schema
        owners = histories.owners[pairs.origins]
        since = conditions.search(owners, histories.rows.times[pairs.origins])
        linked, dose = ranges(since, np.maximum(conditions.search(owners, pairs.cutoffs), since))
        gene = schema.own_variables[histories.codes[dose]]
        # The last column takes the codes that name no gene.
        lags = np.full((len(owners), len(schema.variables) + 1), np.inf, np.float32)
        np.minimum.at(
            lags, (linked, gene), (pairs.times[linked] - conditions.times[dose]) / schema.tick
        )
        return np.exp(-np.maximum(lags[pair, variable, None] - 1, 0) / OWN_GENE_FADES)

    def _standardised(self, levels: np.ndarray) -> np.ndarray:
        scores = (levels - self.mean) / np.where(self.deviation > 0, self.deviation, np.inf)
        return np.nan_to_num(scores, copy=False).clip(-LARGEST_SCORE, LARGEST_SCORE)

    @cached_property
    def _variances(self) -> np.ndarray:
        return np.square(self.correlations).sum(0) + 1e-12

    @cached_property
    def _to_scores(self) -> np.ndarray:
        """Not whitened: faint programmes are mostly noise, by which cells would be memorised."""
        return self.correlations / np.sqrt(self._variances * self._variances.mean())

    @cached_property
    def _to_levels(self) -> np.ndarray:
        """[V, 16]"""
        whitening = np.sqrt(self._variances.mean() / self._variances)
        return (self.correlations * whitening * self.deviation[:, None])[:, : REBUILDING[-1]]


def holds_cells(dataset: Dataset) -> bool:
    """Whether it was made from a time course, or from `clef simulate cells`."""
    return dataset.source == "wot" or SIMULATED_FACTORS.issubset(dataset.variables)


def could_be_genes(schema: Schema) -> bool:
    """Many variables, all measured about as often."""
    return len(schema.variables) > COUNT and schema.scaling.share.min() >= LEAST_MEASURED_SHARE


def own_genes(codes: pl.Series, genes: tuple[str, ...]) -> np.ndarray:
    """For each transcription factor, the column of its own gene, or -1."""
    return positions(codes, pl.Series(genes))


def _statistics(levels: np.ndarray, axis: int) -> np.ndarray:
    return np.column_stack([*np.quantile(levels, QUANTILES, axis), levels.mean(axis)])


def by_time(
    times: np.ndarray, values: np.ndarray, statistic: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times [D], and a statistic [D, V] of the values [S, V] at each."""
    distinct = np.unique(times)
    return distinct, np.array(
        [statistic(values[times == time].astype(float), axis=0) for time in distinct]
    )


def sample_steps(parts: Iterable[Trajectories]) -> tuple[np.ndarray, np.ndarray]:
    """The times [S] and values [S, V] of the first shards, up to a bounded size."""
    times, values = [], []
    for part in parts:
        times.append(part.steps.times)
        values.append(part.values)
        if sum(held.size for held in values) >= SAMPLED_VALUES:
            break
    return np.concatenate(times), np.concatenate(values)
