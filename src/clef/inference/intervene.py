"""From a factual forecast to an edited one: by the effects of doses, or by scaling concepts."""

from functools import partial
from typing import NamedTuple

import numpy as np

from clef.datasets.trajectories import ranges
from clef.effects.arms import Course, EffectQueries
from clef.effects.differences import Differences, differences
from clef.features.batches import Pairs
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.scaling import Scaling
from clef.inference.forecast import Forecast, forecast
from clef.training.trained import Trained


class Intervention(NamedTuple):
    """Doses given to and withheld from N histories, and the Q queries asked of them."""

    course: Course
    queries: EffectQueries
    origins: np.ndarray  # [N] the last row that both arms share
    cutoffs: np.ndarray  # [N] the factual arm has the recorded conditions before these times

    @classmethod
    def giving(
        cls, trained: Trained, histories: Histories, pairs: Pairs, doses: Doses
    ) -> "Intervention":
        """Each pair as a history of its own, which gets the doses that it owns."""
        subjects, conditions = histories.owners[pairs.origins], histories.conditions
        since = conditions.search(subjects, pairs.cutoffs - trained.effects.memory)
        pair, before = ranges(since, conditions.search(subjects, pairs.cutoffs))
        recorded = Doses.recorded(histories).take(before)._replace(owner=pair)
        course = Course.of(recorded, np.zeros(len(pair), dtype=bool), doses)
        queries = EffectQueries(np.arange(len(subjects)), pairs.times, np.zeros_like(subjects))
        return cls(course, queries, pairs.origins, pairs.cutoffs)


def intervene(
    trained: Trained,
    histories: Histories,
    factual: Forecast,
    intervention: Intervention,
    unknown_effect: float = np.nan,
) -> tuple[Forecast, Differences]:
    """The forecast with the doses' estimated effects added, and those effects.

    `unknown_effect` stands in for an effect that cannot be estimated.
    """
    course, queries, origins, _ = intervention
    expected = partial(_factual_values, trained, histories, intervention)
    effects = differences(trained.effects, histories, origins, course, queries, expected)
    if not effects.codes:
        return factual, effects
    schema, change = histories.schema, np.nan_to_num(effects.mean, nan=unknown_effect)
    floor, ceiling = (
        np.minimum(schema.scaling.floor, 0),
        schema.representation.ceiling(schema.scaling),
    )

    def move(before: np.ndarray) -> np.ndarray:
        # Quantiles may lie past a bound already, which is how they hold a point mass.
        return np.clip(before + change, np.minimum(before, floor), np.maximum(before, ceiling))

    return factual.moved(move), effects


def scale_concepts(scaling: Scaling, before: Forecast, factors: np.ndarray) -> Forecast:
    """The forecast with its concepts multiplied by the factors [Q, V]."""
    if (factors == 1).all():
        return before
    return before.moved(partial(scaling.rescale, factors=factors))


def _factual_values(
    trained: Trained,
    histories: Histories,
    intervention: Intervention,
    owners: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    """The values at which later doses are given, on which their effects may depend."""
    origins, cutoffs = intervention.origins[owners], intervention.cutoffs[owners]
    asked = np.column_stack([origins, times, np.minimum(times, cutoffs)])
    distinct, place = np.unique(asked, axis=0, return_inverse=True)
    pairs = Pairs(distinct[:, 0].astype(np.int64), distinct[:, 1], distinct[:, 2])
    return forecast(trained, histories, pairs).value[place]
