"""With programmes: where each target's gene stands among the training cells."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from clef.cells.programmes import MEAN, MEDIAN, OTHER_QUANTILES
from clef.datasets.trajectories import positions, ranges
from clef.features.histories import Histories
from clef.features.schema import Schema

if TYPE_CHECKING:
    from clef.features.batches import Pairs

# Columns, in typical changes. The concept has a coefficient for each span.
SPANS = slice(0, 9)
TO_FLOOR = 9
OWN_FADES = np.array([1.0, 5.0])  # in ticks


def standing(
    histories: Histories, pairs: "Pairs", pair: np.ndarray, variable: np.ndarray, level: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[N] from each last level to the median of its target's time, and the columns [N, 10]."""
    scaling, programmes = histories.schema.scaling, histories.schema.programmes
    assert programmes and histories.scores is not None
    now = programmes.typical_levels(histories.rows.times[pairs.origins], pair, variable)
    then = programmes.typical_levels(pairs.times, pair, variable)
    headroom = programmes.highest[variable] - then[:, MEDIAN]
    columns = [
        then[:, OTHER_QUANTILES] - then[:, [MEDIAN]],
        programmes.rebuilt(histories.scores[pairs.origins], pair, variable) - now[:, [MEAN]],
        level - now[:, MEDIAN],
        _lately_given(histories, pairs, pair, variable) * headroom[:, None],
        scaling.to_levels(scaling.floor)[variable] - level,
    ]
    change = scaling.change[variable]
    return (then[:, MEDIAN] - level) / change, np.column_stack(columns) / change[:, None]


def variables_named(schema: Schema) -> np.ndarray:
    """For each code of the vocabulary, the variable of that name, or -1."""
    return positions(schema.vocabulary.table["code"], pl.Series(schema.variables))


def _lately_given(
    histories: Histories, pairs: "Pairs", pair: np.ndarray, variable: np.ndarray
) -> np.ndarray:
    """[N, 2] 1 where the gene itself was a condition in the last tick, fading to 0 for never."""
    conditions, schema = histories.conditions, histories.schema
    owners = histories.owners[pairs.origins]
    since = conditions.search(owners, histories.rows.times[pairs.origins])
    linked, dose = ranges(since, np.maximum(conditions.search(owners, pairs.cutoffs), since))
    gene = variables_named(schema)[histories.codes[dose]]
    # The last column takes the codes that name no gene.
    lags = np.full((len(owners), len(schema.variables) + 1), np.inf, np.float32)
    np.minimum.at(
        lags, (linked, gene), (pairs.times[linked] - conditions.times[dose]) / schema.tick
    )
    return np.exp(-np.maximum(lags[pair, variable, None] - 1, 0) / OWN_FADES)
