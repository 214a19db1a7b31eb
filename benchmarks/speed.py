"""Wall time of the command line, of a default fit, and of edits with the run loaded.

    CLEF_TEST_DATA=... python benchmarks/speed.py

Edits use the eICU labs, whose stays are repeated to make the large cohort.
"""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import polars as pl

import clef
import clef_recipes

COHORT = 10_000
TIMES = [f"+{hours}" for hours in range(3, 33, 3)]


def seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return median(once() for _ in range(repeats))


def command(*arguments: object) -> Callable[[], object]:
    words = [Path(sys.executable).with_name("clef"), *map(str, arguments)]
    return lambda: subprocess.run(words, check=True, capture_output=True)


def cohort_of(raw: Path, size: int) -> dict[str, pl.DataFrame]:
    tables = {
        n: pl.read_parquet(raw / f"{n}.parquet") for n in ("events", "conditions", "subjects")
    }
    copies = tables["subjects"].select("subject_id").sample(size, with_replacement=True, seed=0)
    return {
        name: table.join(copies.with_row_index(), on="subject_id")
        .with_columns(subject_id="index")
        .drop("index")
        for name, table in tables.items()
    }


def main() -> None:
    logging.disable(logging.WARNING)
    raw = Path(os.environ["CLEF_TEST_DATA"], "eicu-labs")
    print(f"clef --help: {seconds(command('--help'), 9):.2f} s")
    with TemporaryDirectory() as folder:
        data = clef_recipes.prepare("table", raw, out=Path(folder, "data"))
        out = Path(folder, "run")
        print(f"clef fit: {seconds(command('fit', data.path, '--out', out), 1):.0f} s")
        run = clef.Run.load(out)
    for size, repeats in [(1, 101), (COHORT, 3)]:
        tables = cohort_of(raw, size)
        took = seconds(
            lambda tables=tables: run.edit(at=TIMES, give="drug//insulin@+0", **tables).table,
            repeats,
        )
        print(f"edit, {size:,} subjects at {len(TIMES)} times: {1000 * took:,.1f} ms")


if __name__ == "__main__":
    main()
