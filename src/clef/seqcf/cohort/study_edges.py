"""The pairs of a cohort's columns that the study's pathways and edges stand for."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from clef.errors import ClefError, nearest
from clef.seqcf.cohort.study import split_feature
from clef.seqcf.cohort.table import OUTCOME, OUTCOME_NODE, Cohort, Feature

if TYPE_CHECKING:
    pass

Pair = tuple[Feature, Feature]


def declared_pairs(
    cohort: Cohort, edges: Iterable[tuple[str, str]], place: str | None = None
) -> list[Pair]:
    """The pairs of columns that edges stand for. A concept stands for each of its periods.

    With a `place`, a name that neither the cohort nor the study knows is refused as a typo.
    """
    known = {name.casefold() for name in (*cohort.study.roles, *cohort.study.concepts)}

    def columns(name: str) -> list[Feature]:
        key = split_feature(name)
        concept = key[0] if key else name
        periods = [OUTCOME_NODE] if name == OUTCOME else cohort.periods_of(concept)
        if place and not periods and concept.casefold() not in known:
            close = nearest(name, [feature.name for feature in cohort.features])
            raise ClefError(
                f"The study's {place} names {name!r}, which {cohort.label} lacks. Nearest: {close}."
            )
        return [feature for feature in periods if not key or feature.period == key[1]]

    return [
        (start, end)
        for source, target in edges
        for start in columns(source)
        for end in columns(target)
        if start.period < end.period or (split_feature(source) and split_feature(target))
    ]
