"""The common labs whose mass, moles and equivalents can be converted into one another."""

import re
from typing import NamedTuple


class Analyte(NamedTuple):
    molar_mass: float | None = None  # g/mol
    charge: int | None = None


_ANALYTES = {
    "glucose, gluc, glu": Analyte(180.156),
    "creatinine, creat, crea, scr": Analyte(113.12),
    "bilirubin, bili, tbili, direct bilirubin, bilirubin direct": Analyte(584.66),
    # A mass of BUN counts only the two nitrogen atoms of each molecule of urea.
    "bun, urea nitrogen": Analyte(28.014),
    "urea": Analyte(60.06),
    "uric acid, urate": Analyte(168.11),
    "cholesterol, chol, hdl, ldl, hdl cholesterol, ldl cholesterol, cholesterol hdl, "
    "cholesterol ldl": Analyte(386.65),
    "triglyceride, triglycerides, trig": Analyte(885.7),  # as triolein
    "hemoglobin, haemoglobin, hgb, hb": Analyte(16_114.5),  # one of its four chains
    "phosphate, phosphorus, phos": Analyte(30.974),  # labs report the mass of phosphorus
    "iron": Analyte(55.845),
    "lactate, lactic acid": Analyte(90.08, 1),
    "sodium, na": Analyte(22.99, 1),
    "potassium, k": Analyte(39.098, 1),
    "chloride, cl": Analyte(35.45, 1),
    "bicarbonate, bicarb, hco3": Analyte(61.017, 1),
    "calcium, ca, ionized calcium, ionised calcium, calcium ionized, free calcium": Analyte(
        40.078, 2
    ),
    "magnesium, mg": Analyte(24.305, 2),
    "anion gap, base excess, co2, carbon dioxide, lithium": Analyte(charge=1),
}
_BY_NAME = {name: found for names, found in _ANALYTES.items() for name in names.split(", ")}
# Words that say where or how a sample was taken, and leave the substance the same.
_SAMPLE = re.compile(
    r"\b(serum|plasma|whole|blood|urine|arterial|venous|capillary|bedside|fasting|total|lab|in|or)\b"
)


def analyte_of(variable: str) -> Analyte:
    """Matched on the whole name, so that creatinine clearance and hemoglobin A1c are unknown.

    The name of a LOINC term is what comes before its bracket.
    """
    words = re.findall(r"[^\W_]+", variable.lower().partition("[")[0])
    return _BY_NAME.get(" ".join(_SAMPLE.sub("", " ".join(words)).split()), Analyte())
