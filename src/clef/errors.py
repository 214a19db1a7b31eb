"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nsmallest

_MOST_COMPARED = 2_000  # difflib takes a tenth of a millisecond for each


class ClefError(ValueError):
    """A mistake in the input. The message names the place, the fault and the fix."""


def nearest(name: str, choices: Iterable[str], count: int = 3) -> str:
    """The choices most like a mistyped name, quoted for a message."""
    folded = {choice.casefold(): choice for choice in choices}
    typed = name.casefold()
    containing = sorted((choice for choice in folded if typed in choice), key=len)
    letters = set(typed)
    likely = nsmallest(_MOST_COMPARED, folded, key=lambda c: len(letters.symmetric_difference(c)))
    alike = get_close_matches(typed[:200], likely, count, cutoff=0)
    return ", ".join(repr(folded[c]) for c in list(dict.fromkeys(containing + alike))[:count])
