"""What a simulation is asked: which interventions are set, and for which patients."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from clef.errors import ClefError, nearest
from clef.seqcf.cohort.study import PERIODS, split_feature
from clef.seqcf.cohort.table import BINARY_WORDS, HISTORY, OUTCOME, Cohort, Feature
from clef.tables.columns import find_column

Names = str | Iterable[str]
Where = Names | Mapping[str, object]

_COMPARISONS = {">=": "ge", "<=": "le", "!=": "ne", "==": "eq", "=": "eq", ">": "gt", "<": "lt"}
_REFUSALS = {
    "immutable": "is a chronic diagnosis, which can be neither given nor removed (P1)",
    "controllable": "changes only through an intervention (P2)",
    "unclassified": "is not in the study's taxonomy",
}


def settings_of(cohort: Cohort, give: Names, withhold: Names) -> dict[Feature, int]:
    """With no period, giving means in History and withholding means in every period."""
    settings: dict[Feature, int] = {}
    for option, names, value in (("--give", give, 1), ("--withhold", withhold, 0)):
        for name in _each(names):
            for feature in _interventions(cohort, name, option):
                if settings.setdefault(feature, value) != value:
                    raise ClefError(
                        f"{feature.name} is both given and withheld. Drop one, or name each "
                        f"one's period, as in {feature.concept}@past."
                    )
    return settings


class Condition:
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
                    f"--where {self.text}: {self.column} holds numbers. Give one."
                ) from None
        chosen: pl.Series = getattr(cells, _COMPARISONS[self._sign])(value)
        return chosen.fill_null(False).to_numpy()


def conditions_of(cohort: Cohort, where: Where) -> list[Condition]:
    texts = [f"{k}={v}" for k, v in where.items()] if isinstance(where, Mapping) else _each(where)
    return [Condition(cohort, text) for text in texts]


def selected(cohort: Cohort, conditions: Iterable[Condition]) -> np.ndarray:
    chosen = np.ones(len(cohort), bool)
    for condition in conditions:
        chosen &= condition.holds(cohort)
    return chosen


def _each(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _interventions(cohort: Cohort, typed: str, option: str) -> list[Feature]:
    concept, at, when = typed.partition("@")
    period = HISTORY if option == "--give" else None
    if at:
        if when.strip().casefold() not in PERIODS:
            raise ClefError(f"{option} {typed}: the period must be one of {', '.join(PERIODS)}.")
        period = PERIODS.index(when.strip().casefold())
    elif key := split_feature(typed):
        concept, period = key
    columns = cohort.periods_of(concept)
    drugs = [f.concept for f in cohort.features if f.role == "intervention"]
    choices = ", ".join(dict.fromkeys(drugs)) or "none; list them in the study's taxonomy"
    if not columns or concept == OUTCOME:
        raise ClefError(
            f"{option} {typed}: {cohort.label} has no such concept. Interventions: {choices}."
        )
    if columns[0].role != "intervention":
        choices = ", ".join(cohort.study.treatments_for(columns[0].concept)) or choices
        raise ClefError(
            f"{option} {typed}: {columns[0].concept} {_REFUSALS[columns[0].role]}. "
            f"Choose an intervention: {choices}."
        )
    wanted = [feature for feature in columns if period in (None, feature.period)]
    if not wanted:
        raise ClefError(
            f"{option} {typed}: {cohort.label} has no column {concept}_{PERIODS[period or 0]}. "
            f"Name a period that it has, as in {concept}@{PERIODS[columns[0].period]}."
        )
    return wanted
