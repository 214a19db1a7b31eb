"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class ClefError(ValueError):
    """A mistake in the input. The message names the place, the fault and the fix."""


def nearest(name: str, choices: Iterable[str], count: int = 3) -> str:
    """The choices most like a mistyped name, quoted for a message."""
    folded = {choice.casefold(): choice for choice in choices}
    typed = name.casefold()
    containing = sorted((choice for choice in folded if typed in choice), key=len)
    alike = get_close_matches(typed, folded, count, cutoff=0)
    return ", ".join(repr(folded[c]) for c in list(dict.fromkeys(containing + alike))[:count])
