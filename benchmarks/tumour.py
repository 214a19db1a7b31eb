"""Counterfactual error on the tumour benchmark, with default options, beside the Bayes floor.

    python benchmarks/tumour.py [--gammas G...] [--seeds S...]

Figures are RMSE as a percentage of the death volume, over every day of every test patient.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import clef
from clef.data.dataset import write_dataset
from clef_recipes import tumour
from tumour_floor import floor


def measure(gamma: float, seed: int) -> pl.DataFrame:
    tables = tumour.simulate(seed=seed, gamma=gamma)
    with TemporaryDirectory() as folder:
        dataset = write_dataset(tables, Path(folder, "data"), source="table")
        began = time.process_time()
        run = clef.fit(dataset, out=Path(folder, "run"), seed=seed)
        seconds = time.process_time() - began
        scores = run.evaluate().counterfactuals
    assert scores is not None
    return scores.errors.join(floor(tables), on="task").select(
        "task",
        "no_change",
        "floor",
        clef=100 * pl.col("rmse") / tumour.DEATH_VOLUME,
        gamma=pl.lit(gamma),
        seed=pl.lit(seed),
        cpu_seconds=pl.lit(seconds),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gammas", type=float, nargs="+", default=[0, 2, 4])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    results = []
    for gamma in options.gammas:
        for seed in options.seeds:
            results.append(measure(gamma, seed))
            print(*results[-1].rows(named=True), sep="\n", flush=True)
    means = pl.concat(results).drop("seed").group_by("gamma", "task", maintain_order=True).mean()
    with pl.Config(tbl_rows=-1, float_precision=3):
        print(means.with_columns(ratio=pl.col("clef") / pl.col("no_change")))


if __name__ == "__main__":
    main()
