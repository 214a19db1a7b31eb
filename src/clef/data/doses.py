"""Doses, recorded or planned, and the pairs whose gap they lie in.

C doses are joined to pairs by L links, and to each other by J encounters.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from clef.data.batches import floats, integers
from clef.data.exposure import interpolate
from clef.data.histories import Histories
from clef.data.population import variables_named
from clef.data.schema import Schema
from clef.data.trajectories import Timeline, offsets_of, ranges

# An effect is piecewise linear between these lags, in ticks, and level past the last.
EFFECT_LAGS = np.array([0, 0.5, 1, 2, 3, 4.5, 7, 10, 15, 22, 32])
COMPANY_TICKS = 3.25  # how far back another dose can alter this one's effect


class Doses(NamedTuple):
    owner: np.ndarray
    time: np.ndarray
    code: np.ndarray  # rows of the vocabulary
    amount: np.ndarray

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

    def take(self, rows: np.ndarray) -> "Doses":
        return Doses(*(column[rows] for column in self))

    def timeline(self, owner_count: int) -> Timeline:
        return Timeline(offsets_of(self.owner, owner_count), self.time)


class Given(NamedTuple):
    code: Tensor  # [C]
    amount: Tensor  # [C]
    variable: Tensor  # [C] with programmes, the gene that the code names; else -1
    host: Tensor  # [J] a dose
    guest: Tensor  # [J] the common code of another, given with it or shortly before
    closeness: Tensor  # [J]

    @classmethod
    def of(cls, doses: Doses, timeline: Timeline, rows: np.ndarray, schema: Schema) -> "Given":
        owner, time, code, amount = doses.take(rows)
        earliest = timeline.search(owner, time - COMPANY_TICKS * schema.tick)
        host, other = ranges(earliest, timeline.search(owner, np.nextafter(time, np.inf)))
        met = (other != rows[host]) & (doses.code[other] < schema.vocabulary.slot_count)
        host, other = host[met], other[met]
        near = closeness(doses.amount[other], (time[host] - doses.time[other]) / schema.tick)
        named = variables_named(schema)[code] if schema.programmes else np.full(len(code), -1)
        encounters = integers(host), integers(doses.code[other]), floats(near)
        return cls(integers(code), floats(amount), integers(named), *encounters)


def closeness(amounts: np.ndarray, ticks_ago: np.ndarray) -> np.ndarray:
    """How much earlier doses count as another's company: half as much with every tick."""
    return amounts * 0.5**ticks_ago


class Links(NamedTuple):
    """Sorted by pair. Each adds a dose's curve, read between two knots, to its pair."""

    offsets: Tensor  # [P + 1]
    pair: Tensor  # [L]
    dose: Tensor  # [L]
    knot: Tensor  # [L]
    share: Tensor  # [L] of the next knot

    @classmethod
    def of(cls, pair: np.ndarray, dose: np.ndarray, lags: np.ndarray, pair_count: int) -> "Links":
        knot, share = interpolate(lags, EFFECT_LAGS)
        bounds = offsets_of(pair, pair_count)
        return cls(integers(bounds), integers(pair), integers(dose), integers(knot), floats(share))
