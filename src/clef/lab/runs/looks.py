"""The name, colour and dashes of each curve, on the page and in its picture alike."""

from typing import Any

from clef.lab.runs.questions import Moment
from clef.lab.runs.served import ServedRun
from clef.plots.style import BLUE, GREEN, GREY, ORANGE, PURPLE, VERMILION

FACTUAL, USUAL_CARE = "factual", "usual"
# Dashes are lengths on and off, in points, so that curves differ in more than colour.
LOOKS: dict[str, dict[str, Any]] = {
    FACTUAL: {"name": "Forecast", "colour": BLUE, "dashes": []},
    USUAL_CARE: {"name": "Usual care", "colour": GREY, "dashes": [1.5, 2.5]},
    "A": {"name": "Plan A", "colour": VERMILION, "dashes": []},
    "B": {"name": "Plan B", "colour": GREEN, "dashes": [6, 3]},
    "C": {"name": "Plan C", "colour": PURPLE, "dashes": [3, 3]},
    "D": {"name": "Plan D", "colour": ORANGE, "dashes": [8, 2, 2, 2]},
}


def looks_of(served: ServedRun, asked: Moment) -> dict[str, dict[str, Any]]:
    """With the factual curve named for the treatment that it assumes."""
    if not served.labels:
        return LOOKS
    name = "Treated as recorded" if asked.later_conditions else "No further treatment"
    return LOOKS | {FACTUAL: LOOKS[FACTUAL] | {"name": name}}
