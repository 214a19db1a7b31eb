"""The trial that is emulated, in words."""

import polars as pl

from clef.seqcf.cohort.study import Codes, Study
from clef.seqcf.cohort.table import MEASURED, Cohort
from clef.seqcf.trials.result import SCHEMAS, days, start_words
from clef.tables.columns import shown


def describe_protocol(
    baseline: Cohort, treatment: str, grace: float, horizon: float, criteria: list[str]
) -> pl.DataFrame:
    study = baseline.study
    eligible = [f"Has {codes_in_words(study.index)}", f"no earlier {treatment}", *criteria]
    if not study.keep_prior_outcome:
        eligible.append("no earlier outcome")
    strategies = f"{start_words(treatment, grace)}, or don't. After that, care is as usual."
    if grace:
        strategies += " Starts are spread over the grace period as they are in the records."
    concepts = list(dict.fromkeys(f.concept.removesuffix(MEASURED) for f in baseline.features))
    adjusted = [shown(baseline.covariates)] if baseline.covariates else []
    if concepts:
        adjusted.append(shown(concepts) + (", as they change in the grace period" if grace else ""))
    assignment = "Nothing is adjusted for, since the study has no covariates or other concepts."
    if adjusted:
        assignment = f"Taken as random, given {'; and '.join(adjusted)}."
    outcome = codes_in_words(study.outcome)
    if study.competing:
        outcome += f", which can't occur after {codes_in_words(study.competing)}"
    rows = {
        "Eligibility": f"{'; '.join(eligible)}.",
        "Strategies": strategies,
        "Assignment": assignment,
        "Outcome": f"{outcome}.",
        "Follow-up": f"From the first index event, for {days(horizon)}, or until {_end(study)}.",
        "Contrast": "The difference in cumulative risk, had everyone followed each strategy.",
        "Analysis": "Cloning, censoring and weighting, augmented by an outcome model.",
    }
    return pl.DataFrame(list(rows.items()), SCHEMAS["protocol"], orient="row")


def _end(study: Study) -> str:
    if not study.end:
        return "the records stop, since the study has no `end`"
    if study.observed_days_after_end is None:
        return codes_in_words(study.end)
    return f"{days(study.observed_days_after_end)} after the last {codes_in_words(study.end)}"


def codes_in_words(codes: Codes | None) -> str:
    if not codes:
        return ""
    bounds = [f" {side} {x:g}" for side in ("above", "below") if (x := getattr(codes, side))]
    return " or ".join(codes.terms[:4]) + ", ..." * (len(codes.terms) > 4) + " or".join(bounds)
