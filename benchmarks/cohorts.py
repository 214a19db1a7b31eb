"""The benchmarks' data by name. Real cohorts are read from the folder in CLEF_TEST_DATA."""

import os
from pathlib import Path

import polars as pl

import clef_recipes
from clef.datasets.dataset import Dataset, write_dataset
from clef_recipes.simulators import cells, icu
from scenarios import FORECASTING

REAL = {
    "eicu-labs": "table",
    "eicu-demo": "eicu",
    "mimic-iv-demo": "mimic",
    "mimic-iv-meds": "meds",
    "cells-myoblast": "wot",
    "cells-mesc": "wot",
}
SIMULATED = {"icu": icu.simulate, "simulated-cells": cells.simulate, **FORECASTING}
TITLES = {
    "eicu-labs": "eICU labs",
    "mimic-iv-demo": "MIMIC-IV demo",
    "physionet-2012": "PhysioNet 2012",
    "cells-myoblast": "myoblasts",
    "cells-mesc": "stem cells",
}
EMBEDDINGS = {"cells-myoblast": "esm2", "cells-mesc": "text"}
TABLES = ("events", "conditions", "subjects")


def is_available(name: str) -> bool:
    return name in SIMULATED or bool(os.environ.get("CLEF_TEST_DATA"))


def title(name: str) -> str:
    return TITLES.get(name, f"simulated {name.removeprefix('simulated-')}")


def labs() -> str:
    """The cohort that speed is measured on."""
    return "eicu-labs" if is_available("eicu-labs") else "icu"


def prepared(name: str, out: Path) -> Dataset:
    if name in SIMULATED:
        return write_dataset(SIMULATED[name](seed=0), out, source="table")
    real = Path(os.environ["CLEF_TEST_DATA"])
    proteins = {"sequences": real / "human-tfs.fasta"} if name == "cells-myoblast" else {}
    return clef_recipes.prepare(REAL[name], real / name, out, **proteins)


def resampled(dataset: Dataset, subjects: int) -> dict[str, pl.DataFrame]:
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
