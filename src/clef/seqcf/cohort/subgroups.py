"""Choosing the patients who meet some criteria, as `--where` does."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from clef.errors import ClefError, nearest
from clef.seqcf.cohort.table import BINARY_WORDS, Cohort
from clef.tables.columns import find_column

Where = str | Iterable[str] | Mapping[str, object]
_COMPARISONS = {">=": "ge", "<=": "le", "!=": "ne", "==": "eq", "=": "eq", ">": "gt", "<": "lt"}


class Criterion:
    """One `COLUMN=VALUE`, or a comparison such as `age>=65`."""

    def __init__(self, cohort: Cohort, text: str) -> None:
        self.text = text
        found = [(text.index(sign), -len(sign), sign) for sign in _COMPARISONS if sign in text]
        if not found:
            raise ClefError(f"--where {text} has no '='. Write it as N18_history=1 or age>=65.")
        name, self._sign, value = text.partition(min(found)[2])
        name, self._value = name.strip(), value.strip()
        self.column = find_column(cohort.frame, name) or ""
        if not self.column:
            close = nearest(name, cohort.frame.columns)
            raise ClefError(
                f"--where names {name!r}, which {cohort.label} lacks. Nearest: {close}."
            )

    def holds(self, cohort: Cohort) -> np.ndarray:
        cells = cohort.frame[self.column]
        value: float | str = self._value.casefold()
        if not cells.dtype.is_numeric():
            cells = cells.str.to_lowercase()
        else:
            try:
                value = float(BINARY_WORDS.get(self._value.casefold(), self._value))
            except ValueError:
                raise ClefError(
                    f"--where {self.text}: {self.column} holds numbers. Compare it with a number."
                ) from None
        chosen: pl.Series = getattr(cells, _COMPARISONS[self._sign])(value)
        return chosen.fill_null(False).to_numpy()


def parse_criteria(cohort: Cohort, where: Where) -> list[Criterion]:
    if isinstance(where, Mapping):
        where = [f"{column}={value}" for column, value in where.items()]
    return [Criterion(cohort, text) for text in ([where] if isinstance(where, str) else where)]


def selected(cohort: Cohort, criteria: Iterable[Criterion]) -> np.ndarray:
    chosen = np.ones(len(cohort), bool)
    for criterion in criteria:
        chosen &= criterion.holds(cohort)
    return chosen
