"""Counts and lists as a sentence has them."""

from collections.abc import Sequence
from importlib.metadata import version

from clef.extras import DISTRIBUTION

MOST_LISTED = 12
SOFTWARE = f"The results were computed with Clef {version(DISTRIBUTION)}."


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'s' * (count != 1)}"


def in_a_list(names: Sequence[str]) -> str:
    """Such as `age, sex and weight`."""
    if len(names) > MOST_LISTED:
        names = [*names[: MOST_LISTED - 1], f"{len(names) - MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
