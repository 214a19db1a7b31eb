"""Random tables in the shape of the raw eICU database, of any size."""

import gzip
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import polars as pl

from clef_recipes.hospital.panel import PANEL

LABS_PER_STAY = 200  # the full database has 39 million labs for 200,000 stays
OTHER_ROWS_PER_STAY = {"medication": 36, "infusionDrug": 24, "treatment": 18, "diagnosis": 13}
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
    yield name, orders.with_columns(drugname=pl.when(named).then(written))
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
        "hospitaldischargeoffset": 9000,
        "hospitaldischargestatus": "Alive",
    }
    yield "patient", pl.DataFrame(patients)


def generate(folder: Path, lab_rows: int, plain: bool) -> None:
    random = np.random.default_rng(0)
    stays = 100_000 + np.arange(lab_rows // LABS_PER_STAY)
    files = {}
    for start in range(0, len(stays), STAYS_PER_BATCH):
        batch = stays[start : start + STAYS_PER_BATCH]
        for name, table in [("lab", labs(batch, random)), *other_tables(batch, random)]:
            if start == 0:
                path = folder / (f"{name}.csv" if plain else f"{name}.csv.gz")
                files[name] = path.open("wb") if plain else gzip.open(path, "wb", 1)  # noqa: SIM115
            files[name].write(table.write_csv(include_header=start == 0).encode())
    for file in files.values():
        file.close()


def raw_folder(lab_rows: int, plain: bool) -> Path:
    """The generated tables, which stay in the system's temporary folder for the next run."""
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    folder = Path(gettempdir(), f"clef-eicu-{version}-{lab_rows}-{'plain' if plain else 'gzip'}")
    if not folder.exists():
        with TemporaryDirectory() as scratch:
            Path(scratch, "raw").mkdir()
            generate(Path(scratch, "raw"), lab_rows, plain)
            Path(scratch, "raw").rename(folder)
    return folder
