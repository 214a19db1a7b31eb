"""Concepts in words, for readers who do not know their codes."""

import re
from collections.abc import Iterable

from clef.seqcf.cohort.study import PERIODS, split_feature
from clef.seqcf.cohort.table import MEASURED, OBSERVED, Feature

# The ICD-10 categories that the default study names its concepts after.
_DIAGNOSES = {
    "E11": "Type 2 diabetes",
    "E66": "Obesity",
    "I10": "Hypertension",
    "I50": "Heart failure",
    "N17": "Acute kidney injury",
    "N18": "Chronic kidney disease",
}
_WORD_INSIDE = re.compile(r"(?<=[a-z]{3})[A-Z](?=[a-z]{3})")
_FLAGS = {"H": "high", "L": "low", "A": "abnormal"}


def concept_title(concept: str) -> str:
    """Such as `Obesity (E66)`, `Glucose high` or, for `LoopDiuretic`, `Loop diuretic`."""
    if concept in _DIAGNOSES:
        return f"{_DIAGNOSES[concept]} ({concept})"
    if concept == OBSERVED:
        return "under observation"
    lab, _, flag = concept.removesuffix(MEASURED).rpartition("_")
    if not lab or flag not in _FLAGS:
        return _WORD_INSIDE.sub(lambda capital: f" {capital[0].lower()}", concept)
    return f"{lab} {'measured' if concept.endswith(MEASURED) else _FLAGS[flag]}"


def feature_title(name: str, joint: str = " in ") -> str:
    """Such as `Obesity (E66) in History`, for the column `E66_history`."""
    key = split_feature(name)
    return f"{concept_title(key[0])}{joint}{PERIODS[key[1]].title()}" if key else name


class Titles:
    """Rewrites text that names a cohort's concepts and columns."""

    def __init__(self, features: Iterable[Feature]) -> None:
        self._titles: dict[str, str] = {}
        for feature in features:
            concept, period = concept_title(feature.concept), PERIODS[feature.period]
            title = f"{concept} in {period.title()}"
            self._titles[feature.concept] = concept
            for name in (feature.name, f"{feature.concept}@{period}"):
                self._titles |= {name: title, f"{name}=1": title, f"{name}=0": f"no {title}"}
        names = "|".join(map(re.escape, sorted(self._titles, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<!\w)(?:{names or '(?!)'})(?!\w)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._titles[found[0]], text)
