"""Relative MAE on the test split, with default options, beside LightGBM on the same tables.

    python benchmarks/accuracy.py [NAME]... [--modes M...] [--seeds S...] [--option KEY=VALUE]...

The real datasets are read from the folder in CLEF_TEST_DATA, and skipped without it.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import clef
import clef_recipes
import lightgbm_peer
from clef.data.dataset import Dataset, write_dataset
from clef_recipes import icu
from scenarios import FORECASTING

REAL = {
    "eicu-labs": "table",
    "eicu-demo": "eicu",
    "mimic-iv-demo": "mimic",
    "mimic-iv-meds": "meds",
}
SIMULATED = {"icu": icu.simulate, **FORECASTING}


def prepared(name: str, out: Path) -> Dataset | None:
    if name in SIMULATED:
        return write_dataset(SIMULATED[name](seed=0), out, source="table")
    if real := os.environ.get("CLEF_TEST_DATA"):
        return clef_recipes.prepare(REAL[name], Path(real, name), out=out)
    print(f"Skipped {name}: CLEF_TEST_DATA is not set.")
    return None


def measure(
    dataset: Dataset, mode: str, seeds: list[int], options: dict[str, str]
) -> dict[str, object]:
    scores, began = [], time.process_time()
    for seed in seeds:
        run = clef.fit(dataset, out=dataset.path.with_name("run"), mode=mode, seed=seed, **options)
        scores.append(run.evaluate().summary.row(0, named=True))
    figures = pl.DataFrame(scores)
    return {
        "clef": figures["relative_mae"].mean(),
        "each seed": [round(score, 4) for score in figures["relative_mae"]],
        "coverage": figures["coverage"].mean(),
        "cpu seconds": round((time.process_time() - began) / len(seeds)),
    }


def peer(dataset: Dataset, mode: str) -> float:
    tables = dataset.tables()
    frames = pl.collect_all([tables.events, tables.conditions, tables.subjects])
    return lightgbm_peer.score(*frames, mode, dataset.warmup).relative_mae


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[*REAL, *SIMULATED])
    parser.add_argument("--modes", nargs="+", default=["immediate", "delayed"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--option", action="append", default=[], help="such as encoder=xlstm")
    arguments = parser.parse_args()
    options = dict(option.split("=") for option in arguments.option)
    for name in arguments.names:
        with TemporaryDirectory() as folder:
            if (dataset := prepared(name, Path(folder, "data"))) is None:
                continue
            for mode in arguments.modes:
                figures = measure(dataset, mode, arguments.seeds, options)
                if not options:
                    figures["LightGBM"] = peer(dataset, mode)
                print(name, mode, *arguments.option, figures, flush=True)


if __name__ == "__main__":
    main()
