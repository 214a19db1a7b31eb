"""Which columns `--give` and `--withhold` set, and to what."""

from collections.abc import Iterable

from clef.errors import ClefError
from clef.seqcf.cohort.study import PERIODS, split_feature
from clef.seqcf.cohort.table import HISTORY, OUTCOME, PAST, Cohort, Feature

Names = str | Iterable[str]

_REFUSALS = {
    "immutable": "is a chronic diagnosis, which can be neither given nor removed (P1)",
    "controllable": "changes only through an intervention (P2)",
    "unclassified": "is not in the study's taxonomy",
}


def parse_interventions(cohort: Cohort, give: Names, withhold: Names) -> dict[Feature, int]:
    """With no period, giving means in History and withholding means in every period."""
    settings: dict[Feature, int] = {}
    for option, names, value in (("--give", give, 1), ("--withhold", withhold, 0)):
        for name in [names] if isinstance(names, str) else names:
            for feature in _interventions(cohort, name, option):
                if settings.setdefault(feature, value) != value:
                    raise ClefError(
                        f"{feature.name} is both given and withheld. Drop one, or name each "
                        f"one's period, as in {feature.concept}@past."
                    )
    return settings


def first_given(cohort: Cohort, concept: str) -> Feature | None:
    """The column to ask about by default: the earliest in which anyone had the intervention.

    After a baseline window, Past holds the treatments that were given on arrival.
    """
    periods, first = cohort.periods_of(concept), PAST if cohort.study.baseline_days else HISTORY
    given = (f for f in periods if f.period >= first and cohort.frame[f.name].sum())
    return next(given, periods[0] if periods else None)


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
