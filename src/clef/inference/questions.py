"""What a user asks of a run. The command line, the lab and the report all come through here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from clef import limits
from clef.effects.arms import EffectQueries
from clef.effects.format1 import CONVERTED
from clef.effects.table import EffectTable, effect_table, usual_lags
from clef.errors import ClefError
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.inference.cautions import OutOfRange, effect_cautions, event_cautions, undetected_cautions
from clef.inference.chances import Chances, chances
from clef.inference.events import Event
from clef.inference.forecast import forecast
from clef.inference.inputs import variable_index
from clef.inference.intervals import Interval
from clef.inference.intervene import Intervention, intervene, scale_concepts
from clef.inference.plans import Edit
from clef.inference.queries import TimeLike, read_lag, read_times
from clef.inference.request import Request
from clef.inference.results import Edited, Prediction
from clef.inference.risks import Risk
from clef.inference.rollout import roll_out
from clef.inference.samples import require_whole_number, sample_paths
from clef.inference.schedule import Schedule, new_codes
from clef.model.copula import Timing
from clef.model.distribution import Distribution
from clef.training.trained import Trained


def predict(
    trained: Trained, request: Request, samples: int | None = None, seed: int = 0
) -> Prediction:
    variables = np.arange(len(request.schema.variables))
    if samples is not None:
        copula = trained.require_copula("--samples")
        require_whole_number(samples, "--samples", 1)
        require_whole_number(seed, "--seed", 0)
        rows = len(request.time) * len(variables) * samples
        limits.require_within(limits.RESULT_ROWS, rows, "--samples")
    limits.require_memory(len(request.time), len(variables), 1 if samples is None else 3 + samples)
    histories, pairs = _under_usual_care(request)
    found, paths = forecast(trained, histories, pairs, whole=samples is not None), None
    if samples is not None:
        timing, distribution = (
            Timing.of(histories, pairs, variables),
            found.distribution(request.schema),
        )
        paths = sample_paths(distribution, timing, copula, request.ids, samples, seed)
    return Prediction(request, found, OutOfRange.of(histories, pairs, trained.options.mode), paths)


def risk(
    trained: Trained,
    request: Request,
    events: Sequence[Event],
    plans: Mapping[str, list[Edit]],
    only: Iterable[str] = (),
    rollout: bool = False,
    seed: int = 0,
) -> Risk:
    """Under usual care or, with any plan or a rollout, as a what-if."""
    copula, schema = trained.require_copula("`risk`"), request.schema
    require_whole_number(seed, "--seed", 0)
    if not events:
        raise ClefError("No event was given. Ask about one, as in --event 'potassium<3.5'.")
    variables, arms = np.unique(np.concatenate([event.variables for event in events])), {}
    if plans or rollout:
        edited = edit(trained, request, plans or {"no edit": []}, only, rollout, seed, whole=True)
        histories, pairs, cautions = edited.histories, edited.pairs, edited.cautions
        cautions += undetected_cautions(edited.summary, [schema.variables[v] for v in variables])
        factual = edited.factual.distribution(schema)
        arms = {name: edited.arms[name].distribution(schema) for name in plans}
    else:
        limits.require_memory(len(request.time), len(variables), arms=3)
        histories, pairs = _under_usual_care(request)
        found = forecast(trained, histories, pairs, variables, whole=True)
        factual = found.distribution(schema, variables)
        out_of_range = OutOfRange.of(histories, pairs, trained.options.mode)
        cautions = [*request.cautions, *out_of_range.cautions(schema)]
    timings = [Timing.of(histories, pairs, event.variables) for event in events]

    def by_event(distribution: Distribution) -> list[Chances]:
        return [
            chances(event, distribution.only(event.variables), timing, copula, seed)
            for event, timing in zip(events, timings, strict=True)
        ]

    found_chances = by_event(factual)
    for event, timing, each in zip(events, timings, found_chances, strict=True):
        cautions += event_cautions(schema, event, timing, each.chance)
    edited_chances = {name: by_event(arm) for name, arm in arms.items()}
    return Risk(request, events, found_chances, edited_chances, cautions)


def edit(
    trained: Trained,
    request: Request,
    plans: Mapping[str, list[Edit]],
    only: Iterable[str] = (),
    rollout: bool = False,
    seed: int = 0,
    whole: bool = False,
) -> Edited:
    """All plans share one factual arm, which ignores measurements after the earliest edit.

    With `whole`, each arm keeps its whole distribution.
    """
    require_whole_number(seed, "--seed", 0)
    copies = (1 + len(plans)) * (3 if whole else 1)
    limits.require_memory(len(request.time), len(request.schema.variables), copies)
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
    scaling_plans = [name for name, schedule in schedules.items() if rollout and schedule.factors]
    if rollout:
        fed_back = [schedules[name].factors_at(request, once=True) for name in scaling_plans]
        factual, *rolled = roll_out(trained, request, start, fed_back, editable, seed, whole)
    else:
        factual, rolled = forecast(trained, histories, pairs, whole=whole), []
    out_of_range = OutOfRange.of(histories, pairs, trained.options.mode)
    cautions = [*request.cautions, *out_of_range.cautions(schema)]

    queries = EffectQueries(subject, time, request.groups.of_query)
    no_cutoffs = np.full(len(start), np.inf)
    arms, intervals = {}, {}
    for name, schedule in schedules.items():
        factors = schedule.factors_at(request, once=rollout)
        untreated = rolled[scaling_plans.index(name)] if name in scaling_plans else factual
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
    return Edited(
        request, histories, pairs, factual, arms, intervals, schedules, editable, cautions
    )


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


def _under_usual_care(request: Request) -> tuple[Histories, Pairs]:
    histories, time = Histories.of(request.trajectories, request.schema), request.time
    origins = histories.origins(request.subject, time)
    return histories, Pairs.under_usual_care(histories, origins, time, recorded_to=time)
