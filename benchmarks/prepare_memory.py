"""The peak memory of `clef prepare` on each kind of input, at one size and at ten times that.

python benchmarks/prepare_memory.py [--values 1000000] [KIND ...]
"""

import argparse
import gzip
import json
import shutil
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from clef_recipes.sources.panel import PANEL
from timing import CLEF, time_command

STEPS = 20
START = datetime(2150, 1, 1)
ITEMS = {name: lab.mimic[0] for name, lab in PANEL.items()}


def wide(values):
    random = np.random.default_rng(0)
    rows = values // len(PANEL)
    minutes = np.arange(rows) % STEPS * 600 + random.integers(0, 600, rows)
    labs = {name: random.lognormal(3, 1, rows).round(1) for name in PANEL}
    table = pl.DataFrame({"subject_id": np.arange(rows) // STEPS, "time": minutes, **labs})
    return table.with_columns(time=START + pl.duration(minutes="time"))


def long(values):
    return wide(values).unpivot(index=["subject_id", "time"]).sort("subject_id", "time")


def shuffled(table):
    return table.sample(fraction=1, shuffle=True, seed=0)


def write_csv(table, path):
    table.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def write_gzip(values, raw):
    write_csv(long(values), raw / "plain")
    with (raw / "plain").open("rb") as plain, gzip.open(raw / "events.csv.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)


def write_mimic(values, raw):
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


def write_meds(values, raw):
    rows = long(values).rename({"variable": "code", "value": "numeric_value"})
    rows.with_columns(pl.col("code").replace("wbc", "DRUG//x")).write_parquet(raw / "0.parquet")


KINDS = {
    "long-csv": ("table", lambda n, raw: write_csv(long(n), raw / "events.csv")),
    "long-gzip": ("table", write_gzip),
    "long-parquet": ("table", lambda n, raw: long(n).write_parquet(raw / "events.parquet")),
    "long-shuffled": (
        "table",
        lambda n, raw: shuffled(long(n)).write_parquet(raw / "events.parquet"),
    ),
    "wide-csv": ("table", lambda n, raw: write_csv(wide(n), raw / "events.csv")),
    "wide-parquet": ("table", lambda n, raw: wide(n).write_parquet(raw / "events.parquet")),
    "mimic": ("mimic", write_mimic),
    "meds": ("meds", write_meds),
}


def run(kind, values):
    """The `seconds`, `cpu_seconds` and `peak_mb` of preparing this many measurements."""
    source, write = KINDS[kind]
    with TemporaryDirectory() as raw, TemporaryDirectory() as out:
        write(values, Path(raw))
        return time_command(CLEF, "prepare", source, raw, "--out", out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--values", type=int, default=1_000_000)
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        for values in (arguments.values, 10 * arguments.values):
            print(json.dumps({"kind": kind, "values": values, **run(kind, values)}), flush=True)
