"""What a user asks of a run. The command line, the lab and the report all come through here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from clef import limits
from clef.cells.reading import is_cells
from clef.effects.format1 import CONVERTED
from clef.effects.lookup import look_up
from clef.effects.table import EffectTable, effect_table, usual_lags
from clef.effects.verdicts import DETECTED
from clef.errors import ClefError
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.inference.cautions import OutOfRange, event_cautions, undetected_cautions
from clef.inference.cell_arms import CellArm
from clef.inference.cell_futures import CellFutures
from clef.inference.cell_what_if import CellWhatIf
from clef.inference.chances import chances
from clef.inference.destinations import Destinations
from clef.inference.dose_finding import DoseChoice, effect_verdicts, unestablished_cautions
from clef.inference.events import Event
from clef.inference.fates import Fates, fates_under
from clef.inference.forecast import forecast
from clef.inference.inputs import variable_index
from clef.inference.plans import Edit, Give
from clef.inference.queries import TimeLike, read_lag, read_times
from clef.inference.ranking import Ranking, ranked
from clef.inference.request import Request
from clef.inference.results import Edited, Prediction
from clef.inference.risks import Risk
from clef.inference.samples import require_whole_number, sample_paths
from clef.inference.schedule import Schedule, scheduled
from clef.inference.targets import Target, time_in_range
from clef.inference.usage import PlanUsage
from clef.inference.what_if import Arm, WhatIf
from clef.model.copula import Timing
from clef.training.trained import Trained

AFTER_EVERY_DAY = 1e9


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
    out_of_range, cautions = OutOfRange.of(histories, pairs, trained.options.mode), list[str]()
    if trained.atlas:
        start = np.full(len(request.ids), np.inf)
        futures = CellFutures.of(trained.atlas, request, start, CellArm.factual(histories))
        # The tails of the forecaster's quantiles would own the mean of a gene that is mostly 0.
        found.mean[:] = futures.expected()
        if samples is not None:
            paths = futures.paths(samples, variables, seed).swapaxes(1, 2)
            cautions += futures.cautions()
    elif samples is not None:
        timing, distribution = (
            Timing.of(histories, pairs, variables),
            found.distribution(request.schema),
        )
        paths = sample_paths(distribution, timing, copula, request.ids, samples, seed)
    return Prediction(request, found, out_of_range, paths, cautions)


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
    variables = np.unique(np.concatenate([event.variables for event in events]))
    arms: dict[str, Arm] = {}
    if plans or rollout or trained.atlas:
        what_if, schedules = _what_if(trained, request, plans or {"no edit": []}, only, seed)
        what_if = what_if.asking(events, None if rollout else variables, schedules.values())
        factual, arms, cautions = what_if.compare(schedules, rollout)
        names = [schema.variables[variable] for variable in what_if.variables]
        for plan, arm in arms.items():
            is_asked = np.isin(what_if.variables, variables)
            cautions += undetected_cautions(plan, arm.interval, names, is_asked)
        found, timings = what_if.chances(factual), what_if.timings
        request, arms = what_if.request, arms if plans else {}
    else:
        limits.require_memory(len(request.time), len(variables), arms=3)
        histories, pairs = _under_usual_care(request)
        usual = forecast(trained, histories, pairs, variables, whole=True)
        distribution = usual.distribution(schema, variables)
        timings = [Timing.of(histories, pairs, event.variables) for event in events]
        found = [
            chances(event, distribution.only(event.variables), timing, copula, seed)
            for event, timing in zip(events, timings, strict=True)
        ]
        out_of_range = OutOfRange.of(histories, pairs, trained.options.mode)
        cautions = [*request.cautions, *out_of_range.cautions(schema)]
    for event, timing, each in zip(events, timings, found, strict=True):
        cautions += event_cautions(schema, event, timing, each.chance)
    edited = {plan: arm.chances for plan, arm in arms.items()}
    usage = PlanUsage(request, {plan: arm.usage for plan, arm in arms.items()})
    return Risk(
        request, events, found, edited, usage, list(dict.fromkeys(cautions)), bool(trained.atlas)
    )


def edit(
    trained: Trained,
    request: Request,
    plans: Mapping[str, list[Edit]],
    only: Iterable[str] = (),
    rollout: bool = False,
    seed: int = 0,
    targets: Sequence[Target] = (),
) -> Edited:
    """All plans share one factual arm, which ignores measurements after the earliest edit.

    Time in range is that in the `targets` or, with none, that for which a rule would not fire.
    """
    require_whole_number(seed, "--seed", 0)
    what_if, schedules = _what_if(trained, request, plans, only, seed)
    triggers = {rule.event.text: rule.event for each in schedules.values() for rule in each.rules}
    events = [target.event for target in targets] or list(triggers.values())
    if events:
        trained.require_copula("--target" if targets else "A rule")
    what_if = what_if.asking(events, None, schedules.values())
    factual, arms, cautions = what_if.compare(schedules, rollout)
    by_plan = {plan: arm.chances for plan, arm in arms.items()}
    is_later = request.time > what_if.start[request.subject]
    return Edited(
        what_if.request,
        factual,
        {plan: arm.forecast for plan, arm in arms.items()},
        {plan: arm.interval for plan, arm in arms.items()},
        schedules,
        PlanUsage(what_if.request, {plan: arm.usage for plan, arm in arms.items()}),
        time_in_range(request, is_later, events, not targets, what_if.chances(factual), by_plan),
        what_if.editable,
        cautions,
        {plan: arm.is_counted for plan, arm in arms.items()},
    )


def fates(trained: Trained, cells: Any, column: str, plans: Mapping[str, list[Edit]]) -> Fates:
    return fates_under(_destinations(trained, cells, column), plans)


def rank(
    trained: Trained,
    cells: Any,
    column: str,
    fate: str,
    shared: list[Edit],
    knock_out: bool,
    seed: int,
) -> Ranking:
    require_whole_number(seed, "--seed", 0)
    return ranked(_destinations(trained, cells, column), fate, shared, knock_out, seed)


def dose(trained: Trained, request: Request, code: str, target: Target) -> DoseChoice:
    """Each dose is given at the last measurement before the subject's first query."""
    trained.require_copula("`dose`")
    if trained.atlas:
        raise ClefError("The conditions of a time course have no doses. Use `clef edit` or `risk`.")
    assert trained.dosing
    row = request.schema.vocabulary.find(code)
    known = request.schema.vocabulary.table.row(row, named=True)
    sizes: list[Any] = trained.dosing.sizes_of(row).tolist() or [None]
    typed = [size and f"{size}{known['unit'] or ''}" for size in sizes]
    plans: dict[str, list[Edit]] = {
        str(give): [give] for give in (Give(code, dose=size) for size in typed)
    }
    what_if, schedules = _what_if(trained, request, plans, (), seed=0)
    variables, schema = np.array([target.variable]), what_if.request.schema
    what_if = replace(what_if, variables=variables, whole=True)
    factual, arms, cautions = what_if.compare(schedules, rollout=False)
    forecasts = [factual, *(arm.forecast for arm in arms.values())]
    found = np.column_stack(
        [target.chance(arm.distribution(schema, variables)) for arm in forecasts]
    )

    lags = request.time - what_if.start[request.subject]
    verdicts = effect_verdicts(trained.effects, schema, row, target.variable, lags)
    timing = Timing.of(what_if.histories, what_if.pairs, variables)
    cautions += event_cautions(schema, target.event, timing, found[:, 0])
    name = schema.variables[target.variable]
    cautions += unestablished_cautions(request, verdicts, known["code"], name)
    doses = np.array([0, *(size or known["dose"] or 1 for size in sizes)], dtype=float)
    unit, is_established = known["unit"] if known["dose"] else "dose", np.isin(verdicts, DETECTED)
    return DoseChoice(request, known["code"], unit, target, doses, found, is_established, cautions)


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
        lags = np.unique(
            [read_lag(time, schema.clock, schema.time_unit) for time in read_times(at)]
        )
    limits.require_within(limits.EFFECT_ROWS, len(rows) * len(columns) * len(lags), "this table")
    is_whole_grid = not codes and not variables
    table = effect_table(fitted, schema, rows, columns, lags, is_whole_grid)
    cautions = [CONVERTED] if fitted.is_converted else []
    cautions += [reading for code in codes for reading in schema.vocabulary.name_cautions(code)]
    if trained.atlas:
        cautions += trained.atlas.bases(schema.vocabulary.table["code"].gather(rows).to_list())
    return EffectTable(table, is_whole_grid, list(dict.fromkeys(cautions)), fitted, schema)


def _what_if(
    trained: Trained,
    request: Request,
    plans: Mapping[str, list[Edit]],
    only: Iterable[str],
    seed: int,
) -> tuple[WhatIf, dict[str, Schedule]]:
    """A time course's cells move along its atlas, which has no answer for a new code."""
    variables = np.arange(len(request.schema.variables))
    columns = [variable_index(name, request.schema.variables, "--only") for name in only]
    editable = np.isin(variables, columns) | (not columns)
    if trained.atlas:
        known, histories, schedules, start = scheduled(request, plans, with_values=False)
        codes = {int(code) for each in schedules.values() for code in each.given.code}
        if any(each.rules for each in schedules.values()):
            raise ClefError(
                "A rule needs repeated measurements, and a cell is measured once. Use --give."
            )
        if not any(look_up(trained.effects, known.schema, code).is_guess for code in codes):
            asked = trained, known, histories, start, variables, editable
            unedited = CellArm.factual(histories, schedules.values())
            return CellWhatIf(*asked, seed=seed, unedited=unedited), schedules
    request, histories, schedules, start = scheduled(request, plans)
    return WhatIf(trained, request, histories, start, variables, editable, seed=seed), schedules


def _destinations(trained: Trained, cells: Any, column: str) -> Destinations:
    if trained.atlas is None:
        raise ClefError(
            "Fates need a run that holds a time course's cells. Make its dataset with this "
            "version's `clef prepare wot`, and fit again."
        )
    if not is_cells(cells):
        raise ClefError(f"Fates need cells with {column!r} in obs: AnnData, or an .h5ad file.")
    request = Request.read(trained.schema, cells, [AFTER_EVERY_DAY], atlas=trained.atlas)
    return Destinations.of(trained.atlas, request, column)


def _under_usual_care(request: Request) -> tuple[Histories, Pairs]:
    histories, time = Histories.of(request.trajectories, request.schema), request.time
    origins = histories.origins(request.subject, time)
    return histories, Pairs.under_usual_care(histories, origins, time, recorded_to=time)
