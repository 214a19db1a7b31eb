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
from clef.inference.factual import factual_levels, shifted
from clef.inference.forecast import Forecast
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
    before: Forecast,
    intervention: Intervention,
    variables: np.ndarray,
    is_scored: bool = False,
) -> tuple[Forecast, Differences]:
    """A forecast of these variables with the doses' estimated effects added, and those effects.

    Where it `is_scored`, only its median counts, and an effect that cannot be estimated is 0.
    """
    course, queries, origins, cutoffs = intervention
    levels = factual_levels(trained, histories, origins, cutoffs, variables)
    effects = differences(
        trained.effects, histories, origins, course, queries, levels, variables, not is_scored
    )
    if not effects.codes:
        return before, effects
    change = np.nan_to_num(effects.mean) if is_scored else effects.mean
    return shifted(before, change, effects.deviation, histories.schema, variables), effects


def scale_concepts(
    scaling: Scaling, before: Forecast, factors: np.ndarray, variables: np.ndarray
) -> Forecast:
    """The forecast with its concepts multiplied by the factors [Q, V]."""
    if (factors == 1).all():
        return before
    return before.moved(partial(scaling.rescale, factors=factors, columns=variables))
