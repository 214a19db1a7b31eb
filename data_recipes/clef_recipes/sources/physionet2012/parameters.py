"""What the challenge recorded, from https://physionet.org/content/challenge-2012/1.0.0/."""

DESCRIPTORS = ("RecordID", "Age", "Gender", "Height", "ICUType")
SEXES = {0: "female", 1: "male"}
ICU_TYPES = {1: "coronary", 2: "cardiac surgery", 3: "medical", 4: "surgical"}

_PRESSURES = ("DiasABP", "MAP", "SysABP", "NIDiasABP", "NIMAP", "NISysABP", "PaCO2", "PaO2")
UNITS = {
    **dict.fromkeys(_PRESSURES, "mmHg"),
    **dict.fromkeys(["ALP", "ALT", "AST"], "IU/L"),
    **dict.fromkeys(["Bilirubin", "BUN", "Cholesterol", "Creatinine", "Glucose"], "mg/dL"),
    **dict.fromkeys(["HCO3", "Lactate"], "mmol/L"),
    **dict.fromkeys(["K", "Na"], "mEq/L"),
    **dict.fromkeys(["HCT", "SaO2"], "%"),
    **dict.fromkeys(["HR", "RespRate"], "/min"),
    **dict.fromkeys(["Platelets", "WBC"], "cells/nL"),
    **dict.fromkeys(["TroponinI", "TroponinT"], "ug/L"),
    "Albumin": "g/dL",
    "FiO2": "fraction",
    # Documented as mmol/L, in which its median of 2.0 would be twice the normal level.
    "Mg": "mg/dL",
    "Temp": "°C",
    "Urine": "mL",
    "Weight": "kg",
}
VARIABLES = (*UNITS, "GCS", "MechVent", "pH")
