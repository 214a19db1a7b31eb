"""The names that common systems give to the columns of units, ends, code systems and statuses.

Names are matched in any case or spacing, and the first that a table has is taken.
"""

import re

UNITS = (
    *("unit", "units", "uom", "unit_of_measure", "result_unit", "result_units"),
    "valueuom",  # MIMIC
    "unit_source_value",  # OMOP
    "labmeasurenamesystem",  # eICU
    "reference_unit",  # Epic
)
DOSE_UNITS = ("dose_unit", "dose_units", "dose_uom", "dose_unit_source_value")
SYSTEMS = ("system", "code_system", "coding_system", "vocabulary_id", "vocabulary", "icd_version")
STATUSES = (
    *("status", "administration_status", "admin_status", "mar_action", "given", "administered"),
    *("event_txt", "statusdescription"),  # MIMIC
    *("exoccur", "ecoccur", "cmoccur", "mhoccur", "proccur"),  # CDISC
)
ENDS = tuple(
    word + kind for kind in ("_datetime", "", "_date", "_time") for word in ("end", "stop")
)
DURATIONS = (
    "duration",
    *(f"duration_{unit}" for unit in ("min", "mins", "minutes", "h", "hr", "hours", "days")),
)

# The end of a value column's name, and what takes its place in the name of its unit column.
_UNIT_SUFFIXES = {
    "stres[nc]$": "stresu",  # CDISC: LBSTRESN and LBSTRESU
    "dos(e|tot|txt)$": "dosu",  # CDISC: CMDOSE and CMDOSU
    r"(?<=\w{3})$": "u",  # CDISC: LBORRES and LBORRESU, WEIGHT and WEIGHTU
    "_val_rx$": "_unit_rx",  # MIMIC
    "[._]value$": "_unit",  # FHIR: valueQuantity.value and valueQuantity.unit
}
_END_WORDS = (("start", "end"), ("start", "stop"), ("begin", "end"), ("st(?=dt|dy)", "en"))


def units_of(value: str) -> list[str]:
    """Names for the unit of this one column, such as `rateuom` for `rate`."""
    name = value.casefold()
    own = [name + suffix for suffix in ("_unit", "_units", "uom")]
    return own + _rewritten(name, tuple(_UNIT_SUFFIXES.items()))


def ends_of(start: str) -> list[str]:
    """Names for the end of what starts in this column, such as `CMENDTC` for `CMSTDTC`."""
    return _rewritten(start.casefold(), _END_WORDS)


def _rewritten(name: str, changes: tuple[tuple[str, str], ...]) -> list[str]:
    return [re.sub(old, new, name, count=1) for old, new in changes if re.search(old, name)]
