"""The effects of a time course's conditions, from its atlas, so that evidence counts cells.

An experiment's effect is on the first day's cells. A branch's is on the cells of the days on which
it was taken, and each day counts as much as the cells that took it then.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from clef.cells.atlas import Atlas
from clef.cells.routes import Itinerary, Origin, Route
from clef.cells.steps import NO_BRANCH, REPLICATES, Step, standard_error
from clef.effects.curves import Curve
from clef.effects.fitted import Effects, Unknown
from clef.effects.responses import Evidence, Obstacle, Response

BRANCH_LAGS = np.array([1, 2, 4, 8])  # in the usual gap between the days on which it is taken


def atlas_effects(atlas: Atlas, codes: list[str]) -> Effects:
    @cache  # for the usual course, which every code is compared with
    def usual(itinerary: Itinerary) -> np.ndarray:
        return _mean(atlas, itinerary)

    return Effects.of(_effect(atlas, code, row, usual) for row, code in enumerate(codes))


def _mean(atlas: Atlas, itinerary: Itinerary) -> np.ndarray:
    """[R, V]. Arms are compared in the first day's own batches, where there are any."""
    if len(atlas.days) == 1:
        return Route.of(atlas, None, itinerary).replicates(np.ones(1))
    first = atlas.members(None, itinerary.start)
    return Route.of(atlas, Origin.of(atlas, first), itinerary).replicates(
        np.full(len(first), 1 / len(first))
    )


def _effect(
    atlas: Atlas, code: str, row: int, usual: Callable[[Itinerary], np.ndarray]
) -> Response | Unknown:
    genes = np.arange(atlas.genes.height)
    starts = _starts(atlas, code)
    if not starts:
        return Unknown(row, genes, Obstacle.FEW, atlas.evidence.get(code, 0))
    last = atlas.days[None][-1]
    if atlas.is_experiment(code):
        knots = np.intersect1d(atlas.days[code], atlas.days[None])[1:] - atlas.days[None][0]
        if not len(knots):
            return Unknown(row, genes, Obstacle.NO_COMPARISON, atlas.evidence[code])
    else:
        gaps = [np.full(step.takers[code], step.end - step.start) for step in starts]
        knots = np.unique(
            (BRANCH_LAGS * np.median(np.concatenate(gaps))).clip(max=last - starts[0].start)
        )

    changes, counts = [], []
    for lag in knots.tolist():
        total, count = np.zeros((REPLICATES, len(genes))), 0
        for step in starts:
            if (end := step.start + lag) <= last + 1e-9:
                given = Itinerary(step.start, min(round(end, 10), last), ((step.start, code),))
                fork = ((step.start, NO_BRANCH),) if NO_BRANCH in step.takers else ()
                reached = Route.of(atlas, None, given).legs[-1].step.targets
                cells = step.takers.get(code, len(reached))
                total += cells * (_mean(atlas, given) - usual(given._replace(conditions=fork)))
                count += cells
        changes.append(total / count)
        counts.append(count)

    change, treated = np.array(changes), np.array(counts, dtype=float)
    errors, degrees = zip(
        *map(partial(standard_error, deviation=atlas.deviation), changes, counts), strict=True
    )
    noise = np.tile(atlas.deviation, (len(knots), 1))
    return Response(
        Curve(row, knots),
        genes,
        shortest=0.99 * knots[0],
        longest=knots[-1],
        coefficients=change[:, 0],
        covariance=np.ones((len(knots), len(knots))),  # so that errors are read between knots
        scale=np.array(errors),
        degrees=np.array(degrees),
        shared=np.zeros((len(knots), 1)),
        panel=row,
        typical=np.empty((2, 0)),
        evidence=Evidence(treated, change[:, 0], noise, np.nan, np.nan),
        pace=knots[0],
    )


def _starts(atlas: Atlas, code: str) -> list[Step]:
    """The steps that may begin with the code."""
    days = atlas.days[None]
    if atlas.is_experiment(code):
        return [Step.of(atlas, code, days[0])]
    return [step for day in days[:-1] if code in (step := Step.of(atlas, None, day)).takers]
