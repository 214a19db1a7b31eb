"""Saying when a question lies outside the training data."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from operator import add

import numpy as np

from clef.effects.arms import GIVEN, WITHHELD
from clef.effects.differences import Differences
from clef.effects.format1 import CONVERTED
from clef.effects.responses import Obstacle
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.inference.events import Event
from clef.inference.intervals import Interval
from clef.inference.intervene import Intervention
from clef.inference.schedule import Schedule
from clef.model.copula import Timing
from clef.options import Mode
from clef.training.trained import Trained

log = logging.getLogger(__name__)
MOST_VARIABLES_NAMED = 5
FAR_LEVEL = 8  # in standard deviations
USUAL_OUTLIERS = 0.05  # of the queries


@dataclass(frozen=True)
class OutOfRange:
    """How much of a question lies outside the training data. The counts add up over shards."""

    mode: Mode
    queries: int
    too_far: int
    no_history: int
    codes_left_out: int
    outliers: np.ndarray  # [V] extreme measurements that no other bears out

    @classmethod
    def of(cls, histories: Histories, pairs: Pairs, mode: Mode) -> "OutOfRange":
        last, reach = histories.rows.times[pairs.origins], histories.schema.reach(mode)
        too_far = np.isfinite(last) & (pairs.times - last > reach * (1 + 1e-9))
        counts = len(last), int(too_far.sum()), int(np.isinf(last).sum())
        lone = histories.extremes.variable[~histories.extremes.is_borne_out]
        outliers = np.bincount(lone, minlength=histories.latest.shape[1])
        return cls(mode, *counts, histories.codes_left_out, outliers)

    def __add__(self, other: "OutOfRange") -> "OutOfRange":
        return OutOfRange(self.mode, *map(add, astuple(self)[1:], astuple(other)[1:]))

    def cautions(self, schema: Schema) -> Iterator[str]:
        if self.too_far:
            yield (
                f"{self.too_far:,} of {self.queries:,} queries lie further ahead than any gap "
                f"seen in training, {schema.written_span(schema.reach(self.mode))}."
                + " A run with --mode delayed reaches further."
                * (self.mode is Mode.IMMEDIATE)
            )
        if self.no_history:
            yield (
                f"{self.no_history:,} of {self.queries:,} queries have no measurement before them, "
                "so they are answered for a typical training subject."
            )
        if self.codes_left_out:
            yield f"Left out {self.codes_left_out:,} conditions whose codes have no embedding."
        # Among many genes, some always have a few cells far out.
        fewest = USUAL_OUTLIERS * self.queries * schema.representation.has_scores
        for column in np.argsort(-self.outliers)[:MOST_VARIABLES_NAMED]:
            if (count := self.outliers[column]) > fewest:
                yield (
                    f"{count:,} values of {schema.variables[column]} lie far outside its training "
                    f"range (median {schema.scaling.median[column]:.4g}). Have its units changed? "
                    "Until a second one bears it out, such a value does not replace the last one."
                )


def effect_cautions(
    trained: Trained,
    histories: Histories,
    intervention: Intervention,
    found: Differences,
    editable: np.ndarray,
) -> Iterator[str]:
    """About the effects of a plan's codes on the `editable` variables [V]."""
    schema, changed = histories.schema, intervention.course.changed
    if found.codes and trained.effects.is_converted:
        yield CONVERTED
    for known in found.codes:
        name = schema.vocabulary.table["code"][known.code]
        if known.is_guess:
            yield (
                f"{name!r} has too few recipients, or none, for an effect of its own: this one is "
                "a guess from codes with similar embeddings."
            )
        elif known.responses:
            owners = np.unique(changed.owner[changed.code == known.code])
            origins = intervention.origins[owners]
            yield from trained.recipients.cautions(histories, origins, known.code)
            asked = [each for each in known.responses if editable[each.variables].any()]
            if suspect := [schema.variables[r.variables[0]] for r in asked if r.is_suspect]:
                yield (
                    f"The effect of {name!r} on {_listed(suspect)} may be confounding by "
                    "indication, and even have the wrong sign: recipients already differed in the "
                    "direction of the estimate."
                )
        reasons: dict[str, list[int]] = defaultdict(list)
        for variable, obstacle in known.obstacles.items():
            reasons[obstacle].append(variable)
        if gaps := [
            gap for gap in found.gaps if gap.code == known.code and editable[gap.variables].any()
        ]:
            shortest, longest = zip(*(gap.reach for gap in gaps), strict=True)
            seen = f"it is known from {max(shortest):.3g} to {schema.written_span(min(longest), 4)}"
            reasons[f"{Obstacle.UNSEEN_LAG} ({seen} after a dose)"] = [
                v for gap in gaps for v in gap.variables
            ]
        for reason, variables in reasons.items():
            if named := [schema.variables[v] for v in variables if editable[v]]:
                yield f"The effect of {name!r} on {_listed(named)} cannot be estimated: {reason}."


def stacking_cautions(trained: Trained, schema: Schema, schedule: Schedule) -> Iterator[str]:
    """About fixed doses that come on top of more than training subjects had in such a time."""
    dosing, (doses, change, _) = trained.dosing, schedule.course
    if dosing is None or not (change == GIVEN).any():
        return
    given, count = doses.take(change == GIVEN), len(schedule.start)
    room = dosing.room(doses.take((change != WITHHELD) & np.isin(doses.code, given.code)), given)
    for code in np.unique(given.code[(room < 0).any(0)]).tolist():
        excess = -room[:, given.code == code]
        most = dosing.most_stacked[dosing.dosed_codes == code][0]
        window = (excess.max(1) / most).argmax()
        subjects = len(np.unique(given.owner[given.code == code][(excess > 0).any(0)]))
        yield (
            (f"For {subjects:,} of {count:,} subjects, doses" if count > 1 else "Doses")
            + f" of {schema.vocabulary.table['code'][code]!r} stack up to "
            f"{most[window] + excess[window].max():.2g} times the usual one within "
            f"{schema.written_span(dosing.windows[window], 3)}. Hardly any training subject had "
            f"over {most[window]:.2g}, so the effect is an extrapolation."
        )


def range_cautions(
    schema: Schema,
    variables: np.ndarray,
    factual: np.ndarray,
    edited: np.ndarray,
    schedule: Schedule,
) -> Iterator[str]:
    """About doses that move a forecast [Q, V] by a typical change, and past all training values."""
    low, high = schema.support.seen_low[variables], schema.support.seen_high[variables]
    before, after = (schema.scaling.to_levels(arm, variables) for arm in (factual, edited))
    is_past = (edited < np.minimum(low, factual)) | (edited > np.maximum(high, factual))
    is_past &= np.abs(after - before) > schema.scaling.change[variables]
    is_past[:, np.isin(variables, [each[0] for each in (*schedule.factors, *schedule.holds)])] = (
        False
    )
    if is_past.any() and not schema.representation.has_scores:
        names = [schema.variables[variable] for variable in variables[is_past.any(0)]]
        yield (
            f"At {is_past.any(1).sum():,} of {len(edited):,} queries, the edits take "
            f"{_listed(names)} past every value in training. Do not rely on those answers."
        )


def event_cautions(
    schema: Schema, event: Event, timing: Timing, chance: np.ndarray
) -> Iterator[str]:
    if unknown := int(np.isnan(chance).sum()):
        yield (
            f"{event.text!r} has no chance at {unknown:,} of {len(chance):,} queries, as there is "
            "no last value to compare with."
        )
    for column, variable in enumerate(event.variables):
        name, never = schema.variables[variable], int((timing.last[:, column] == 0).sum())
        if never > unknown:
            yield (
                f"{name} had not been measured before {never:,} of {len(chance):,} queries, so "
                "its chances there rest on the other variables."
            )
    yield from _threshold_cautions(schema, event)


def level_cautions(schema: Schema, schedule: Schedule) -> Iterator[str]:
    """About the numbers in a plan's rules and holds."""
    for rule in schedule.rules:
        yield from _threshold_cautions(schema, rule.event)
    for variable, level, _ in schedule.holds:
        yield from _far_level(schema, variable, level, f"hold {schema.variables[variable]}")


def _threshold_cautions(schema: Schema, event: Event) -> Iterator[str]:
    for each in event.comparisons:
        if not each.factor:
            yield from _far_level(schema, each.variable, each.offset, event.text)


def _far_level(schema: Schema, variable: int, level: float, place: str) -> Iterator[str]:
    name, median = schema.variables[variable], schema.scaling.median[variable]
    low, high = schema.scaling.unbend(np.array([-FAR_LEVEL, FAR_LEVEL]), np.array(variable))
    if level and not low <= level <= high:
        usual = f"{median:.4g} {schema.units.get(name, '')}".strip()
        yield f"In {place!r}, {level:g} is far from the usual {name}, {usual}. Check its unit."


def undetected_cautions(
    plan: str, interval: Interval, names: list[str], is_asked: np.ndarray
) -> Iterator[str]:
    """A chance that moves may be moved by noise alone."""
    lower, upper = interval
    is_noise = ((lower <= 0) & (upper >= 0)).all(0) & (lower != upper).any(0)
    for column in np.flatnonzero(is_noise & is_asked):
        yield (
            f"No effect of {plan!r} on {names[column]} is detected, so a change in its chances may "
            "be noise. `edit` gives the effect's interval."
        )


def _listed(names: list[str]) -> str:
    rest = len(names) - MOST_VARIABLES_NAMED
    return ", ".join(names[:MOST_VARIABLES_NAMED]) + f" and {rest:,} more" * (rest > 0)


def log_cautions(cautions: Iterable[str]) -> None:
    for caution in cautions:
        log.warning("%s", caution)
