"""Doses, recorded or planned."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from clef.datasets.trajectories import Timeline, offsets_of
from clef.features.histories import Histories
from clef.features.intervals import in_parts
from clef.features.schema import Schema


class Doses(NamedTuple):
    owner: np.ndarray
    time: np.ndarray
    code: np.ndarray  # rows of the vocabulary
    amount: np.ndarray  # 1 is the code's usual dose

    @classmethod
    def recorded(cls, histories: Histories) -> "Doses":
        conditions = histories.conditions
        return cls(conditions.owners, conditions.times, histories.codes, histories.amounts)

    @classmethod
    def joined(cls, parts: Iterable["Doses"]) -> "Doses":
        """All of them, by owner and time."""
        nothing = [np.empty(0, dtype) for dtype in (int, float, int, float)]
        doses = cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))
        return doses.take(np.lexsort((doses.time, doses.owner)))

    @classmethod
    def usual(cls, code: int, schema: Schema) -> "Doses":
        """One usual dose from time 0. Before its first part, a lasting one's effect is unknown."""
        return cls(*map(np.array, ([0], [0.0], [code], [1.0]))).as_usually_given(schema)

    def as_usually_given(self, schema: Schema) -> "Doses":
        """Planned doses, with those of a treatment that usually lasts spread over its duration."""
        vocabulary = schema.vocabulary
        lengths = np.where(vocabulary.usually_lasts, vocabulary.durations, 0)[self.code]
        source, time, share = in_parts(self.time, self.time + lengths, self.code, schema)
        parts = Doses(self.owner[source], time, self.code[source], self.amount[source] * share)
        return Doses.joined([parts])

    def take(self, rows: np.ndarray | slice) -> "Doses":
        return Doses(*(column[rows] for column in self))

    def timeline(self, owner_count: int) -> Timeline:
        return Timeline(offsets_of(self.owner, owner_count), self.time)
