import pytest

from clef.tables.drug_names import generic_name, generic_of
from clef.tables.units import conversion


@pytest.mark.parametrize(
    ("words", "generic"),
    [
        (["Lasix", "LASIX", " lasix "], "furosemide"),
        (["KCl", "K-Dur"], "potassium chloride"),
        (["saline"], "sodium chloride"),
        (["PRBC", "RBC", "red  cells"], "packed red blood cells"),
        (["FFP"], "fresh frozen plasma"),
        (["MgSO4"], "magnesium sulfate"),
        (["NaHCO3"], "sodium bicarbonate"),
        (["APAP"], "acetaminophen"),
        (["HCTZ"], "hydrochlorothiazide"),
        (["Humalog", "glargine"], "insulin"),
        (["Lasx", "Lasix 40 mg", "furosemide", ""], None),
    ],
)
def test_only_an_exact_brand_or_abbreviation_has_a_generic_name(words, generic):
    assert {generic_of(word) for word in words} == {generic}
    assert generic is None or generic_name(generic) == generic


@pytest.mark.parametrize(
    ("typed", "stored", "factor"),
    [
        ("g", "mg", 1000),
        ("MG", "grams", 0.001),
        ("ug", "mg", 0.001),
        ("\N{MICRO SIGN}g", "mcg", 1),
        ("L", "mL", 1000),
        ("IU", "units", 1),
        ("U / hr", "units/h", 1),
        ("mcg/kg/min", "mg/kg/h", 0.06),
        ("mg/hour", "mg/min", 1 / 60),
        ("Puff", "puff", 1),
        ("puff", "mg", None),
        ("mEq", "mg", None),
        ("mEq", "mmol", None),
        ("mg", "mg/h", None),
        ("mg/kg", "mg", None),
        ("mU", "MU", None),
    ],
)
def test_a_unit_is_converted_only_where_the_factor_is_certain(typed, stored, factor):
    assert conversion(typed, stored) == pytest.approx(factor)
