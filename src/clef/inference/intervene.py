"""Adding the estimated effects of doses to a forecast."""

from functools import partial

import numpy as np

from clef.datasets.trajectories import ranges
from clef.effects.arms import Course, Queries
from clef.effects.differences import Differences, differences
from clef.features.batches import Pairs
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.inference.forecast import forecast
from clef.training.trained import Trained


def effects_of(
    trained: Trained,
    histories: Histories,
    origins: np.ndarray,
    course: Course,
    queries: Queries,
    cutoffs: np.ndarray | None = None,
) -> Differences:
    """`origins` and `cutoffs` [owners] are the last row known, and the time of the last condition.

    With no cutoffs, the factual arm has all the recorded conditions.
    """
    cutoffs = np.full(len(origins), np.inf) if cutoffs is None else cutoffs
    levels = partial(_factual_values, trained, histories, origins, cutoffs)
    return differences(trained.effects, histories, origins, course, queries, levels)


def planned_changes(
    trained: Trained, histories: Histories, pairs: Pairs, planned: Doses
) -> np.ndarray:
    """[P, V] what these doses, owned by pairs, add to forecasts that stop at their cutoffs.

    For scoring, where an effect that cannot be estimated counts as none.
    """
    subjects, conditions = histories.owners[pairs.origins], histories.conditions
    since = conditions.search(subjects, pairs.cutoffs - trained.effects.memory)
    pair, before = ranges(since, conditions.search(subjects, pairs.cutoffs))
    recorded = Doses.recorded(histories).take(before)._replace(owner=pair)
    course = Course.of(recorded, np.zeros(len(pair), dtype=bool), planned)
    queries = Queries(np.arange(len(subjects)), pairs.times, np.zeros_like(subjects))
    found = effects_of(trained, histories, pairs.origins, course, queries, pairs.cutoffs)
    return np.nan_to_num(found.mean)


def moved(
    schema: Schema,
    values: np.ndarray,
    changes: np.ndarray,
    columns: np.ndarray | slice = slice(None),
) -> np.ndarray:
    """The values after these changes, kept to what each variable can be."""
    after = np.maximum(values + changes, np.minimum(schema.scaling.floor, 0)[columns])
    if programmes := schema.programmes:  # expression saturates, and effects only add
        highest = schema.scaling.to_values(programmes.highest)[columns]
        after = np.minimum(after, np.maximum(values, highest))
    return after


def _factual_values(
    trained: Trained,
    histories: Histories,
    origins: np.ndarray,
    cutoffs: np.ndarray,
    owners: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    asked = np.column_stack([origins[owners], times, np.minimum(times, cutoffs[owners])])
    distinct, place = np.unique(asked, axis=0, return_inverse=True)
    pairs = Pairs(distinct[:, 0].astype(np.int64), distinct[:, 1], distinct[:, 2])
    return histories.schema.scaling.to_values(forecast(trained, histories, pairs).level)[place]
