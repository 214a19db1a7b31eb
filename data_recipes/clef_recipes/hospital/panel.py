"""The routine labs that eICU and MIMIC-IV share, under one set of names and units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import polars as pl

from clef.errors import ClefError
from clef.tables.summary import drop_unless, note
from clef_recipes.cli_option import CliOption
from clef_recipes.hospital.conditions import parse_amount

Labs = Annotated[
    Sequence[str],
    CliOption("A lab to forecast; repeat it for more. 'panel' means the default 18.", flag="--lab"),
]


@dataclass(frozen=True)
class Lab:
    unit: str
    eicu: tuple[str, ...]  # values of `labname`
    mimic: tuple[int, ...]  # `itemid`s, in blood only
    factors: dict[str, float] = field(default_factory=dict)  # from other units to `unit`


# A bound that begins a text and is its whole first sentence, but for a unit: `<0.01.  Suggests ...`
# or `GREATER THAN 20 NG/ML`. Not `DISCARD GREATER THAN 8 HOURS OLD`, nor the titre `<1:40`.
BOUND = (
    r"(?i)^\s*(?:[<>]=?|(?:less|greater) than)\s*(\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)"
    r"\s*(?:[a-z]+/[a-z]+|%)?\*?(?:\.\s|\.?\s*$)"
)
_MONOVALENT = {"mEq/L": 1.0}
_PER_VOLUME = {"g/L": 0.1}
_COUNT = {"K/mcL": 1.0, "10^9/L": 1.0}

PANEL = {
    "albumin": Lab("g/dL", ("albumin",), (50862,), _PER_VOLUME),
    "ast": Lab("U/L", ("AST (SGOT)",), (50878,), {"IU/L": 1.0}),
    "bicarbonate": Lab("mmol/L", ("bicarbonate",), (50882,), _MONOVALENT),
    "bun": Lab("mg/dL", ("BUN",), (51006,), {"mmol/L": 2.801}),
    "calcium": Lab("mg/dL", ("calcium",), (50893,), {"mmol/L": 4.008}),
    "chloride": Lab("mmol/L", ("chloride",), (50902,), _MONOVALENT),
    "creatinine": Lab("mg/dL", ("creatinine",), (50912,), {"umol/L": 1 / 88.4}),
    "glucose": Lab("mg/dL", ("glucose", "bedside glucose"), (50931, 50809), {"mmol/L": 18.016}),
    "hemoglobin": Lab("g/dL", ("Hgb",), (51222,), _PER_VOLUME),
    "magnesium": Lab("mg/dL", ("magnesium",), (50960,), {"mmol/L": 2.431, "mEq/L": 1.215}),
    "mch": Lab("pg", ("MCH",), (51248,)),
    "mchc": Lab("g/dL", ("MCHC",), (51249,), {"%": 1.0, **_PER_VOLUME}),
    "mcv": Lab("fL", ("MCV",), (51250,)),
    "phosphate": Lab("mg/dL", ("phosphate",), (50970,), {"mmol/L": 3.097}),
    "platelets": Lab("K/uL", ("platelets x 1000",), (51265,), _COUNT),
    "potassium": Lab("mmol/L", ("potassium",), (50971,), _MONOVALENT),
    "sodium": Lab("mmol/L", ("sodium",), (50983,), _MONOVALENT),
    "wbc": Lab("K/uL", ("WBC x 1000",), (51301, 51300), _COUNT),
}


def chosen_labs(labs: Sequence[str]) -> tuple[dict[str, Lab], list[str]]:
    """The panel's labs among those asked for, and the other names. `panel` stands for all 18."""
    asked = [str(name).strip() for name in labs] or ["panel"]
    folded = {name.lower() for name in asked}
    known = {name: lab for name, lab in PANEL.items() if folded & {name, "panel"}}
    return known, [name for name in asked if name.lower() not in (*PANEL, "panel")]


def units_of(labs: dict[str, Lab]) -> dict[str, str]:
    return {name: lab.unit for name, lab in labs.items() if lab.unit}


def only_unit(written: pl.Series, lab: str) -> str:
    """The unit of a lab outside the panel, which must have one at most."""
    spellings = written.drop_nulls().str.strip_chars().sort()
    units = {unit.lower(): unit for unit in spellings if unit}
    if len(units) > 1:
        raise ClefError(
            f"{lab} is recorded in {' and '.join(sorted(units))}, which Clef can't convert. "
            "Choose a lab with one unit, or convert it and use `clef prepare table`."
        )
    return "".join(units.values())


def parse_results(labs: pl.LazyFrame, number: str, text: str) -> pl.LazyFrame:
    """Add `value`: the numeric result, or else the number in the text. `>600` counts as 600."""
    written = pl.when(pl.col(number).is_null()).then(pl.col(text))
    plain = written.str.strip_chars("<>= ").cast(pl.Float64, strict=False)
    bound = pl.coalesce(plain, parse_amount(written.str.extract(BOUND, 1)))
    recovered = pl.col(number).is_null() & pl.col("value").is_not_null()
    return (
        labs.with_columns(value=pl.coalesce(number, bound))
        .pipe(note, recovered, "read from text, with >200 as 200")
        .pipe(drop_unless, pl.col("value").is_finite(), "no numeric result")
    )
