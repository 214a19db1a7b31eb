"""Factual and edited futures."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from clef.effects.arms import Queries
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.inference.cautions import Doubts, about_effects, said
from clef.inference.changes import Changes, Factor, new_codes
from clef.inference.forecast import Outlook, forecast
from clef.inference.intervals import Interval
from clef.inference.intervene import effects_of, moved
from clef.inference.plans import Edit
from clef.inference.request import Request, variable_index
from clef.inference.results import Arm, Edited, Prediction
from clef.inference.rollout import roll_out
from clef.training.trained import Trained


def predict(trained: Trained, request: Request) -> Prediction:
    arm, doubts = factual_arm(trained, request)
    return Prediction(request, arm, said(doubts.cautions(request.schema, trained.options.mode)))


def factual_arm(trained: Trained, request: Request) -> tuple[Arm, Doubts]:
    histories = Histories.of(request.trajectories, request.schema)
    pairs = Pairs(histories.origins(request.subject, request.time), request.time, request.time)
    arm = _arm(histories, forecast(trained, histories, pairs), histories.anchors(pairs.origins))
    return arm, Doubts.of(histories, pairs, trained.options.mode)


def edit(
    trained: Trained,
    request: Request,
    plans: Mapping[str, list[Edit]],
    only: Iterable[str],
    rollout: bool,
) -> Edited:
    """All plans share one factual arm, which ignores measurements after the earliest edit."""
    every_edit = [edit for edits in plans.values() for edit in edits]
    vocabulary = request.schema.vocabulary.describing(new_codes(every_edit, request))
    request = replace(request, schema=replace(request.schema, vocabulary=vocabulary))
    schema, subject, time = request.schema, request.subject, request.time
    columns = [variable_index(name, schema.variables, "--only") for name in only]
    free = np.isin(np.arange(len(schema.variables)), columns) | (not columns)

    histories = Histories.of(request.trajectories, schema)
    changes = {name: Changes.of(edits, request, histories) for name, edits in plans.items()}
    start = np.minimum.reduce([plan.start for plan in changes.values()])
    last_known = histories.last_rows(np.arange(len(start)), start)
    pairs = Pairs(np.minimum(histories.origins(subject, time), last_known[subject]), time, time)
    mode = trained.options.mode
    cautions = list(Doubts.of(histories, pairs, mode).cautions(schema, mode))

    if rollout:
        baseline = roll_out(trained, request, start)
    else:
        baseline = forecast(trained, histories, pairs), histories.anchors(pairs.origins)
    factual, group = _arm(histories, *baseline), request.groups.of_query
    arms, intervals = {}, {}
    for name, plan in changes.items():
        factors = _factors(plan.factors, request, once=rollout)
        outlook, anchors = baseline
        if rollout and plan.factors:
            outlook, anchors = roll_out(trained, request, start, factors, free, factual.value)
        # To the last bit, where an edit has no say.
        touched = free & (time > plan.start[subject])[:, None]
        undosed = (
            _where(touched, _arm(histories, outlook, anchors, None, factors), factual)
            if plan.factors
            else factual
        )
        found = effects_of(
            trained, histories, last_known, plan.course, Queries(subject, time, group)
        )
        arms[name] = undosed
        if found.codes:
            arms[name] = _where(
                touched, _arm(histories, outlook, anchors, found.mean, factors), factual
            )
        scaled = undosed.value - factual.value if plan.factors else None
        intervals[name] = Interval.of(request.groups, scaled, found, factors, free)
        cautions.extend(plan.cautions)
        cautions.extend(about_effects(trained, histories, last_known, plan.course, found, free))
    return Edited(request, factual, arms, intervals, changes, free, said(cautions))


def _where(touched: np.ndarray, edited: Arm, factual: Arm) -> Arm:
    return Arm(*(np.where(touched, *both) for both in zip(edited, factual, strict=True)))


def _arm(
    histories: Histories,
    outlook: Outlook,
    anchors: np.ndarray,
    effects: np.ndarray | None = None,
    factors: np.ndarray | None = None,
) -> Arm:
    scaling = histories.schema.scaling
    values = [scaling.to_values(level) for level in outlook]
    if effects is not None:
        values = [moved(histories.schema, each, effects) for each in values]
    concept = scaling.concepts(values[0], anchors)
    if factors is not None and (factors != 1).any():
        values, concept = [scaling.rescale(v, factors) for v in values], concept * factors
    value, lower, upper = values
    return Arm(value, lower, upper, concept)


def _factors(factors: list[Factor], request: Request, once: bool) -> np.ndarray:
    """[Q, V] each concept's factor: at every query after its time, or only at the first."""
    product = np.ones((len(request.time), len(request.schema.variables)))
    for variable, factor, start in factors:
        after = request.time > start[request.subject]
        if once:
            first = np.full(len(start), np.inf)
            np.minimum.at(first, request.subject[after], request.time[after])
            after = request.time == first[request.subject]
        product[after, variable] *= factor
    return product
