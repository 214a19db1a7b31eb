"""Saying when a question lies outside the training data."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from operator import add

import numpy as np

from clef.effects.differences import Differences
from clef.effects.format1 import CONVERTED
from clef.effects.responses import Obstacle
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.inference.intervene import Intervention
from clef.options import Mode
from clef.training.trained import Trained

log = logging.getLogger(__name__)
MOST_VARIABLES_NAMED = 5


@dataclass(frozen=True)
class OutOfRange:
    """How much of a question lies outside the training data. The counts add up over shards."""

    mode: Mode
    queries: int
    too_far: int
    no_history: int
    codes_left_out: int
    outliers: np.ndarray  # [V] measurements that were ignored

    @classmethod
    def of(cls, histories: Histories, pairs: Pairs, mode: Mode) -> "OutOfRange":
        last, reach = histories.rows.times[pairs.origins], histories.schema.reach(mode)
        too_far = np.isfinite(last) & (pairs.times - last > reach * (1 + 1e-9))
        counts = len(last), int(too_far.sum()), int(np.isinf(last).sum())
        return cls(mode, *counts, histories.codes_left_out, histories.implausible)

    def __add__(self, other: "OutOfRange") -> "OutOfRange":
        return OutOfRange(self.mode, *map(add, astuple(self)[1:], astuple(other)[1:]))

    def cautions(self, schema: Schema) -> Iterator[str]:
        if self.too_far:
            yield (
                f"{self.too_far:,} of {self.queries:,} queries lie further ahead than any gap "
                f"seen in training, {schema.reach(self.mode):g}{schema.clock.unit}."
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
        for column in np.argsort(-self.outliers)[:MOST_VARIABLES_NAMED]:
            if count := self.outliers[column]:
                yield (
                    f"{count:,} values of {schema.variables[column]} lie far outside its training "
                    f"range (median {schema.scaling.median[column]:.4g}). Have its units changed? "
                    "Such a value is ignored unless the previous one is close to it."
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
        reasons: dict[str, list[int]] = defaultdict(list)
        for variable, obstacle in known.obstacles.items():
            reasons[obstacle].append(variable)
        if gaps := [
            gap for gap in found.gaps if gap.code == known.code and editable[gap.variables].any()
        ]:
            shortest, longest = zip(*(gap.reach for gap in gaps), strict=True)
            seen = f"it is known from {max(shortest):.3g} to {min(longest):.4g}{schema.clock.unit}"
            reasons[f"{Obstacle.UNSEEN_LAG} ({seen} after a dose)"] = [
                v for gap in gaps for v in gap.variables
            ]
        for reason, variables in reasons.items():
            if named := [schema.variables[v] for v in variables if editable[v]]:
                yield f"The effect of {name!r} on {_listed(named)} cannot be estimated: {reason}."


def _listed(names: list[str]) -> str:
    rest = len(names) - MOST_VARIABLES_NAMED
    return ", ".join(names[:MOST_VARIABLES_NAMED]) + f" and {rest:,} more" * (rest > 0)


def log_cautions(cautions: Iterable[str]) -> None:
    for caution in cautions:
        log.warning("%s", caution)
