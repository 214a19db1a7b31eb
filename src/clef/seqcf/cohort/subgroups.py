"""Choosing the patients who meet some criteria, as `--where` does."""

import math
import re
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from clef.errors import ClefError, nearest
from clef.seqcf.cohort.table import BINARY_WORDS, Cohort
from clef.tables.columns import find_column, shown

Where = str | Iterable[str] | Mapping[str, object]
_COMPARISONS = {">=": "ge", "<=": "le", "!=": "ne", "==": "eq", "=": "eq", ">": "gt", "<": "lt"}
_SIGN = re.compile("|".join(_COMPARISONS))
# A joining word counts only before another comparison, since a level may be `Black and Asian`.
_AND = re.compile(r"(?:\s+and\s+|\s*&&?\s*|\s*,\s*)(?=(?:(?!\sand\s)[^&,<>=!])+[<>=!])", re.I)
_OR = re.compile(r"(\sor\s|\|).*[<>=]", re.I)


class Criterion:
    """One `COLUMN=VALUE`, or a comparison such as `age>=65`."""

    def __init__(self, cohort: Cohort, text: str) -> None:
        self.text = text
        if not (sign := _SIGN.search(text)):
            raise ClefError(f"--where {text} has no '='. Write it as N18_history=1 or age>=65.")
        name, value = text[: sign.start()].strip(), text[sign.end() :].strip()
        self._comparison = _COMPARISONS[sign[0]]
        self.column = find_column(cohort.frame, name) or ""
        if not self.column:
            close = nearest(name, cohort.frame.columns)
            raise ClefError(
                f"--where names {name!r}, which {cohort.label} lacks. Nearest: {close}."
            )
        cells = cohort.frame[self.column]
        self._value = (self._number if cells.dtype.is_numeric() else self._level)(cells, value)

    def holds(self, cohort: Cohort) -> np.ndarray:
        cells = cohort.frame[self.column]
        if isinstance(self._value, str):
            cells = cells.cast(pl.String).str.to_lowercase()
        chosen: pl.Series = getattr(cells, self._comparison)(self._value)
        return chosen.fill_null(False).to_numpy()

    def _number(self, cells: pl.Series, typed: str) -> float:
        try:
            number = float(BINARY_WORDS.get(typed.casefold(), typed))
        except ValueError:
            number = math.nan
        if math.isnan(number):
            raise self._refusal(typed, "holds numbers. Compare it with a number")
        if self._comparison == "ne" and not (cells == number).any():
            raise self._refusal(typed, f"is never {typed}, so this would choose everyone")
        return number

    def _level(self, cells: pl.Series, typed: str) -> str:
        levels = cells.drop_nulls().cast(pl.String).unique().sort()
        known = levels.str.to_lowercase()
        level = next((t for t in (typed.lower(), typed.lower().strip("'\"")) if t in known), None)
        if self._comparison not in ("eq", "ne"):
            fault = "holds text, which has no order"
        elif level is None:
            fault = f"is never {typed!r}"
        else:
            return level
        raise self._refusal(typed, f"{fault}. Its levels are {shown(levels.to_list())}")

    def _refusal(self, typed: str, fault: str) -> ClefError:
        if _OR.search(typed):
            return ClefError(f"--where {self.text}: criteria can be joined by `and`, but not `or`.")
        return ClefError(f"--where {self.text}: {self.column} {fault}.")


def parse_criteria(cohort: Cohort, where: Where) -> list[Criterion]:
    if isinstance(where, Mapping):
        return [Criterion(cohort, f"{column}={value}") for column, value in where.items()]
    texts = [where] if isinstance(where, str) else where
    return [Criterion(cohort, part) for text in texts for part in _AND.split(text)]


def require_patients(cohort: Cohort, criteria: list[Criterion]) -> None:
    if not selected(cohort, criteria).any():
        asked = " and ".join(criterion.text for criterion in criteria)
        raise ClefError(f"No patient of {cohort.label} has {asked}. Change --where.")


def selected(cohort: Cohort, criteria: Iterable[Criterion]) -> np.ndarray:
    chosen = np.ones(len(cohort), bool)
    for criterion in criteria:
        chosen &= criterion.holds(cohort)
    return chosen
