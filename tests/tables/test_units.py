import subprocess
import sys

import polars as pl
import pytest

from clef.errors import ClefError
from clef.tables.units import conversion_between, harmonise, is_rate


def rows_of(name, *groups, by="variable"):
    """Each group is a value, its unit, and how many rows have them."""
    listed = [(name, float(value), unit) for value, unit, count in groups for _ in range(count)]
    schema = {by: pl.Categorical, "value": pl.Float64, "unit": pl.Categorical}
    return pl.LazyFrame(listed, schema, orient="row")


def values(harmonised):
    return harmonised.rows.collect()["value"].to_list()


@pytest.mark.parametrize(
    "spellings",
    [
        "mg/dL|mg/dl|MG/DL|mg%|milligram per deciliter|mg / 100 mL",
        "umol/L|\N{MICRO SIGN}mol/L|\N{GREEK SMALL LETTER MU}mol/l|uM|micromole per liter|mcmol/L",
        "K/uL|10^9/L|10*3/uL|x10E9/L|10*9/L|x10(3)/mcL|10³/µL|THOU/CUMM|G/L|/nL",
        "K/uL|x10 3/uL|109/L|10^3 cells/mm3",
        "m/uL|10*6/uL|10^12/L|T/L|million per microliter",
        "g/L|G/L|mg/mL",
        "IU/L|U/L|[IU]/L|[iU]/L|Units/L|mU/mL",
        "mIU/L|uIU/mL|m[IU]/L|MIU/L",
        "%|percent",
        "mm[Hg]|mmHg|mm Hg|MMHG|mm/Hg",
        "[lb_av]|lb|LBS|pounds|lbs.",
        "[in_i]|in|Inch|inches",
        "Cel|°C|C|degC|deg C|degree Celsius|Deg. C",
        "[degF]|°F|F|degF|degrees Fahrenheit",
        "/min|bpm|{beats}/min|beats/minute|insp/min|1/min|per minute|breaths per minute",
        "mcg/kg/min|ug/(kg.min)|ug/min/kg",
        "mL/hr|ml/h|cc/hour|mls/hr",
        "units/hour|U/hr|unit(s)/h",
        "mL/min/{1.73_m2}|mL/min/1.73m2|ml/min/1.73 m^2|mL/min/1.73m²",
        "kg/m2|kg/m^2",
        "tablet|TAB|{tbl}|Tablets",
        "sec|s|seconds",
    ],
)
def test_the_spellings_of_one_unit_need_no_conversion(spellings):
    first, *others = spellings.split("|")
    assert {o: conversion_between(o, first) for o in others} == dict.fromkeys(others, (1, 0))


@pytest.mark.parametrize(
    ("variable", "value", "unit", "expected", "wanted"),
    [
        ("weight", 220.462, "lb", 100, "kg"),
        ("height", 70, "[in_i]", 177.8, "cm"),
        ("temperature", 98.6, "°F", 37, "Cel"),
        ("temperature", 40, "C", 104, "degF"),
        ("albumin", 35, "g/L", 3.5, "g/dL"),
        ("pco2", 5.333, "kPa", 40, "mmHg"),
        ("wbc", 7500, "cells/uL", 7.5, "10^9/L"),
        ("hematocrit", 0.42, "L/L", 42, "%"),
        ("x", 100, "mcg/min", 6, "mg/h"),
        ("x", 2400, "mL/24h", 100, "mL/h"),
        ("Glucose", 5.55, "mmol/L", 100, "mg/dL"),
        ("Glucose [Mass/volume] in Blood", 5.55, "mmol/L", 100, "mg/dL"),
        ("serum_creatinine", 88.4, "umol/L", 1, "mg/dL"),
        ("Bilirubin, Total", 17.1, "umol/L", 1, "mg/dL"),
        ("BUN", 28, "mg/dL", 10, "mmol/L"),
        ("urea", 60, "mg/dL", 10, "mmol/L"),
        ("potassium", 4, "mEq/L", 4, "mmol/L"),
        ("calcium", 5, "mEq/L", 2.5, "mmol/L"),
        ("magnesium", 2, "mEq/L", 2.43, "mg/dL"),
    ],
)
def test_a_certain_conversion_is_made_with_a_caution(variable, value, unit, expected, wanted):
    found = harmonise(rows_of(variable, (value, unit, 1)), "variable", {variable: wanted})
    assert values(found) == pytest.approx([expected], rel=2e-3)
    assert found.units == {variable: wanted}
    assert len(found.cautions) == found.converted == (variable != "potassium")


@pytest.mark.parametrize(
    ("variable", "unit", "other"),
    [
        ("x", "tablet", "mg"),
        ("x", "mg/h", "mg/kg/h"),
        ("x", "mU", "MU"),
        ("x", "MIU", "IU"),
        ("x", "mu", "units"),
        ("x", "mg/kg", "%"),
        ("x", "mM", "mm"),
        ("x", "mEq/L", "mmol/L"),
        ("x", "k°C/(", "°C"),
        ("x", "degC/h", "degC"),
        ("x", "millicelsius", "kg"),
        ("hba1c", "mmol/mol", "%"),
        ("neutrophils", "%", "K/uL"),
        ("d-dimer", "ng/mL FEU", "ng/mL DDU"),
        ("creatinine kinase", "umol/L", "mg/dL"),
        ("phosphate", "mEq/L", "mmol/L"),
    ],
)
def test_an_uncertain_conversion_is_refused_with_both_units(variable, unit, other):
    with pytest.raises(ClefError, match="can't be certain") as refusal:
        harmonise(rows_of(variable, (1, unit, 2), (1, other, 3)), "variable")
    assert f"convert {unit} to {other}" in str(refusal.value)


def test_the_commonest_unit_is_counted_over_its_spellings():
    found = harmonise(rows_of("w", (100, "lb", 4), (50, "kg", 3), (50, "KG", 2)), "variable")
    assert found.units == {"w": "kg"}
    assert found.cautions == ["Converted 'w' to kg (4 rows in lb)."]


def test_a_few_unconvertible_measurements_are_dropped_and_doses_are_emptied():
    groups = (400, "mg", 40), (1, "tablet", 1)
    measured = harmonise(rows_of("x", *groups), "variable")
    given = harmonise(rows_of("x", *groups, by="code"), "code")
    assert (values(measured), measured.unconvertible) == ([400] * 40, 1)
    assert (values(given), given.unconvertible) == ([400] * 40 + [None], 1)
    assert "1 row in tablet" in measured.cautions[0]


def test_a_row_with_no_unit_takes_the_only_unit_of_its_source():
    one = harmonise(rows_of("w", (2, "g", 1), (3, None, 5)), "variable", {"w": "mg"})
    assert values(one) == [2000] + [3000] * 5
    with pytest.raises(ClefError, match="Fill in the missing units"):
        harmonise(rows_of("w", (2, "g", 1), (2, "mg", 1), (3, None, 5)), "variable")


def test_only_a_unit_per_time_is_a_rate():
    assert all(map(is_rate, ["mg/h", "mcg/kg/min", "tablets per day"]))
    assert not any(map(is_rate, ["mg", "mg/kg", "h", None]))


def test_pint_is_not_loaded_when_each_variable_has_one_spelling():
    script = (
        "import sys, polars as pl; from clef.tables.units import harmonise;"
        "harmonise(pl.LazyFrame({'variable': 'w', 'value': 1, 'unit': ['kg', None]}), 'variable');"
        "sys.exit('pint' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
