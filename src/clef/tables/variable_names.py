"""The usual names of common labs and vital signs, by which two cohorts' variables are matched."""

import re

_SPELLINGS = (
    "potassium, k",
    "sodium, na",
    "chloride, cl",
    "magnesium, mg",
    "calcium, ca, total calcium, calcium total",
    "phosphate, phosphorus, phos",
    "bicarbonate, bicarb, hco3",
    "glucose, gluc, glu",
    "creatinine, creat, crea",
    "bun, urea nitrogen, blood urea nitrogen",
    "lactate, lactic acid, lact",
    "albumin, alb",
    "bilirubin, bili, tbili, total bilirubin, bilirubin total",
    "alt, sgpt, alt sgpt, alanine aminotransferase",
    "ast, sgot, ast sgot, aspartate aminotransferase",
    "alp, alk phos, alkaline phosphatase",
    "hemoglobin, haemoglobin, hgb, hb",
    "hematocrit, haematocrit, hct",
    "platelets, platelet count, plt",
    "wbc, white blood cells, white cell count, leukocytes",
    "heart rate, hr, pulse",
    "respiratory rate, resp rate, rr, respiration",
    "temperature, temp",
    "systolic blood pressure, systolic, sbp, sys abp",
    "diastolic blood pressure, diastolic, dbp, dias abp",
    "mean arterial pressure, mean blood pressure, map, mbp",
    "glasgow coma scale, gcs",
    "urine output, urine",
)


def _folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


_USUAL = {_folded(name): names for names in _SPELLINGS for name in names.split(", ")}


def usual_name(variable: str) -> str:
    """Alike for two names of one variable, such as `K` and `lab//Potassium`."""
    folded = _folded(variable.rpartition("//")[2]) or variable
    return _USUAL.get(folded, folded)
