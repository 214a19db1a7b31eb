"""The benchmarks' cohorts by name. Real ones are read from the folder in CLEF_TEST_DATA."""

import os
from pathlib import Path

import polars as pl

import clef
from clef import seqcf
from clef_recipes.simulators import cells, icu, longcovid
from scenarios import FORECASTING

# The source that `clef prepare` reads each with.
REAL = {
    "eicu-labs": "table",
    "mimic-iv-demo": "mimic",
    "physionet-2012": "physionet2012",
    "cells-myoblast": "wot",
    "cells-mesc": "wot",
}
SIMULATED = {"icu": icu.simulate, "simulated-cells": cells.simulate, **FORECASTING}
EMBEDDINGS = {"cells-myoblast": "esm2", "cells-mesc": "text"}
TITLES = {
    "eicu-labs": "eICU labs",
    "mimic-iv-demo": "MIMIC-IV demo",
    "physionet-2012": "PhysioNet 2012",
    "cells-myoblast": "Myoblasts",
    "cells-mesc": "Stem cells",
    "icu": "Simulated ICU",
    "simulated-cells": "Simulated cells",
    "few-subjects": "300 subjects",
    "many-subjects": "10,000 subjects",
    "minutes": "Vital signs, minutes apart",
    "years": "Check-ups, years apart",
    "wild-values": "2% recording errors",
    "signed-and-sparse": "Negative values and zeros",
    "random-walk": "Random walks",
    "additive-repeated": "Hypertension",
    "delayed-multiplicative": "Inflammation",
    "one-off": "Obesity",
}
TABLES = ("events", "conditions", "subjects")
Frames = dict[str, pl.DataFrame]  # by the table's name


def has_real_data() -> bool:
    return bool(os.environ.get("CLEF_TEST_DATA"))


def real_data(name: str) -> Path:
    return Path(os.environ["CLEF_TEST_DATA"], name)


def source(name: str) -> str:
    """A folder of real data may hold the three tables in place of its source's raw files."""
    return "table" if any(real_data(name).glob("events.*")) else REAL[name]


def for_timing() -> str:
    """The cohort that speed is measured on."""
    return "eicu-labs" if has_real_data() else "icu"


def read(name: str) -> Frames:
    """Every table in a folder of the real data."""
    files = sorted(real_data(name).glob("*.*"))
    return {f.stem: (pl.read_csv if f.suffix == ".csv" else pl.read_parquet)(f) for f in files}


def of_subjects(tables: Frames, ids: pl.Series) -> Frames:
    return {name: t.filter(pl.col("subject_id").is_in(ids.implode())) for name, t in tables.items()}


def resampled(dataset: clef.Dataset, subjects: int) -> Frames:
    """The three tables for this many subjects, drawn with replacement and numbered afresh."""
    tables = dataset.tables()
    drawn = dataset.subjects.select("subject_id").sample(subjects, with_replacement=True, seed=0)
    return {
        name: drawn.with_row_index()
        .join(getattr(tables, name).collect(), on="subject_id", maintain_order="left_right")
        .with_columns(subject_id=pl.col("index").cast(pl.Int64))
        .drop("index", "group", strict=False)
        for name in TABLES
    }


def long_covid(patients: int, seed: int = 0) -> pl.DataFrame:
    """A simulated cohort for `clef seqcf`."""
    tables = longcovid.simulate(patients, seed)
    return seqcf.build([tables.events, tables.conditions], tables.subjects).cohort
