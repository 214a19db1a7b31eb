"""Saying when a question lies outside the training data."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from operator import add

import numpy as np

from clef.effects.arms import Course
from clef.effects.differences import Differences
from clef.effects.format1 import CONVERTED
from clef.effects.responses import Obstacle
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.options import Mode
from clef.training.trained import Trained

log = logging.getLogger(__name__)
MOST_VARIABLES_NAMED = 5


@dataclass(frozen=True)
class Doubts:
    """Counts, which add up over shards."""

    queries: int
    too_far: int
    codes_left_out: int
    disbelieved: np.ndarray  # [V]

    @classmethod
    def of(cls, histories: Histories, pairs: Pairs, mode: Mode) -> "Doubts":
        last, reach = histories.rows.times[pairs.origins], histories.schema.reach(mode)
        too_far = np.isfinite(last) & (pairs.times - last > reach * (1 + 1e-9))
        return cls(len(last), int(too_far.sum()), histories.codes_left_out, histories.disbelieved)

    def __add__(self, other: "Doubts") -> "Doubts":
        return Doubts(*map(add, astuple(self), astuple(other)))

    def cautions(self, schema: Schema, mode: Mode) -> Iterator[str]:
        if self.too_far:
            yield (
                f"{self.too_far:,} of {self.queries:,} queries lie further ahead than any gap "
                f"seen in training, {schema.reach(mode):g}{schema.clock.unit}."
                + " A run with --mode delayed reaches further."
                * (mode is Mode.IMMEDIATE)
            )
        if self.codes_left_out:
            yield f"Left out {self.codes_left_out:,} conditions whose codes have no embedding."
        for column in np.argsort(-self.disbelieved)[:MOST_VARIABLES_NAMED]:
            if count := self.disbelieved[column]:
                yield (
                    f"{count:,} values of {schema.variables[column]} lie far outside its training "
                    f"range (median {schema.scaling.median[column]:.4g}). Have its units changed? "
                    "Such a value is ignored unless the one before it agrees."
                )


def about_effects(
    trained: Trained,
    histories: Histories,
    origins: np.ndarray,
    course: Course,
    found: Differences,
    free: np.ndarray,
) -> Iterator[str]:
    """On the codes that a plan gives or withholds, as far as they bear on the `free` variables."""
    schema, changed = histories.schema, course.changed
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
            yield from trained.recipients.cautions(histories, origins[owners], known.code)
        reasons: dict[str, list[int]] = defaultdict(list)
        for variable, obstacle in known.obstacles.items():
            reasons[obstacle].append(variable)
        if gaps := [
            gap for gap in found.gaps if gap.code == known.code and free[gap.variables].any()
        ]:
            shortest, longest = zip(*(gap.reach for gap in gaps), strict=True)
            seen = f"it is known from {max(shortest):.3g} to {min(longest):.4g}{schema.clock.unit}"
            reasons[f"{Obstacle.UNSEEN_LAG} ({seen} after a dose)"] = [
                v for gap in gaps for v in gap.variables
            ]
        for reason, variables in reasons.items():
            if named := [schema.variables[v] for v in variables if free[v]]:
                yield f"The effect of {name!r} on {_listed(named)} cannot be estimated: {reason}."


def _listed(names: list[str]) -> str:
    rest = len(names) - MOST_VARIABLES_NAMED
    return ", ".join(names[:MOST_VARIABLES_NAMED]) + f" and {rest:,} more" * (rest > 0)


def said(cautions: Iterable[str]) -> list[str]:
    """Each once, and logged."""
    distinct = list(dict.fromkeys(cautions))
    for caution in distinct:
        log.warning("%s", caution)
    return distinct
