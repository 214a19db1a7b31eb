"""The files that the pages take for granted, each made once and only when a page names it."""

import shutil

import numpy as np
import polars as pl

import clef
from clef import seqcf
from clef_recipes import prepare
from clef_recipes.simulators import icu, longcovid, simulation

FACTORS = ["MYOG", "MEF2C"]


class Props:
    def __init__(self, folder):
        self.folder = folder

    def __getitem__(self, name):
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            MAKERS[name](self, path)
        return path

    def furnish(self, name, room):
        """Put the file of this name in the room, if it is a prop and the page has not made it."""
        name = name.rstrip("/")
        if name in MAKERS and not (room / name).exists():
            (room / name).parent.mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if self[name].is_dir() else shutil.copy
            copy(self[name], room / name)

    def table(self, name):
        return pl.read_parquet(self["ward"] / f"{name}.parquet")


def time_course():
    """Two lineages over four days, with one factor rising in each."""
    from anndata import AnnData

    day = np.repeat(np.arange(4.0), 40)
    values = np.random.default_rng(0).uniform(0, 0.3, (len(day), 12))
    values[np.arange(len(day)), np.arange(len(day)) % 2] += day
    lineage = np.arange(len(day)) % 2
    obs = {"day": day, "cell_type": np.array(["myotube", "other"])[lineage], "clone": lineage}
    cells = AnnData(values.astype(np.float32), obs)
    cells.obs_names = [f"cell{number}" for number in range(len(day))]
    cells.var_names = FACTORS + [f"GENE{number}" for number in range(10)]
    return cells


def screen(_, path):
    cells = time_course()
    cells.obs["genotype"] = np.where(np.arange(len(cells)) % 4 == 1, "MYOG KO", "wild type")
    cells.write_h5ad(path)


def cell_folder(props, path):
    path.mkdir()
    shutil.copy(props["cells.h5ad"], path)
    (path / "TFs.txt").write_text("\n".join(FACTORS))


def proteins(*genes):
    rng, letters = np.random.default_rng(len(genes)), list("ACDEFGHIKLMNPQRSTVWY")
    text = "".join(f">{gene}\n{''.join(rng.choice(letters, 30))}\n" for gene in genes)
    return lambda _, path: path.write_text(text)


def authors_table(props, path):
    rows = props.table("events").join(
        props.table("conditions").select("subject_id", "time", action="code"),
        ["subject_id", "time"],
        how="left",
    )
    renamed = rows.rename({"time": "charttime", "variable": "itemid", "value": "valuenum"})
    renamed.write_csv(path, separator="\t")


def codes(props):
    return props.table("conditions").select(pl.col("code").cast(pl.String).unique().sort())


def cohort(_, path):
    tables = longcovid.simulate(3000)
    seqcf.build([tables.events, tables.conditions], tables.subjects).cohort.write_parquet(path)


def ward_csv(props, path):
    props.table(path.stem).write_csv(path)


def ward_dataset(props, path):
    prepare("table", props["ward"], path)


def copy_of(name):
    return lambda props, path: shutil.copytree(props[name], path)


MAKERS = {
    "ward": lambda _, path: simulation.write(icu.simulate(120), path),
    "events.csv": ward_csv,
    "conditions.csv": ward_csv,
    "subjects.csv": ward_csv,
    "labs.tsv": authors_table,
    "edges.csv": lambda props, path: (
        codes(props).select(source="code", target=pl.lit("drug")).write_csv(path)
    ),
    "vectors.parquet": lambda props, path: (
        codes(props).with_columns(x=pl.int_range(pl.len()) / 2, y=1.0).write_parquet(path)
    ),
    "data/icu": ward_dataset,
    "data/eicu": copy_of("data/icu"),
    "data/mimic": copy_of("data/icu"),
    "runs/icu": lambda props, path: clef.fit(props["data/icu"], out=path),
    "runs/eicu": copy_of("runs/icu"),
    "runs/tuned": lambda props, path: clef.tune(props["data/icu"], out=path, trials=2),
    "runs/tuned.trials": lambda props, _: props["runs/tuned"],
    "runs/moment": lambda props, path: clef.fit(props["data/icu"], out=path, encoder="moment"),
    "cohort.parquet": cohort,
    "study": lambda props, path: seqcf.fit(props["cohort.parquet"]).save(path),
    "cells.h5ad": lambda _, path: time_course().write_h5ad(path),
    "screen.h5ad": screen,
    "myoblasts": cell_folder,
    "human-tfs.fasta": proteins(*FACTORS, "PAX7"),
    "myod1.fasta": proteins("MYOD1"),
    "data/wot": lambda props, path: prepare(
        "wot", props["myoblasts"], path, sequences=props["human-tfs.fasta"]
    ),
    "runs/wot": lambda props, path: clef.fit(props["data/wot"], out=path),
    "runs/myoblasts": copy_of("runs/wot"),
}
# What a snippet may use without defining it, besides `run`.
VARIABLES = {
    "clef": lambda _: clef,
    "events": lambda props: props.table("events"),
    "conditions": lambda props: props.table("conditions"),
    "subjects": lambda props: props.table("subjects"),
    "adata": lambda _: time_course(),
    "cells": lambda _: time_course(),
}
