"""Saying when a question lies outside the training data."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from operator import add

import numpy as np

from clef.data.batches import Pairs
from clef.data.histories import Histories
from clef.data.schema import Schema
from clef.options import Mode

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


def said(cautions: Iterable[str]) -> list[str]:
    """Each once, and logged."""
    distinct = list(dict.fromkeys(cautions))
    for caution in distinct:
        log.warning("%s", caution)
    return distinct
