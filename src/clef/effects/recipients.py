"""Who received each code, to say when an edit is asked of others."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from clef.effects.records import count_subjects
from clef.features.histories import Histories
from clef.features.schema import Schema

FEW_SUBJECTS = 30
ROUNDING = 1e-3  # of a level


@dataclass(frozen=True)
class Recipients:
    count: np.ndarray  # [codes]
    # [common codes, V + F] the range of last levels and static features when a code was given
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, parts: Iterable[Histories], schema: Schema) -> "Recipients":
        vocabulary = schema.vocabulary
        count = np.zeros(vocabulary.table.height, dtype=np.int64)
        shape = (vocabulary.common_count, len(schema.channels) + schema.statics.width)
        low, high = np.full(shape, np.inf, np.float32), np.full(shape, -np.inf, np.float32)
        for histories in parts:
            owners = histories.conditions.owners
            count += count_subjects(histories.codes, owners, count.shape)
            rows = histories.last_rows(owners, histories.conditions.times)
            for code in np.unique(histories.codes[histories.codes < shape[0]]):
                states = _states(histories, np.unique(rows[histories.codes == code]))
                low[code] = np.fmin(low[code], np.fmin.reduce(states))
                high[code] = np.fmax(high[code], np.fmax.reduce(states))
        return cls(count, low, high)

    def values_treated(
        self, code: int, variables: np.ndarray, schema: Schema
    ) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest last values [V] at a dose; infinite where that is unknown."""
        if code >= len(self.low) or schema.representation.has_scores:
            return np.full(len(variables), -np.inf), np.full(len(variables), np.inf)
        low, high = self.low[code, variables], self.high[code, variables]
        return (
            np.where(low <= high, schema.scaling.unbend(low - ROUNDING, variables), -np.inf),
            np.where(low <= high, schema.scaling.unbend(high + ROUNDING, variables), np.inf),
        )

    def cautions(self, histories: Histories, origins: np.ndarray, code: int) -> Iterator[str]:
        """About a code with effects of its own, edited after these histories: one a subject."""
        schema = histories.schema
        name, count = schema.vocabulary.table["code"][code], self.count[code]
        if count < FEW_SUBJECTS:
            yield f"Only {count} training subjects had {name!r}: its effect is poorly known."
        if code >= len(self.low):
            return
        low, high = self.low[code], self.high[code]
        # A small sample's range falls short of its population's.
        margin = np.maximum(high - low, 0) * 2 / np.sqrt(count)
        states = _states(histories, origins)
        outside = ((states < low - margin) | (states > high + margin)) & (low <= high)
        outside &= schema.representation.compared(len(schema.channels), schema.statics.names)
        if unlike := int(outside.any(axis=1).sum()):
            feature = [*schema.channels, *schema.statics.names][outside.sum(axis=0).argmax()]
            who = (
                "The subject is"
                if len(origins) == 1
                else f"{unlike:,} of {len(origins):,} subjects are"
            )
            yield f"{who} unlike all who received {name!r} in training, chiefly in {feature}."


def _states(histories: Histories, origins: np.ndarray) -> np.ndarray:
    if not histories.schema.representation.has_scores:
        levels = np.where(histories.latest[origins] > 0, histories.levels(origins), np.nan)
    else:
        levels = histories.scores[origins]
    return np.hstack([levels, histories.statics[histories.owners[origins]]])
