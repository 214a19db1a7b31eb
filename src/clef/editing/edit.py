"""Factual and edited futures."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from clef.data.batches import Pairs
from clef.data.doses import Doses
from clef.data.histories import Histories
from clef.editing.cautions import Doubts, said
from clef.editing.changes import Changes, Factor, new_codes
from clef.editing.forecast import Outlook, Spans, forecast, forecast_with_traits, total_effect
from clef.editing.plans import Edit
from clef.editing.request import Request, variable_index
from clef.editing.results import Arm, Edited, Prediction
from clef.editing.rollout import roll_out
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
    request = replace(request, schema=request.schema.knowing(new_codes(every_edit, request)))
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

    # A rollout needs this pass only for the traits, and only if a plan has doses.
    direct = cache(lambda: forecast_with_traits(trained, histories, pairs))
    if rollout:
        baseline = roll_out(trained, request, start)
    else:
        baseline = direct()[0], histories.anchors(pairs.origins)
    factual = _arm(histories, *baseline)
    arms, recorded = {}, Doses.recorded(histories)
    for name, plan in changes.items():
        factors = _factors(plan.factors, request, once=rollout)
        outlook, anchors = baseline
        if rollout and plan.factors:
            outlook, anchors = roll_out(trained, request, start, factors, free, factual.value)
        effects, doses = None, plan.doses
        if len(doses.code):
            spans, traits = Spans(subject, plan.start[subject], time), direct()[1]
            effects = total_effect(trained, schema, plan.course, spans, traits)
            effects -= total_effect(trained, schema, recorded, spans, traits)
        arm = _arm(histories, outlook, anchors, effects, factors)
        # To the last bit, where an edit has no say.
        touched = free & (time > plan.start[subject])[:, None]
        arms[name] = Arm(*(np.where(touched, *both) for both in zip(arm, factual, strict=True)))
        cautions.extend(plan.cautions)
        for code in np.unique(doses.code):
            owners = np.unique(doses.owner[doses.code == code])
            cautions.extend(trained.recipients.cautions(histories, last_known[owners], int(code)))
    return Edited(request, factual, arms, changes, said(cautions))


def _arm(
    histories: Histories,
    outlook: Outlook,
    anchors: np.ndarray,
    effects: np.ndarray | None = None,
    factors: np.ndarray | None = None,
) -> Arm:
    scaling = histories.schema.scaling
    moved = np.zeros((1, *anchors.shape)) if effects is None else effects.transpose(1, 0, 2)
    if programmes := histories.schema.programmes:  # expression saturates, and effects only add
        moved = np.minimum(moved, np.maximum(programmes.highest - outlook.level, 0))
    values = [scaling.to_values(level + moved[0]) for level in outlook]
    values.append(
        scaling.to_values(outlook.level + moved[1:]) if len(moved) > 1 else values[0][None]
    )
    concept = scaling.concepts(values[0], anchors)
    if factors is not None and (factors != 1).any():
        values, concept = [scaling.rescale(v, factors) for v in values], concept * factors
    value, lower, upper, replicates = values
    return Arm(value, lower, upper, concept, replicates)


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
