"""What a user asks of a run. The command line, the lab and the report all come through here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from clef import limits
from clef.effects.arms import EffectQueries
from clef.effects.format1 import CONVERTED
from clef.effects.table import EffectTable, effect_table, usual_lags
from clef.errors import ClefError
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.features.scaling import Scaling
from clef.inference.cautions import OutOfRange, effect_cautions
from clef.inference.forecast import forecast
from clef.inference.inputs import variable_index
from clef.inference.intervals import Interval
from clef.inference.intervene import Intervention, intervene, scale_concepts
from clef.inference.plans import Edit
from clef.inference.queries import TimeLike, read_lag, read_times
from clef.inference.request import Request
from clef.inference.results import Edited, Prediction
from clef.inference.rollout import roll_out
from clef.inference.schedule import Schedule, new_codes
from clef.training.trained import Trained


def predict(trained: Trained, request: Request) -> Prediction:
    limits.require_memory(len(request.time), len(request.schema.variables), arms=1)
    histories = Histories.of(request.trajectories, request.schema)
    pairs = Pairs(histories.origins(request.subject, request.time), request.time, request.time)
    out_of_range = OutOfRange.of(histories, pairs, trained.options.mode)
    return Prediction(request, forecast(trained, histories, pairs), out_of_range)


def edit(
    trained: Trained,
    request: Request,
    plans: Mapping[str, list[Edit]],
    only: Iterable[str] = (),
    rollout: bool = False,
) -> Edited:
    """All plans share one factual arm, which ignores measurements after the earliest edit."""
    limits.require_memory(len(request.time), len(request.schema.variables), 1 + len(plans))
    every_edit = [edit for edits in plans.values() for edit in edits]
    vocabulary = request.schema.vocabulary.describing(new_codes(every_edit, request))
    request = replace(request, schema=replace(request.schema, vocabulary=vocabulary))
    schema, subject, time = request.schema, request.subject, request.time
    columns = [variable_index(name, schema.variables, "--only") for name in only]
    editable = np.isin(np.arange(len(schema.variables)), columns) | (not columns)

    histories, scaling = Histories.of(request.trajectories, schema), schema.scaling
    schedules = {name: Schedule.of(edits, request, histories) for name, edits in plans.items()}
    start = np.minimum.reduce([schedule.start for schedule in schedules.values()])
    last_shared = histories.last_rows(np.arange(len(start)), start)
    pairs = Pairs(np.minimum(histories.origins(subject, time), last_shared[subject]), time, time)
    factual = roll_out(trained, request, start) if rollout else forecast(trained, histories, pairs)
    out_of_range = OutOfRange.of(histories, pairs, trained.options.mode)
    cautions = [*request.cautions, *out_of_range.cautions(schema)]

    queries = EffectQueries(subject, time, request.groups.of_query)
    no_cutoffs = np.full(len(start), np.inf)
    arms, intervals = {}, {}
    for name, schedule in schedules.items():
        factors, untreated = schedule.factors_at(request, once=rollout), factual
        if rollout and schedule.factors:
            feedback = partial(_scaled_feedback, scaling, factors, editable, factual.value)
            untreated = roll_out(trained, request, start, feedback)
        intervention = Intervention(schedule.course, queries, last_shared, no_cutoffs)
        treated, differences = intervene(trained, histories, untreated, intervention)

        # Elsewhere the edited arm is a copy of the factual one, so that they are exactly equal.
        is_edited = editable & (time > schedule.start[subject])[:, None]
        arms[name] = scale_concepts(scaling, treated, factors).where(is_edited, factual)
        scaled = None
        if schedule.factors:
            scaled = np.where(
                is_edited, scaling.rescale(untreated.value, factors) - factual.value, 0
            )
        intervals[name] = Interval.of(request.groups, scaled, differences, factors, editable)
        cautions += schedule.cautions
        cautions += effect_cautions(trained, histories, intervention, differences, editable)
    cautions = list(dict.fromkeys(cautions))
    return Edited(request, factual, arms, intervals, schedules, editable, cautions)


def effects(
    trained: Trained,
    codes: Sequence[str] = (),
    variables: Sequence[str] = (),
    at: TimeLike | Iterable[TimeLike] | None = None,
) -> EffectTable:
    """Of these codes on these variables, or of all where none is named, at these lags."""
    schema, fitted, vocabulary = trained.schema, trained.effects, trained.schema.vocabulary
    if vocabulary.table.is_empty():
        raise ClefError("This run was trained with no conditions, so it has no effects.")
    unseen = [(code, None) for code in codes if vocabulary.is_new(code, None)]
    schema = schema.knowing(
        pl.DataFrame(unseen, dict.fromkeys(["code", "description"], str), orient="row")
    )
    rows = list(dict.fromkeys(map(schema.vocabulary.find, codes)))
    rows = rows or sorted({*fitted.codes, *range(max(vocabulary.common_count, 1))})
    columns = [variable_index(name, schema.variables, "--variable") for name in variables]
    columns = list(dict.fromkeys(columns)) or list(range(len(schema.variables)))
    if at is None:
        lags = usual_lags(fitted, schema, rows, columns)
    else:
        lags = np.unique([read_lag(time, schema.clock) for time in read_times(at)])
    limits.require_within(limits.EFFECT_ROWS, len(rows) * len(columns) * len(lags), "this table")
    is_whole_grid = not codes and not variables
    table = effect_table(fitted, schema, rows, columns, lags, is_whole_grid)
    cautions = [CONVERTED] if fitted.is_converted else []
    cautions += [reading for code in codes for reading in schema.vocabulary.name_cautions(code)]
    return EffectTable(table, is_whole_grid, list(dict.fromkeys(cautions)), fitted, schema)


def _scaled_feedback(
    scaling: Scaling,
    factors: np.ndarray,
    editable: np.ndarray,
    factual: np.ndarray,
    queries: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    return np.where(editable, scaling.rescale(values, factors[queries]), factual[queries])
