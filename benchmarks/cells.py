"""Accuracy and cost on cells.

    python benchmarks/cells.py [real|heads|unseen|transport|scale]... [--max-steps N]

The real time courses are read from the folder in CLEF_TEST_DATA, and skipped without it.
Run `scale` by itself: peak memory is the whole process's.
"""

import argparse
import os
import resource
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

import clef
import clef_recipes
from clef.data.dataset import write_dataset
from clef_recipes.cells import simulate
from clef_recipes.transport import transport_map

EMBEDDINGS = {"cells-myoblast": "esm2", "cells-mesc": "text"}
NAMES = ("simulated-cells", *EMBEDDINGS)


def prepared(name: str, out: Path) -> clef.Dataset | None:
    if name not in EMBEDDINGS:
        return write_dataset(simulate(), out, source="table")
    if real := os.environ.get("CLEF_TEST_DATA"):
        fasta = Path(real, "human-tfs.fasta") if EMBEDDINGS[name] == "esm2" else None
        return clef_recipes.prepare("wot", Path(real, name), out, sequences=fasta)
    print(f"Skipped {name}: CLEF_TEST_DATA is not set.")
    return None


def show(table: pl.DataFrame | None) -> None:
    plain = {"tbl_hide_dataframe_shape": True, "tbl_hide_column_data_types": True}
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_cols=-1, float_precision=4, **plain):
        print(table, end="\n\n", flush=True)


def real(scratch: Path, **options: Any) -> None:
    """Real time courses, on cells never seen in training."""
    for name, kind in EMBEDDINGS.items():
        if dataset := prepared(name, scratch / "data"):
            for mode in ("immediate", "delayed"):
                run = clef.fit(dataset, out=scratch / "run", mode=mode, embeddings=kind, **options)
                scores = run.evaluate()
                print(f"{name}, {kind}, {mode}: relative MAE {scores.relative_mae:.3f}")
                show(scores.genes)


def heads(scratch: Path, **options: Any) -> None:
    """Zero-shot MAE on simulated cells, with the same options for both heads."""
    dataset = prepared(NAMES[0], scratch / "data")
    for head in ("clef", "direct"):
        print(head)
        show(clef.fit(dataset, out=scratch / "run", head=head, **options).evaluate().zero_shot)


def unseen(scratch: Path, **options: Any) -> None:
    """The clef head of `heads` again, with the factors' embeddings dealt out at random."""
    tables = simulate()
    shuffled = tables.extras["embeddings"].with_columns(pl.col("vector").shuffle(seed=0))
    tables = replace(tables, extras={"embeddings": shuffled})
    dataset = write_dataset(tables, scratch / "data", source="table")
    print("clef, shuffled embeddings")
    show(clef.fit(dataset, out=scratch / "run", **options).evaluate().zero_shot)


def transport(scratch: Path, **options: Any) -> None:
    dense = simulate(subjects=5_000, genes=1_479, steps=5).dense
    assert dense
    source, target = np.log1p(dense.values[3::5]), np.log1p(dense.values[4::5])
    began = time.perf_counter(), time.process_time()
    transport_map(source, target)
    _report("A map between two days of 5,000 cells", began)


def scale(scratch: Path, **options: Any) -> None:
    began = time.perf_counter(), time.process_time()
    tables = simulate(subjects=2_000, genes=1_479, steps=39)
    dataset = write_dataset(tables, scratch / "data", source="table")
    del tables
    _report("Simulating and writing 2,000 x 39 x 1,479", began)
    began = time.perf_counter(), time.process_time()
    run = clef.fit(dataset, out=scratch / "run", **options)
    _report("Fitting", began)
    print(pl.read_csv(run.path / "logs" / "forecasts.csv").row(-1, named=True))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def _report(what: str, began: tuple[float, float]) -> None:
    wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    print(f"{what}: {wall:.1f} s, {cpu:.1f} s of CPU", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (real, heads, unseen, transport, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1], help=", ".join(parts))
    parser.add_argument("--max-steps", type=int)
    asked = parser.parse_args()
    for name in asked.parts:
        with TemporaryDirectory() as scratch:
            parts[name](Path(scratch), max_steps=asked.max_steps)


if __name__ == "__main__":
    main()
