"""Random tables in the shape of the raw eICU database, of any size."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from clef_recipes.hospital.panel import PANEL

LABS_PER_STAY = 200  # the full database has 39 million labs for 200,000 stays
OTHER_ROWS_PER_STAY = {"medication": 36, "infusionDrug": 24, "treatment": 18, "diagnosis": 13}
VITALS_PER_STAY = {"vitalPeriodic": 730, "vitalAperiodic": 125}  # 146 and 25 million in full
UNUSED = (0.03, 20, 5)
# Each column's share of filled cells, and their mean and standard deviation.
MONITORS = {
    "vitalPeriodic": {
        "temperature": (0.09, 37, 0.8),
        "sao2": (0.9, 96, 2),
        "heartrate": (0.99, 85, 18),
        "respiration": (0.88, 19, 6),
        **dict.fromkeys(["cvp", "etco2"], UNUSED),
        "systemicsystolic": (0.19, 120, 24),
        "systemicdiastolic": (0.19, 60, 13),
        "systemicmean": (0.19, 80, 16),
        **dict.fromkeys(
            ["pasystolic", "padiastolic", "pamean", "st1", "st2", "st3", "icp"], UNUSED
        ),
    },
    "vitalAperiodic": {
        "noninvasivesystolic": (0.9, 120, 24),
        "noninvasivediastolic": (0.9, 65, 15),
        "noninvasivemean": (0.9, 82, 17),
        **dict.fromkeys(
            ["paop", "cardiacoutput", "cardiacinput", "svr", "svri", "pvr", "pvri"], UNUSED
        ),
    },
}
STAYS_PER_BATCH = 2_500
PANEL_NAMES = [name for lab in PANEL.values() for name in lab.eicu if name != "bedside glucose"]
DRAW = np.array(PANEL_NAMES + [f"other test {index}" for index in range(18)])
DRUGS = ["FUROSEMIDE 20 MG TAB", "Lasix", "2 ML VIAL : ONDANSETRON HCL 4 MG/2ML", "insulin lispro"]
DRUGS += [f"drug{index} {index % 9 + 1}0 MG PO TABS" for index in range(1400)]


def labs(stays: np.ndarray, random: np.random.Generator) -> pl.DataFrame:
    """Five draws of 36 tests for each stay, and twenty bedside glucoses. One in 100 is revised."""
    draws = np.repeat(random.integers(-1500, 9000, (len(stays), 5)), len(DRAW), axis=1)
    offset = np.hstack([draws, random.integers(0, 9000, (len(stays), 20))]).ravel()
    names = pl.Series([*np.tile(DRAW, 5), *["bedside glucose"] * 20])
    rows = pl.DataFrame(
        {
            "patientunitstayid": np.repeat(stays, LABS_PER_STAY),
            "labresultoffset": offset,
            "labtypeid": 1,
            "labname": names.gather(np.tile(np.arange(LABS_PER_STAY), len(stays))),
        }
    )
    source = np.arange(len(rows))
    source[random.random(len(rows)) < 0.01] -= 1
    rows = rows[source.clip(0)]
    result = pl.Series(random.lognormal(3, 1, len(rows)).round(1))
    censored = pl.Series(random.random(len(rows)) < 0.005)
    return rows.with_columns(
        labresult=pl.when(~censored).then(result),
        labresulttext=pl.when(censored).then(pl.lit(">200")).otherwise(result.cast(pl.String)),
        labmeasurenamesystem=pl.lit("mg/dL"),
        labmeasurenameinterface=pl.lit("mg/dL"),
        labresultrevisedoffset=pl.col("labresultoffset") + random.integers(0, 90, len(rows)),
    ).with_row_index("labid", 100_000_000)


def other_tables(
    stays: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[str, pl.DataFrame]]:
    def rows(table: str, offset: str, **choices: Sequence) -> tuple[str, pl.DataFrame]:
        count = len(stays) * OTHER_ROWS_PER_STAY[table]
        picked = {
            name: pl.Series(values).gather(random.zipf(1.3, count) % len(values))
            for name, values in choices.items()
        }
        owners = np.repeat(stays, OTHER_ROWS_PER_STAY[table])
        times = random.integers(-500, 9000, count)
        return table, pl.DataFrame({"patientunitstayid": owners, offset: times, **picked})

    name, orders = rows(
        "medication",
        "drugstartoffset",
        drughiclseqno=range(len(DRUGS)),
        dosage=["40 mg", "1 g", "1,000 mL", "PYXIS", "4 MG"],
        drugordercancelled=["Yes"] + ["No"] * 15,
        prn=["Yes", "No", "No", "No"],
    )
    written = pl.Series(DRUGS).gather(orders["drughiclseqno"])
    named = pl.Series(random.random(len(orders)) > 0.41)
    start = pl.col("drugstartoffset")
    yield (
        name,
        orders.with_columns(
            drugname=pl.when(named).then(written),
            drugorderoffset=start - random.integers(1, 60, len(orders)),
            drugstopoffset=start + random.integers(-150, 3000, len(orders)),
        ),
    )
    infusions = [f"drug{index} ({unit})" for index in range(200) for unit in ("mg/hr", "mcg/min")]
    yield rows("infusionDrug", "infusionoffset", drugname=infusions, drugrate=range(40))
    paths = [f"cardiovascular|ventricular disorders|kind {index}" for index in range(2000)]
    yield rows("treatment", "treatmentoffset", treatmentstring=paths)
    codes = [f"{400 + index // 10}.{index % 10}, I{index}" for index in range(1000)]
    yield rows("diagnosis", "diagnosisoffset", diagnosisstring=paths, icd9code=codes)
    patients = {
        "patientunitstayid": stays,
        "uniquepid": [f"002-{stay * 2 // 3}" for stay in stays],
        "gender": random.choice(["Female", "Male"], len(stays)),
        "age": random.choice(["45", "60", "75", "> 89"], len(stays)),
        "hospitaladmitoffset": -random.integers(0, 3000, len(stays)),
        "admissionweight": random.integers(45, 140, len(stays)),
        "hospitaldischargeoffset": 9000,
        "hospitaldischargestatus": "Alive",
    }
    yield "patient", pl.DataFrame(patients)


def vitals(stays: np.ndarray, random: np.random.Generator) -> Iterator[tuple[str, pl.DataFrame]]:
    """A row every five minutes, and a cuff's every half hour, with the published columns."""
    for table, columns in MONITORS.items():
        per_stay = VITALS_PER_STAY[table]
        count, minutes = len(stays) * per_stay, 5 if table == "vitalPeriodic" else 29
        rows = {
            f"{table.lower()}id": stays[0] * per_stay + np.arange(count),
            "patientunitstayid": np.repeat(stays, per_stay),
            "observationoffset": np.tile(random.permutation(per_stay) * minutes, len(stays)),
        }
        for column, (share, mean, spread) in columns.items():
            values = pl.Series(random.normal(mean, spread, count))
            values = values.round(1) if column == "temperature" else values.cast(pl.Int32)
            rows[column] = values.set(pl.Series(random.random(count) >= share), None)
        yield table, pl.DataFrame(rows)


def generate(folder: Path, lab_rows: int, plain: bool = False) -> None:
    write_tables(folder, _tables(lab_rows // LABS_PER_STAY, with_vitals=False), plain)


def generate_with_vitals(folder: Path, rows: int) -> None:
    """`rows` counts those of `lab`, `vitalPeriodic` and `vitalAperiodic` together."""
    stays = rows // (LABS_PER_STAY + sum(VITALS_PER_STAY.values()))
    write_tables(folder, _tables(stays, with_vitals=True))


def _tables(count: int, with_vitals: bool) -> Iterator[tuple[str, pl.DataFrame]]:
    random, stays = np.random.default_rng(0), 100_000 + np.arange(count)
    for start in range(0, count, STAYS_PER_BATCH):
        batch = stays[start : start + STAYS_PER_BATCH]
        yield "lab", labs(batch, random)
        yield from other_tables(batch, random)
        if with_vitals:
            yield from vitals(batch, random)


def write_tables(
    folder: Path, parts: Iterable[tuple[str, pl.DataFrame]], plain: bool = False
) -> None:
    """Append each part to the CSV file of its name."""
    for name, part in parts:
        path = folder / (f"{name}.csv" if plain else f"{name}.csv.gz")
        text = part.write_csv(include_header=not path.exists(), datetime_format="%F %T")
        with path.open("ab") if plain else gzip.open(path, "ab", 1) as file:
            file.write(text.encode())
