"""The peak memory of `clef prepare` on each kind of input, at one size and at ten times that."""

import gzip
import shutil
from datetime import datetime
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from clef_recipes.hospital.panel import PANEL
from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table
from harness.timing import CLEF, time_command
from harness.workspace import Workspace

STEPS = 20
START = datetime(2150, 1, 1)
ITEMS = {name: lab.mimic[0] for name, lab in PANEL.items()}


def wide(values: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    rows = values // len(PANEL)
    minutes = np.arange(rows) % STEPS * 600 + random.integers(0, 600, rows)
    labs = {name: random.lognormal(3, 1, rows).round(1) for name in PANEL}
    table = pl.DataFrame({"subject_id": np.arange(rows) // STEPS, "time": minutes, **labs})
    return table.with_columns(time=START + pl.duration(minutes="time"))


def long(values: int) -> pl.DataFrame:
    return wide(values).unpivot(index=["subject_id", "time"]).sort("subject_id", "time")


def shuffled(table: pl.DataFrame) -> pl.DataFrame:
    return table.sample(fraction=1, shuffle=True, seed=0)


def write_csv(table: pl.DataFrame, path: Path) -> None:
    table.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def write_gzip(values: int, raw: Path) -> None:
    write_csv(long(values), raw / "plain")
    with (raw / "plain").open("rb") as plain, gzip.open(raw / "events.csv.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)


def write_mimic(values: int, raw: Path) -> None:
    labs = long(values).select(
        "subject_id",
        "value",
        hadm_id="subject_id",
        itemid=pl.col("variable").replace_strict(ITEMS),
        charttime="time",
        valuenum="value",
        valueuom=None,
    )
    doses = labs.gather_every(4).select(
        "subject_id",
        "hadm_id",
        "charttime",
        medication=pl.lit("Heparin"),
        event_txt=pl.lit("Administered"),
    )
    ids = labs.select("subject_id", "hadm_id").unique()
    stay = {"admittime": START, "dischtime": START.replace(day=20), "deathtime": None}
    tables = {
        "labevents": labs,
        "emar": doses,
        "admissions": ids.with_columns(**stay, hospital_expire_flag=0),
        "patients": ids.with_columns(gender=pl.lit("F"), anchor_age=60, anchor_year=START.year),
    }
    for name, table in tables.items():
        write_csv(table, raw / f"{name}.csv")


def write_meds(values: int, raw: Path) -> None:
    rows = long(values).rename({"variable": "code", "value": "numeric_value"})
    rows.with_columns(pl.col("code").replace("wbc", "DRUG//x")).write_parquet(raw / "0.parquet")


KINDS = {
    "Long CSV": ("table", lambda n, raw: write_csv(long(n), raw / "events.csv")),
    "Long CSV, gzipped": ("table", write_gzip),
    "Long Parquet": ("table", lambda n, raw: long(n).write_parquet(raw / "events.parquet")),
    "Long Parquet, rows shuffled": (
        "table",
        lambda n, raw: shuffled(long(n)).write_parquet(raw / "events.parquet"),
    ),
    "Wide CSV": ("table", lambda n, raw: write_csv(wide(n), raw / "events.csv")),
    "Wide Parquet": ("table", lambda n, raw: wide(n).write_parquet(raw / "events.parquet")),
    "MIMIC-IV": ("mimic", write_mimic),
    "MEDS": ("meds", write_meds),
}


def measure(work: Workspace, sizes: tuple[int, ...] = (1_000_000, 10_000_000)) -> Records:
    for (kind, (source, write)), values in product(KINDS.items(), sizes):
        with TemporaryDirectory(dir=work.folder) as raw, TemporaryDirectory(dir=work.folder) as out:
            write(values, Path(raw))
            cost = time_command(CLEF, "prepare", source, raw, "--out", out)
        yield {"kind": kind, "values": values} | cost


def show(records: list[dict]) -> Lines:
    for kind in KINDS:
        sizes = (record for record in records if record["kind"] == kind)
        yield {"Input": kind} | {f"{r['values']:,} measurements": formats.memory(r) for r in sizes}


ROWS = {"prepare-memory": Row(measure, Suite.LONG)}
TABLES = {"prepare-memory": Table(ROWS, show)}
