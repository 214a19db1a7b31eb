"""The vital signs that eICU and MIMIC-IV share, under one set of names and units.

The item ids and limits are those of `vitalsign.sql` in MIT-LCP/mimic-code, which also pools the
pressures of a cuff and an arterial line.
"""

from dataclasses import dataclass
from typing import Annotated

import polars as pl

from clef_recipes.cli_option import CliOption

Vitals = Annotated[
    bool,
    CliOption("Add heart rate, blood pressures, respiratory rate, SpO2 and temperature."),
]


@dataclass(frozen=True)
class Vital:
    unit: str
    eicu: tuple[str, ...]  # columns of `vitalPeriodic` and `vitalAperiodic`
    mimic: tuple[int, ...]  # `itemid`s of `chartevents`
    highest: float
    above: float = 0  # a monitor that is not connected reads zero


VITALS = {
    "heart_rate": Vital("/min", ("heartrate",), (220045,), 299),
    "systolic_bp": Vital(
        "mmHg", ("systemicsystolic", "noninvasivesystolic"), (220050, 225309, 220179), 399
    ),
    "diastolic_bp": Vital(
        "mmHg", ("systemicdiastolic", "noninvasivediastolic"), (220051, 225310, 220180), 299
    ),
    "mean_bp": Vital("mmHg", ("systemicmean", "noninvasivemean"), (220052, 225312, 220181), 299),
    "respiratory_rate": Vital("/min", ("respiration",), (220210, 224690), 69),
    "spo2": Vital("%", ("sao2",), (220277,), 100),
    # Narrower than mimic-code's, because a probe that has slipped out reads the room's.
    "temperature": Vital("°C", ("temperature",), (223761, 223762), 46, above=25),
}
VITAL_UNITS = {name: vital.unit for name, vital in VITALS.items()}


def is_fahrenheit(temperature: pl.Expr) -> pl.Expr:
    """Either scale turns up under the other's label. No body is at 70 in both, so size tells."""
    return temperature > 70


def in_celsius(temperature: pl.Expr) -> pl.Expr:
    converted = ((temperature - 32) / 1.8).round(2)
    return pl.when(is_fahrenheit(temperature)).then(converted).otherwise(temperature)
