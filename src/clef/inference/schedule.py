"""A plan laid on each subject's timeline: the doses given and withheld, and the factors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clef.effects.arms import Course
from clef.errors import ClefError
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.vocabulary import LINEAR_DOSES, counted_size
from clef.inference.events import Event
from clef.inference.inputs import variable_index
from clef.inference.plans import Edit, Give, Hold, Rule, Scale, Withhold
from clef.inference.queries import read_lag
from clef.inference.request import Request
from clef.inference.rules import TimedRule
from clef.tables.units import conversion

LIKELY_UNIT_SLIP = 50  # times the usual dose, or that share of it


class Factor(NamedTuple):
    variable: int
    factor: float
    start: np.ndarray  # [N]


class Held(NamedTuple):
    variable: int
    level: float
    start: np.ndarray  # [N]


@dataclass(frozen=True)
class Schedule:
    given: Doses
    withheld: Doses
    course: Course  # every dose of either arm
    factors: list[Factor]
    start: np.ndarray  # [N] each subject's earliest edit; infinite where there is none
    cautions: list[str]
    rules: list[TimedRule]
    fixed_doses: list[tuple[str, int, float]]  # each one's edit, code, and dose or NaN
    holds: list[Held]

    @classmethod
    def of(cls, edits: list[Edit], request: Request, histories: Histories) -> "Schedule":
        subjects, schema = np.arange(len(request.ids)), histories.schema
        first_query = request.time[np.searchsorted(request.subject, subjects)]
        default_start = histories.rows.times[histories.origins(subjects, first_query)]
        default_start = np.where(
            np.isfinite(default_start), default_start, np.nextafter(first_query, -np.inf)
        )

        given, factors, cautions, rules, fixed_doses, holds = [], [], [], [], [], []
        start, withheld = np.full(len(subjects), np.inf), np.zeros(len(histories.codes), bool)
        owners, times = histories.conditions.owners, histories.conditions.times
        for edit in edits:
            at = default_start if edit.at is None else request.times_of(edit.at)
            start = np.minimum(start, at)
            if isinstance(edit, Scale):
                column = variable_index(edit.variable, schema.variables, f"The edit '{edit}'")
                factors.append(Factor(column, edit.factor, at))
                continue
            if isinstance(edit, Hold):
                column = variable_index(edit.variable, schema.variables, f"The edit '{edit}'")
                if edit.level < 0 <= schema.scaling.floor[column]:
                    raise ClefError(f"In '{edit}', the variable is never negative. Give 0 or more.")
                holds.append(Held(column, edit.level, at))
                continue
            code = schema.vocabulary.find(edit.code)
            cautions.extend(schema.vocabulary.name_cautions(edit.code))
            if isinstance(edit, Withhold):
                matching = (histories.codes == code) & (times >= at[owners])
                withheld |= matching
                if not matching.any():
                    cautions.append(
                        f"'{edit}' changes nothing: no subject has that code from then on."
                    )
                continue
            known = schema.vocabulary.table.row(code, named=True)
            dose, dose_cautions = _dose(edit, known)
            cautions.extend(dose_cautions)
            _, amount = schema.vocabulary.encode(
                schema.vocabulary.table["code"][[code]], np.array([dose])
            )
            if np.isnan(dose) and known["dose"]:
                dose = float(f"{known['dose']:.7g}")
            if isinstance(edit, Rule):
                event = Event.parse(edit.when, schema.variables)
                every = read_lag(edit.every, schema.clock, schema.time_unit, str(edit))
                rules.append(TimedRule(str(edit), event, code, float(amount[0]), dose, at, every))
                continue
            fixed_doses.append((str(edit), code, dose))
            ones = np.ones_like(subjects)
            given.append(Doses(subjects, at, code * ones, amount * ones))
        if rules and holds:
            raise ClefError("A plan can't have both a rule and a hold. Try them as separate plans.")
        recorded, added = Doses.recorded(histories), Doses.joined(given)
        course = Course.of(recorded, withheld, added.as_usually_given(schema))
        return cls(
            added,
            recorded.take(withheld),
            course,
            factors,
            start,
            cautions,
            rules,
            fixed_doses,
            holds,
        )

    def factors_at(self, request: Request, once: bool) -> np.ndarray:
        """[Q, V] each concept's factor: at every query after its time, or only at the first."""
        product = np.ones((len(request.time), len(request.schema.variables)))
        for variable, factor, start in self.factors:
            after = request.time > start[request.subject]
            if once:
                first = np.full(len(start), np.inf)
                np.minimum.at(first, request.subject[after], request.time[after])
                after = request.time == first[request.subject]
            product[after, variable] *= factor
        return product

    def levels_at(self, request: Request) -> np.ndarray:
        """[Q, V] the level of the latest hold before each query, or NaN."""
        levels = np.full((len(request.time), len(request.schema.variables)), np.nan)
        for variable, level, start in sorted(self.holds, key=lambda hold: hold.start.mean()):
            levels[request.time > start[request.subject], variable] = level
        return levels


def scheduled(
    request: Request, plans: Mapping[str, list[Edit]], with_values: bool = True
) -> tuple[Request, Histories, dict[str, Schedule], np.ndarray]:
    """The request with any new codes, its histories, each plan's schedule, and their start [N]."""
    every_edit = [edit for edits in plans.values() for edit in edits]
    vocabulary = request.schema.vocabulary.describing(_new_codes(every_edit, request))
    request = replace(request, schema=replace(request.schema, vocabulary=vocabulary))
    only = None if with_values else np.array(False)
    histories = Histories.of(request.trajectories, request.schema, only=only)
    schedules = {name: Schedule.of(edits, request, histories) for name, edits in plans.items()}
    start = np.minimum.reduce([schedule.start for schedule in schedules.values()])
    return request, histories, schedules, start


def _new_codes(edits: Iterable[Edit], request: Request) -> pl.DataFrame:
    """`code, description` of the codes to give that the run does not know."""
    vocabulary = request.schema.vocabulary
    named = [
        (e.code, e.description)
        for e in (edit.give if isinstance(edit, Rule) else edit for edit in edits)
        if isinstance(e, Give) and vocabulary.is_new(e.code, e.description)
    ]
    return pl.DataFrame(named, {"code": pl.String, "description": pl.String}, orient="row")


def _dose(edit: Give | Rule, known: dict[str, Any]) -> tuple[float, list[str]]:
    """The dose in the code's own unit, or NaN for the usual one. Also any caution."""
    dose, typed_unit = (edit.give if isinstance(edit, Rule) else edit).measure
    usual, unit = known["dose"], known["unit"]
    if not dose:
        return np.nan if dose is None else 0.0, []
    if usual is None:
        return np.nan, [f"The training data has no doses of {edit.code!r}, so the dose is ignored."]
    usually = f"{usual:g} {unit}" if unit else f"{usual:g}"
    if typed_unit:
        if not unit:
            raise ClefError(
                f"Can't convert the dose in '{edit}': this run has no unit for {known['code']!r}. "
                f"Write the dose as the data does, with no unit. The usual one is {usually}."
            )
        if (factor := conversion(typed_unit, unit)) is None:
            raise ClefError(
                f"Can't convert the dose in '{edit}' to {unit}, the unit of {known['code']!r}. "
                f"Write it in {unit}. The usual dose is {usually}."
            )
        dose *= factor
    elif unit and not 1 / LIKELY_UNIT_SLIP < dose / usual < LIKELY_UNIT_SLIP:
        raise ClefError(
            f"In '{edit}' the dose would be {dose:g} {unit}, and the usual one is {usually}. "
            f"Write it with its unit, as in ={usual:g}{unit}."
        )
    if not 0.2 <= dose / usual <= LINEAR_DOSES:
        caution = f"The dose in '{edit}' is far from the usual one in training, {usually}."
        counted = counted_size(np.array(dose / usual))
        discount = f" It counts as only {counted * usual:.3g}, so its effect may be understated."
        return dose, [caution + discount * bool(counted < 0.95 * dose / usual)]
    return dose, []
