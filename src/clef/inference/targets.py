"""Target ranges, such as `potassium=4..5`, and the time spent in them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf, isfinite
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr

from clef.errors import ClefError
from clef.inference.chances import Chances
from clef.inference.events import Comparison, Event
from clef.inference.inputs import variable_index
from clef.inference.request import Request
from clef.model.distribution import Distribution

_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[+-]?\d+)?"
_RANGE = re.compile(rf"\s*({_NUMBER})?\s*\.\.\s*({_NUMBER})?\s*", re.IGNORECASE)


class Target(NamedTuple):
    """Both ends belong to it. An open one is infinite."""

    text: str
    variable: int
    low: float
    high: float

    @classmethod
    def parse(cls, text: str, variables: tuple[str, ...]) -> "Target":
        name, _, written = str(text).rpartition("=")
        ends = _RANGE.fullmatch(written)
        if not (name.strip() and ends and any(ends.groups())):
            raise ClefError(
                f"Can't read the target {text!r} as VARIABLE=LOW..HIGH. Write, for example, "
                "'potassium=4..5', or 'lactate=..2' for no lower end."
            )
        low, high = float(ends[1] or -inf), float(ends[2] or inf)
        if low > high or not (isfinite(low) or isfinite(high)):
            raise ClefError(f"The target {text!r} is no range. Write two numbers, the lower first.")
        variable = variable_index(name.strip(), variables, f"The target {text!r}")
        return cls(text.strip(), variable, low, high)

    @property
    def event(self) -> Event:
        ends = [(">=", self.low), ("<=", self.high)]
        together = [Comparison(self.variable, sign, 0, end) for sign, end in ends if isfinite(end)]
        return Event(self.text, (tuple(together),))

    def chance(self, distribution: Distribution) -> np.ndarray:
        """[Q] exactly, from the distribution of its variable alone."""
        shape = distribution.last.shape
        below, through = (
            ndtr(distribution.scores_around(np.full(shape, end))[side]) if isfinite(end) else side
            for side, end in enumerate([self.low, self.high])
        )
        return np.where(np.isnan(distribution.quantiles[0]), np.nan, through - below)[:, 0]


def read_targets(texts: str | Iterable[str], variables: tuple[str, ...]) -> list[Target]:
    listed = [texts] if isinstance(texts, str) else dict.fromkeys(texts)
    return [Target.parse(text, variables) for text in listed]


def time_in_range(
    request: Request,
    is_later: np.ndarray,
    events: Sequence[Event],
    are_triggers: bool,
    factual: Sequence[Chances],
    arms: Mapping[str, Sequence[Chances]],
) -> pl.DataFrame:
    """`plan, range, factual, edited`: the expected share of the queries [Q] after the first edit.

    Each subject counts alike. A rule's trigger bounds the range in which it does not fire.
    """
    rows = []
    for number, event in enumerate(events):
        counted = is_later & ~np.isnan(factual[number].chance)
        subject = request.subject[counted]
        weights = 1 / np.bincount(subject)[subject]
        name = f"not ({event.text})" if are_triggers else event.text
        for plan, arm in arms.items():
            both = np.array([factual[number].chance, arm[number].chance])[:, counted]
            shares = both @ weights / weights.sum() if counted.any() else np.full(2, np.nan)
            rows.append((plan, name, *(1 - shares if are_triggers else shares)))
    columns = {"plan": pl.String, "range": pl.String, "factual": pl.Float64, "edited": pl.Float64}
    return pl.DataFrame(rows, columns, orient="row").fill_nan(None)
