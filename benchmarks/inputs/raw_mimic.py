"""Random tables in the shape of raw MIMIC-IV, with `chartevents`, of any size.

Doses are in `emar` and `prescriptions`. There is no `inputevents`.
"""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from clef_recipes.hospital.panel import PANEL
from clef_recipes.hospital.vitals import VITALS
from inputs.raw_eicu import DRUGS, write_tables

# Rows for each admission, in about the proportions of the full database.
CHARTED, LABS, ORDERS, SCANS_PER_ORDER, DIAGNOSES = 720, 280, 30, 2, 11
STAYS_PER_BATCH = 1_000
STAY_MINUTES = 7_200
# Item, unit and usual value. As in the demo, about an eighth of the chart is vital signs.
CHART = [
    *((vital.mimic[-1], vital.unit, vital.highest / 3) for vital in list(VITALS.values())[:6]),
    *[(223761, "°F", 98.5), (225664, None, 150)],
    *((224000 + index, None, 10) for index in range(52)),
]
DRAW = [
    *((lab.mimic[0], lab.unit, 30) for lab in PANEL.values()),
    *((52000 + index, "%", 30) for index in range(22)),
]


def generate(folder: Path, rows: int) -> None:
    """`rows` counts those of `chartevents` and `labevents` together."""
    random, count = np.random.default_rng(0), rows // (CHARTED + LABS)
    for start in range(0, count, STAYS_PER_BATCH):
        stays = np.arange(start, min(count, start + STAYS_PER_BATCH))
        write_tables(folder, _tables(stays, random))


def _tables(stays: np.ndarray, random: np.random.Generator) -> Iterator[tuple[str, pl.DataFrame]]:
    def rows(each: int, time: str, together: int = 1) -> pl.DataFrame:
        """A patient has two admissions, a month apart. `together` rows share a time."""
        stay = np.repeat(stays, each)
        offsets = random.integers(0, STAY_MINUTES, len(stay) // together) * (each > 1)
        minutes = pl.Series(stay % 2 * 43_200 + stay // 2 * 100 + np.repeat(offsets, together))
        ids = pl.DataFrame({"subject_id": 10_000_000 + stay // 2, "hadm_id": 20_000_000 + stay})
        return ids.with_columns((datetime(2150, 1, 1) + pl.duration(minutes=minutes)).alias(time))

    def results(each: int, items: list[tuple]) -> pl.DataFrame:
        table = rows(each, "charttime", len(items))
        listed = pl.DataFrame(items, ["itemid", "valueuom", "usual"], orient="row")
        picked = listed[np.arange(len(table)) % len(items)]
        number = (picked["usual"] + random.normal(0, 2, len(table))).round(1)
        return table.with_columns(
            storetime=pl.col("charttime") + pl.duration(minutes=20),
            itemid=picked["itemid"],
            value=number.cast(pl.String),
            valuenum=number,
            valueuom=picked["valueuom"],
        )

    def chance(share: float, table: pl.DataFrame) -> pl.Expr:
        return pl.lit(pl.Series(random.random(len(table)) < share))

    admissions = rows(1, "admittime").with_columns(
        dischtime=pl.col("admittime") + pl.duration(minutes=STAY_MINUTES),
        deathtime=None,
        hospital_expire_flag=0,
    )
    yield "admissions", admissions
    patients = admissions.select("subject_id").unique(maintain_order=True)
    yield "patients", patients.with_columns(gender=pl.lit("F"), anchor_age=60, anchor_year=2150)
    others = {"stay_id": pl.col("hadm_id") + 10_000_000, "caregiver_id": 6770, "warning": 0}
    yield "chartevents", results(CHARTED, CHART).with_columns(**others)

    labs = results(LABS, DRAW)
    bounded, unassigned = chance(0.01, labs), chance(0.1, labs)
    labs = labs.with_columns(
        pl.when(~bounded).then(pl.col("value", "valuenum")),
        pl.when(~unassigned).then("hadm_id"),
        ref_range_lower=20,
        ref_range_upper=40,
        priority=pl.lit("ROUTINE"),
        comments=pl.when(bounded).then(pl.lit("<10.  Hemolysis affects this test.")),
    )
    yield "labevents", labs.with_row_index("labevent_id", int(stays[0]) * LABS)

    orders = rows(ORDERS, "starttime").with_row_index("pharmacy_id", int(stays[0]) * ORDERS)
    orders = orders.with_columns(
        stoptime=pl.col("starttime") + pl.duration(days=1),
        drug=pl.Series(DRUGS).gather(random.zipf(1.3, len(orders)) % len(DRUGS)),
        drug_type=pl.lit("MAIN"),
        dose_val_rx=random.integers(1, 100, len(orders)),
        dose_unit_rx=pl.lit("mg"),
        doses_per_24_hrs=SCANS_PER_ORDER,
        route=pl.lit("PO"),
    )
    yield "prescriptions", orders
    scans = orders[np.arange(len(orders)).repeat(SCANS_PER_ORDER)]
    later = pl.duration(hours=12 * (pl.int_range(pl.len()) % SCANS_PER_ORDER))
    status = (
        pl.when(chance(0.13, scans)).then(pl.lit("Not Given")).otherwise(pl.lit("Administered"))
    )
    recorded = {"charttime": pl.col("starttime") + later, "medication": "drug", "event_txt": status}
    yield "emar", scans.select("subject_id", "hadm_id", "pharmacy_id", **recorded)

    diagnoses = rows(DIAGNOSES, "time").drop("time")
    code = "I" + pl.Series(100 + random.zipf(1.3, len(diagnoses)) % 900).cast(pl.String)
    yield "diagnoses_icd", diagnoses.with_columns(icd_code=code, icd_version=10)
