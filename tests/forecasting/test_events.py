import numpy as np
import pytest

import clef
from clef.inference.events import Event

VARIABLES = ("potassium", "Creatinine", "heart rate", "intake and output", "plt (x10=9/L)")


def happens(text, last=1.0, **values):
    event = Event.parse(text, VARIABLES)
    recorded = np.float32([values[VARIABLES[v][0].lower()] for v in event.variables])
    return bool(event.happens(recorded, np.full(len(recorded), float(np.float32(last)))))


@pytest.mark.parametrize(
    ("text", "values", "expected"),
    [
        ("potassium<3.5", {"p": 3.4}, True),
        ("potassium<3.3", {"p": 3.3}, False),
        (" POTASSIUM ≤ 3.3 ", {"p": 3.3}, True),
        ("potassium = 3.3", {"p": 3.3}, True),
        ("potassium>-1e1", {"p": 0}, True),
        ("creatinine>=last+0.3", {"c": 1.4, "last": 1.1}, True),
        ("creatinine>last + .3", {"c": 1.4, "last": 1.1}, False),
        ("creatinine>=last*1.5", {"c": 1.2, "last": 0.8}, True),
        ("creatinine<last-0.1", {"c": 0.95}, False),
        ("creatinine>Last", {"c": 1.1}, True),
        ("potassium<3 or potassium>5 AND heart rate>100", {"p": 2, "h": 60}, True),
        ("potassium<3 or potassium>5 and heart rate>100", {"p": 6, "h": 60}, False),
        ("intake and output<0 and heart rate>100", {"i": -5, "h": 120}, True),
        ("plt (x10=9/L)<50", {"p": 20}, True),
    ],
)
def test_an_event_happens_as_it_reads(text, values, expected):
    assert happens(text, **values) == expected


@pytest.mark.parametrize(
    ("before", "rest", "expected"),
    [
        ("", "", "a variable"),
        ("potassium", "", "one of < <="),
        ("potassium", "!=4", "one of < <="),
        ("potassium<", "low", "a number"),
        ("potassium<", "1e999", "a number"),
        ("potassium<3", ",5", "with a point"),
        ("potassium<3.5", " mmol/L", "own unit"),
        ("potassium<3.5 and ", "", "a variable"),
        ("", "(potassium<3 or potassium>5)", "no brackets"),
        ("potassium<", "__import__('os').getpid()", "a number"),
    ],
)
def test_a_malformed_event_is_refused_with_a_pointer_to_the_fault(before, rest, expected):
    with pytest.raises(clef.ClefError, match=expected) as refusal:
        Event.parse(before + rest, VARIABLES)
    assert str(refusal.value).splitlines()[2].index("^") == 2 + len(before.rstrip())


def test_a_misspelt_variable_is_refused_with_the_nearest():
    with pytest.raises(clef.ClefError, match=r"'potasium'.*nearest are.*potassium"):
        Event.parse("potasium<3.5", VARIABLES)
