"""Events, such as `potassium<3.5 or creatinine>=last+0.3`. They are parsed, never evaluated."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from math import isfinite
from typing import NamedTuple

import numpy as np

from clef.errors import ClefError
from clef.inference.inputs import variable_index
from clef.model.distribution import tie

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_SIGNS = {"<=": "<=", "≤": "<=", ">=": ">=", "≥": ">=", "==": "=", "=": "=", "<": "<", ">": ">"}
_NAME = re.compile(r"[^<>=≤≥!]+")
_SIGN = re.compile(rf"\s*({'|'.join(_SIGNS)})\s*")
_THRESHOLD = re.compile(
    rf"last\b(?:\s*\*\s*(?P<factor>{_NUMBER}))?(?:\s*(?P<sign>[+-])\s*(?P<step>{_NUMBER}))?"
    rf"|(?P<value>[+-]?{_NUMBER})",
    re.IGNORECASE,
)
_JOIN = re.compile(r"\s+(and|or)(?:\s+|$)", re.IGNORECASE)


class Comparison(NamedTuple):
    """`variable sign factor * last + offset`"""

    variable: int
    sign: str
    factor: float
    offset: float

    def threshold(self, last: np.ndarray) -> np.ndarray:
        """NaN where it depends on a last value that is NaN."""
        return self.offset + (self.factor * last if self.factor else np.zeros(last.shape))

    def holds(self, values: np.ndarray, below: np.ndarray, through: np.ndarray) -> np.ndarray:
        """Values from `below` to `through` count as equal to the threshold."""
        is_less, is_more = values < below, values > through
        if self.sign in "<>":
            return is_less if self.sign == "<" else is_more
        return {"<=": ~is_more, ">=": ~is_less}.get(self.sign, ~is_less & ~is_more)


@dataclass(frozen=True)
class Event:
    text: str
    alternatives: tuple[tuple[Comparison, ...], ...]  # it happens if all of any one hold

    @classmethod
    def parse(cls, text: str, variables: tuple[str, ...]) -> "Event":
        text, place = text.strip(), 0
        alternatives: list[tuple[Comparison, ...]] = [()]
        while True:
            comparison, place = _comparison(text, place, variables)
            alternatives[-1] += (comparison,)
            if place == len(text):
                return cls(text, tuple(alternatives))
            if not (join := _JOIN.match(text, place)):
                hint = "Write numbers with a point, in the data's own unit, and with no brackets."
                raise _fault(text, place, f"'and', 'or' or the end. {hint}")
            alternatives += [()] * (join[1].lower() == "or")
            place = join.end()

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for together in self.alternatives for comparison in together]

    @property
    def variables(self) -> np.ndarray:
        return np.unique([comparison.variable for comparison in self.comparisons])

    def combine(self, holds: Callable[[Comparison], np.ndarray]) -> np.ndarray:
        together = (reduce(np.logical_and, map(holds, each)) for each in self.alternatives)
        return reduce(np.logical_or, together)

    def happens(self, values: np.ndarray, last: np.ndarray) -> np.ndarray:
        """[...] for recorded values and the last ones, each [..., the event's variables]."""

        def holds(comparison: Comparison) -> np.ndarray:
            column = np.searchsorted(self.variables, comparison.variable)
            threshold = comparison.threshold(last[..., column])
            margin, own = tie(threshold), values[..., column]
            is_known = ~np.isnan(own) & ~np.isnan(threshold)
            return comparison.holds(own, threshold - margin, threshold + margin) & is_known

        return self.combine(holds)


def read_events(texts: str | Iterable[str], variables: tuple[str, ...]) -> list[Event]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not all(isinstance(text, str) for text in listed):
        raise ClefError("Write each event as text, such as 'potassium<3.5'.")
    return [Event.parse(text, variables) for text in dict.fromkeys(map(str.strip, listed))]


def _comparison(text: str, place: int, variables: tuple[str, ...]) -> tuple[Comparison, int]:
    """The comparison that starts here, and where it ends."""
    # A variable's own name may hold a sign, as `platelets (x10=9/L)` does.
    names = [
        n for n in variables if text.startswith(n, place) and _SIGN.match(text, place + len(n))
    ]
    written = _NAME.match(text, place)
    if not (name := max(names, key=len, default=written and written[0].rstrip())):
        raise _fault(text, place, "a variable.")
    if not (sign := _SIGN.match(text, place + len(name))):
        raise _fault(text, place + len(name), "one of < <= > >= = and a value.")
    if name.startswith("(") and name not in variables:
        raise _fault(text, place, "a variable. There are no brackets: 'and' binds before 'or'.")
    variable = variable_index(name, variables, f"The event {text!r}")
    found = _THRESHOLD.match(text, sign.end())
    if not found or not all(isfinite(float(found[n] or 0)) for n in ("value", "step", "factor")):
        raise _fault(text, sign.end(), "a number, or last, last+0.3 or last*1.5.")
    factor = 0.0 if found["value"] else float(found["factor"] or 1)
    offset = float(found["value"] or (found["sign"] or "") + (found["step"] or "0"))
    return Comparison(variable, _SIGNS[sign[1]], factor, offset), found.end()


def _fault(text: str, place: int, expected: str) -> ClefError:
    return ClefError(f"Can't read this event.\n  {text}\n  {' ' * place}^ Expected {expected}")
