"""Whole fits on this machine's GPU and CPU, on a simulated ICU cohort.

python benchmarks/devices.py [--subjects N] accelerator=cuda,precision=bf16 accelerator=cpu ...
"""

import argparse
import json
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import clef
from clef.datasets.dataset import Dataset, write_dataset
from clef_recipes.simulators import icu


def measure(dataset: Dataset, out: Path, settings: dict) -> dict:
    began = time.perf_counter()
    run = clef.fit(dataset, out=out, **settings)
    rounds = pl.read_csv(out / "logs" / "forecasts.csv")
    seconds = rounds["seconds"].diff().drop_nulls()  # the first round includes start-up
    return {
        "seconds": time.perf_counter() - began,
        "batch": run.options.batch_size,
        "steps": rounds["step"][-1],
        "ms": 1000 * seconds.sum() / (rounds["step"][-1] - rounds["step"][0]),
        "validation": rounds["val_relative_mae"].min(),
    }


def parse(text: str) -> dict:
    settings = dict(pair.split("=") for pair in text.split(","))
    for name, value in settings.items():
        with suppress(ValueError):
            settings[name] = json.loads(value)
    return settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", help="keywords of clef.fit, as name=value,...")
    parser.add_argument("--subjects", type=int, default=50_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        tables = icu.simulate(arguments.subjects)
        dataset = write_dataset(tables, Path(scratch, "data"), source="table")
        for text in arguments.settings:
            figures = measure(dataset, Path(scratch, "run"), parse(text))
            shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
            print(f"{text}: {shown}", flush=True)


if __name__ == "__main__":
    main()
