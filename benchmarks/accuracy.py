"""Relative MAE on the test split: Clef with default options, and each peer on the same targets.

As a command it scores Clef alone, with other seeds or options:

    python benchmarks/accuracy.py NAME... [--modes M...] [--seeds S...] [--option KEY=VALUE]...
"""

import argparse
import logging
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import clef
import cohorts
import peers
from protocol import MODES, Steps


def measure(scratch: Path, *names: str) -> Iterator[dict]:
    """Fits run side by side, each on one thread, as many at a time as the run has threads."""
    workers = int(os.environ["OMP_NUM_THREADS"])
    paths = {name: cohorts.prepared(name, scratch / name).path for name in names}
    limits = "OMP_NUM_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT"
    os.environ.update(dict.fromkeys(limits, "1"))
    with ProcessPoolExecutor(workers, get_context("spawn"), initializer=_warm_up) as pool:
        jobs = {
            (name, model, mode): pool.submit(_score, paths[name], model, mode)
            for name, model, mode in product(names, ("Clef", *peers.PEERS), MODES)
        }
        for name, mode in product(names, MODES):
            models = jobs[name, "Clef", mode].result()
            for peer in peers.PEERS:
                models |= jobs[name, peer, mode].result()
            if len({scores["targets"] for scores in models.values()}) > 1:
                raise AssertionError(f"The models were scored on different targets: {models}")
            yield {"data": name, "mode": mode, "models": models}


def score_clef(path: Path, mode: str, **options: object) -> dict[str, dict]:
    """Clef's scores, and those of the baselines that `evaluate` shows beside it."""
    name, out = path.name, path.with_name(f"{path.name}-{mode}")
    began = time.perf_counter()
    run = clef.fit(
        path, out=out, mode=mode, **{"embeddings": cohorts.EMBEDDINGS.get(name)} | options
    )
    seconds = time.perf_counter() - began
    summary = run.evaluate().summary
    scores = summary.select("model", "relative_mae", "mae", "targets").rows_by_key(
        "model", named=True, unique=True
    )
    ours = scores.pop("clef") | summary.select("coverage", "lower", "upper").row(0, named=True)
    ours["seconds"] = seconds
    return {"Clef": ours} | scores


def _score(path: Path, model: str, mode: str) -> dict[str, dict]:
    if model == "Clef":
        return score_clef(path, mode)
    dataset, settings = clef.Dataset.open(path), peers.best_settings(path.name, mode, model)
    began = time.perf_counter()
    scores = peers.score(Steps.of_dataset(dataset), mode, dataset.warmup, "test", settings)
    return {model: scores | {"seconds": time.perf_counter() - began, "settings": settings}}


def _warm_up() -> None:
    """No model pays for imports, of which torch's first optimiser makes many."""
    import torch

    torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).step()
    logging.disable(logging.WARNING)
    assert clef.fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=[*cohorts.REAL, *cohorts.SIMULATED])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--option", action="append", default=[], help="such as encoder=xlstm")
    asked = parser.parse_args()
    options = dict(option.split("=") for option in asked.option)
    for name in asked.names:
        if not cohorts.is_available(name):
            print(f"Skipped {name}: CLEF_TEST_DATA is not set.")
            continue
        with TemporaryDirectory() as scratch:
            path = cohorts.prepared(name, Path(scratch, name)).path
            for mode, seed in product(asked.modes, asked.seeds):
                scores = score_clef(path, mode, seed=seed, **options)["Clef"]
                figures = f"{scores['relative_mae']:.4f} in {scores['seconds']:.0f} s"
                print(f"{name}, {mode}, seed {seed}: {figures}", flush=True)


if __name__ == "__main__":
    main()
