"""The factual arm of a what-if: the future under the listed conditions, and no others.

Conditions before the last measurement were decided on a history that the forecaster sees, so they
are evidence. What was or was not given later would betray measurements that it has not seen, so
later conditions are actions: their established effects are added to the untreated future.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from clef.datasets.trajectories import ranges
from clef.effects.arms import GIVEN, KEPT, Arms, Course, EffectQueries, Levels
from clef.effects.blips import evidence_until
from clef.features.batches import Pairs
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.inference.forecast import Forecast, forecast
from clef.model.distribution import LOWER, MEDIAN, SCORES, UPPER
from clef.training.trained import Trained


def factual(
    trained: Trained,
    histories: Histories,
    pairs: Pairs,
    variables: np.ndarray | None = None,
    whole: bool = False,
) -> Forecast:
    """As `forecast`, with the conditions before each cutoff and none from then on."""
    schema = histories.schema
    variables = np.arange(len(schema.variables)) if variables is None else variables
    if not is_corrected(trained):
        return forecast(trained, histories, pairs, variables, whole)
    found = _untreated(trained, histories, pairs, variables, whole)
    if not (treated := np.intersect1d(variables, list(trained.effects.established))).size:
        return found
    origins, course, queries = _listed(trained, histories, pairs)
    if not (course.change == GIVEN).any():
        return found

    def untreated_values(asked: Pairs) -> np.ndarray:
        return _untreated(trained, histories, asked, treated, False).value

    levels = _levels(untreated_values, treated, origins, np.full(len(origins), np.inf), schema)
    arms = Arms(trained.effects, histories, origins, course, queries, levels)
    change, variance = np.zeros((2, *found.value.shape))
    for variable, column in zip(treated.tolist(), np.searchsorted(variables, treated), strict=True):
        contrast = arms.compare(trained.effects.established[variable], with_variance=True)
        change[:, column], variance[:, column] = contrast.change[:, 0], contrast.variance[:, 0]
    return shifted(found, change, np.sqrt(variance), schema, variables)


def is_corrected(trained: Trained) -> bool:
    """Older runs learnt no correction. Cells' conditions are set by design, so need none."""
    schema = trained.schema
    has_conditions = bool(schema.vocabulary.slot_count)
    return trained.untreated is not None and has_conditions and not schema.representation.has_scores


def factual_levels(
    trained: Trained,
    histories: Histories,
    origins: np.ndarray,
    cutoffs: np.ndarray,
    variables: np.ndarray,
) -> Levels:
    """The values at which later doses are given, on which their effects may depend."""
    values = partial(factual, trained, histories, variables=variables)
    return _levels(lambda asked: values(asked).value, variables, origins, cutoffs, histories.schema)


def _levels(
    values: Callable[[Pairs], np.ndarray],
    variables: np.ndarray,
    origins: np.ndarray,
    cutoffs: np.ndarray,
    schema: Schema,
) -> Levels:
    def levels(owners: np.ndarray, times: np.ndarray) -> np.ndarray:
        asked = np.column_stack([origins[owners], times, np.minimum(times, cutoffs[owners])])
        distinct, place = np.unique(asked, axis=0, return_inverse=True)
        found = np.full((len(times), len(schema.variables)), np.nan)
        found[:, variables] = values(Pairs(distinct[:, 0].astype(int), *distinct.T[1:]))[place]
        return found

    return levels


def shifted(
    before: Forecast,
    change: np.ndarray,
    deviation: np.ndarray,
    schema: Schema,
    variables: np.ndarray,
) -> Forecast:
    """Moved by a change [Q, V], and widened by that change's standard deviation."""
    floor, ceiling = effect_bounds(schema, variables)

    def move(values: np.ndarray, middle: np.ndarray, scores: np.ndarray | float) -> np.ndarray:
        distance = np.abs(values - middle)
        wider = np.sign(scores) * (np.hypot(distance, scores * deviation) - distance)
        # Quantiles may lie past a bound already, which is how they hold a point mass.
        ends = np.minimum(values, floor), np.maximum(values, ceiling)
        return np.clip(values + change + wider, *ends)

    value, lower, upper, mean, anchor, quantiles = before
    if len(quantiles):
        quantiles = move(quantiles, quantiles[MEDIAN], SCORES[:, None, None])
    ends = move(lower, value, SCORES[LOWER]), move(upper, value, SCORES[UPPER])
    return Forecast(move(value, value, 0), *ends, move(mean, mean, 0), anchor, quantiles)


def effect_bounds(schema: Schema, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[V] that no effect takes a value past."""
    ceiling = schema.representation.ceiling(schema.scaling)
    return np.minimum(schema.scaling.floor, 0)[variables], ceiling[variables]


def _untreated(
    trained: Trained, histories: Histories, pairs: Pairs, variables: np.ndarray, whole: bool
) -> Forecast:
    """With no established dose from the last measurement on.

    Where no code has an established effect, that is the forecast for usual care.
    """
    assert trained.untreated
    schema, began = histories.schema, histories.rows.times[pairs.origins]
    cutoffs = np.minimum(pairs.cutoffs, np.nextafter(began, np.inf))
    is_treated = np.isin(variables, list(trained.effects.established))
    found = Forecast.empty(len(began), len(variables), whole)
    if not is_treated.all():
        usual = Pairs.under_usual_care(histories, pairs.origins, pairs.times, cutoffs)
        others = forecast(trained, histories, usual, variables[~is_treated], whole)
        for array, part in zip(found, others, strict=True):
            array[..., ~is_treated] = part
    if (treated := variables[is_treated]).size:
        until = evidence_until(trained.effects, histories, pairs.origins)
        undosed = Pairs(pairs.origins, pairs.times, np.minimum(cutoffs, until))
        told = forecast(trained, histories, undosed, treated, True).distribution(schema, treated)
        levels, last = (schema.scaling.to_levels(a, treated) for a in (told.quantiles, told.last))
        deviation = ((levels[UPPER] - levels[LOWER]) / (2 * SCORES[UPPER])).clip(1e-6)
        gap = np.where(np.isfinite(began), pairs.times - began, 0)
        for column, variable in enumerate(treated.tolist()):
            own = (each[:, column] for each in (last, levels[MEDIAN], deviation))
            shift = trained.untreated.moved(variable, gap, *own)
            distances = levels[..., column] - levels[MEDIAN, :, column]
            lean = trained.untreated.leant(variable, gap, distances, deviation[:, column])
            levels[..., column] += shift + lean
        corrected = replace(told, quantiles=schema.scaling.unbend(levels, treated))
        for array, part in zip(found, Forecast.of(corrected, whole), strict=True):
            array[..., is_treated] = part
    return found


def _listed(
    trained: Trained, histories: Histories, pairs: Pairs
) -> tuple[np.ndarray, Course, EffectQueries]:
    """The distinct histories' last rows, their conditions from then on as given, and the pairs."""
    cutoffs = np.where(pairs.cutoffs < pairs.times, pairs.cutoffs, np.inf)
    (origins, cutoffs), owner = np.unique([pairs.origins, cutoffs], axis=1, return_inverse=True)
    origins, conditions = origins.astype(np.int64), histories.conditions
    subjects, began = histories.owners[origins], histories.rows.times[origins]
    until = np.full(len(origins), -np.inf)
    np.maximum.at(until, owner, np.minimum(pairs.cutoffs, pairs.times))
    since = conditions.search(subjects, began - trained.effects.memory)
    own, listed = ranges(since, conditions.search(subjects, until))
    doses = Doses.recorded(histories).take(listed)._replace(owner=own)
    course = Course(doses, np.where(doses.time >= began[own], GIVEN, KEPT), np.ones(len(own)))
    queries = EffectQueries(owner, pairs.times, np.zeros_like(owner))
    return origins, course.take(np.isin(doses.code, trained.effects.established_codes)), queries
