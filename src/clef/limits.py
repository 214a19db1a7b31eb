"""How much Clef accepts. Each limit is well above real use, and past it the answer is a refusal."""

from dataclasses import dataclass

from clef.errors import ClefError


@dataclass(frozen=True)
class Limit:
    most: int
    counted: str
    fix: str


_FEWER_VARIABLES = "Check which column names the variable, or keep fewer variables."
_FEWER_STEPS = "Check which column names the subject, round the times, or keep fewer variables."
_FEWER_QUERIES = "Ask for fewer times, or for some of the subjects at a time."
_FEWER_EFFECTS = "Name some with --code or --variable, or ask for fewer lags."
# Measured at the peak of `predict`, which has one arm, and of `edit`, which has two or more.
_BYTES_A_QUERY, _BYTES_A_ROW = 100, 70

VARIABLES = Limit(100_000, "variables", _FEWER_VARIABLES)
CODES = Limit(1_000_000, "codes", "Check which column names the code, or merge rare codes.")
STEPS = Limit(10_000_000, "steps for one subject", _FEWER_STEPS)
SUBJECT_VALUES = Limit(200_000_000, "steps times variables for one subject", _FEWER_STEPS)
VALUES = Limit(100_000_000_000, "steps times variables", _FEWER_VARIABLES)
QUERIES = Limit(20_000_000, "queries", _FEWER_QUERIES)
RESULT_ROWS = Limit(200_000_000, "result rows (queries times variables)", _FEWER_QUERIES)
CHECKS = Limit(500, "checks for one subject", "Check less often, or ask about an earlier time.")
EFFECT_ROWS = Limit(10_000_000, "effects (codes times variables times lags)", _FEWER_EFFECTS)


def require_within(limit: Limit, count: int, place: str) -> None:
    """Refuse a count past its limit. `place` names the table or option that it comes from."""
    if count > limit.most:
        raise ClefError(
            f"There are {count:,} {limit.counted} in {place}, and the limit is {limit.most:,}. "
            f"{limit.fix}"
        )


def require_memory(queries: int, variables: int, arms: int) -> None:
    """Refuse a result that this machine could not hold, before working on it."""
    import psutil

    needed = queries * (_BYTES_A_QUERY + variables * arms * _BYTES_A_ROW)
    if needed > (there := psutil.virtual_memory().total):
        raise ClefError(
            f"The {queries * variables:,} result rows would take about {needed / 2**30:,.0f} GB of "
            f"memory, and this machine has {there / 2**30:,.0f} GB. {_FEWER_QUERIES}"
        )
