"""The Clef paper's table: last value, VAR, and each encoder with and without Clef, by test MAE.

    python benchmarks/paper_table.py prepare FOLDER [NAME]...
    python benchmarks/paper_table.py run FOLDER [NAME]... [--jobs N] [--encoders E...]
    python benchmarks/paper_table.py print FOLDER

`prepare` writes the real datasets in CLEF_TEST_DATA with their embeddings, so that `run` needs no
network and no extra but the encoders'. `run` simulates the rest, saves each result as it comes,
and skips those already there. MOMENT is skipped where its package or weights can't be had.
"""

import argparse
import json
import logging
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import clef
import cohorts
from clef.datasets.dataset import Dataset, write_dataset
from clef.evaluation.evaluate import evaluate
from clef.evaluation.forecasts_only import fit_forecasts
from clef.model.encoders.moment import locate
from clef.options import Encoder, Mode, Options
from clef.outputs import replacing_file
from clef.training.datamodule import TrajectoryDataModule
from cohorts import EMBEDDINGS
from result_tables import markdown

NAMES = ("simulated-cells", "cells-myoblast", "cells-mesc", "eicu-labs", "mimic-iv-demo")
HEADS = {
    "direct": {"head": "direct"},
    "Clef": {"head": "clef"},
    "Clef with no FFN": {"head": "clef", "ffn": False},
}


def prepare(folder: Path, name: str) -> None:
    if name not in EMBEDDINGS:
        cohorts.prepared(name, folder / name)
        return
    with TemporaryDirectory() as scratch:
        dataset = cohorts.prepared(name, Path(scratch, name))
        schema = TrajectoryDataModule(dataset.path, Options(embeddings=EMBEDDINGS[name])).schema
        embedded = schema.vocabulary.table.filter(pl.col("vector").arr.max() > 0)
        extras = {"embeddings": embedded.select("code", "vector")}
        tables = replace(dataset.tables(), counterfactuals=None, plans=None, extras=extras)
        write_dataset(tables, folder / name, source=dataset.source, warmup=dataset.warmup)


def measure(path: Path, head: str, options: Options, accelerator: str, out: Path) -> dict:
    logging.disable(logging.WARNING)
    dataset, began = Dataset.open(path), time.perf_counter()
    trained = fit_forecasts(dataset, replace(options, **HEADS[head]), accelerator)
    summary = evaluate(trained, dataset, "test", None).summary
    names = {"clef": f"{options.encoder}, {head}"}
    scores = summary.select(pl.col("model").replace(names), "mae", "relative_mae").rows()
    record = {"data": path.name, "mode": str(options.mode), "seconds": time.perf_counter() - began}
    with replacing_file(out) as file:
        file.write_text(json.dumps(record | {"scores": scores}))
    return record | {"score": scores[0]}


def run(folder: Path, asked: argparse.Namespace) -> None:
    names = [name for name in asked.names if (folder / name).is_dir()]
    shared = Options(max_steps=asked.max_steps, moment_model=asked.moment_model)
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS"], "1"))
    with ProcessPoolExecutor(asked.jobs, get_context("spawn")) as pool:
        jobs = {}
        for encoder, name, mode, head in product(_usable(asked), names, asked.modes, HEADS):
            out = folder / "results" / f"{name} {mode} {encoder} {head}.json".replace(" ", "_")
            if not out.exists():
                options = replace(shared, encoder=encoder, mode=mode)
                job = pool.submit(measure, folder / name, head, options, asked.accelerator, out)
                jobs[job] = out.stem
        for job in as_completed(jobs):
            error = job.exception()
            print(f"{jobs[job]} failed: {error!r}" if error else job.result(), flush=True)


def table(folder: Path) -> str:
    """Each cell is MAE, and relative MAE in brackets."""
    records = [json.loads(path.read_bytes()) for path in folder.glob("results/*.json")]
    cells = {
        (model, record["data"], record["mode"]): f"{mae:#.4g} ({relative:.3f})"
        for record in records
        for model, mae, relative in record["scores"]
    }
    models = ["last value", "VAR", *(f"{e}, {head}" for e, head in product(Encoder, HEADS))]
    models, names = (
        [label for label in labels if any(label in key for key in cells)]
        for labels in (models, NAMES)
    )
    return "\n\n".join(
        markdown(
            {mode.title(): model}
            | {cohorts.title(name): cells.get((model, name, mode), "") for name in names}
            for model in models
        )
        for mode in Mode
        if any(mode in key for key in cells)
    )


def _usable(asked: argparse.Namespace) -> list[str]:
    try:
        if Encoder.MOMENT in asked.encoders:
            locate(asked.moment_model)
    except clef.ClefError as error:
        print(f"Skipped MOMENT: {error}")
        return [encoder for encoder in asked.encoders if encoder != Encoder.MOMENT]
    return asked.encoders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["prepare", "run", "print"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--jobs", type=int, default=1, help="fits at a time, each on one thread")
    parser.add_argument("--encoders", nargs="+", choices=list(Encoder), default=list(Encoder))
    parser.add_argument("--modes", nargs="+", choices=list(Mode), default=list(Mode))
    parser.add_argument("--accelerator", default="cpu")
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--moment-model", default=Options.moment_model)
    asked = parser.parse_args()
    if asked.action != "print":
        made_here = cohorts.REAL if asked.action == "prepare" else cohorts.SIMULATED
        for name in (name for name in asked.names if not (asked.folder / name).exists()):
            if name in made_here and cohorts.is_available(name):
                prepare(asked.folder, name)
            elif name in cohorts.REAL:
                print(f"Skipped {name}: prepare it first, with CLEF_TEST_DATA set.")
    if asked.action == "run":
        run(asked.folder, asked)
    print(table(asked.folder))


if __name__ == "__main__":
    main()
