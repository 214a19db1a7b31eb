"""The library's messages, reworded to name the page's controls in place of options."""

import re

from pydantic import ValidationError

# By the command-line option, or the field of a question, that each control sets.
CONTROLS = {
    "at": "Time",
    "back": "Back",
    "code": "Treatment",
    "every": "Every",
    "fate": "Fates from",
    "feature": "Edges of one feature",
    "give": "Give",
    "grace": "Start within",
    "hold": "Hold",
    "horizon": "Ahead",
    "lag": "Read after",
    "path": "Your own path",
    "patient": "Patient",
    "plans": "What if",
    "rank": "Fate",
    "target": "Target",
    "treat": "Treatment",
    "variable": "Variable",
    "where": "Subgroup",
    "withhold": "Withhold",
}
# Quoted text is matched first and kept, as it is the user's own.
_OPTION = re.compile(r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|(?<!\S)--([a-z][a-z-]*)""")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_COMMAND_HINT = re.compile(r"; `clef [^`]*`[^.]*")


def on_the_page(message: str) -> str:
    """Advice about an option that the page has no control for is left out."""
    first, *rest = _SENTENCE_END.split(_COMMAND_HINT.sub("", message))
    usable = [s for s in rest if all(name in CONTROLS for name in _OPTION.findall(s) if name)]
    return _OPTION.sub(_control, " ".join([first, *usable]))


def invalid_control(error: ValidationError) -> str:
    first = error.errors()[0]
    names = [CONTROLS[part] for part in map(str, first["loc"]) if part in CONTROLS]
    return f"Check {_quoted(names[-1]) if names else 'the question'}. {first['msg']}."


def _control(option: re.Match[str]) -> str:
    return _quoted(CONTROLS[option[1]]) if option[1] in CONTROLS else option[0]


def _quoted(control: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{control}\N{RIGHT DOUBLE QUOTATION MARK}"
