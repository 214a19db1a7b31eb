"""The peers' settings: for each cohort and mode, the best on validation of those in the trials.

    python benchmarks/peers.py

scores each line of benchmarks/peer_trials.csv that has no figure yet. Add a line to try more.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import yaml

import cohorts
import lightgbm_peer
import lightgbm_pooled
import neural_peer
from protocol import Steps

PEERS = ("neural", "LightGBM")
TRIALS = Path(__file__).with_name("peer_trials.csv")
# A simulated cohort has no trials, and takes the settings of a real one.
BORROWED = {"neural": "eicu-labs", "LightGBM": "mimic-iv-demo"}


def best_settings(data: str, mode: str, peer: str) -> str:
    trials = pl.read_csv(TRIALS).drop_nulls().filter(mode=mode, peer=peer)
    if data not in trials["data"]:
        data = "cells-mesc" if data == "simulated-cells" else BORROWED[peer]
    return trials.filter(data=data).sort("val_relative_mae")["settings"][0]


def score(steps: Steps, mode: str, warmup: int, split: str, settings: str) -> dict:
    """`settings` is a model's name, then any of its options as `KEY=VALUE`."""
    model, *words = settings.split()
    options = {key: yaml.safe_load(value) for key, value in (word.split("=") for word in words)}
    if model in neural_peer.NETWORKS:
        return neural_peer.score(steps, mode, warmup, split, network=model, **options)
    module = {"per-variable": lightgbm_peer, "pooled": lightgbm_pooled}[model]
    return module.score(steps, mode, warmup, split, **options)


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    trials = pl.read_csv(TRIALS, schema_overrides={"val_relative_mae": pl.Float64}).to_dicts()
    for trial in trials:
        if trial["val_relative_mae"] is None and cohorts.is_available(trial["data"]):
            with TemporaryDirectory() as scratch:
                dataset = cohorts.prepared(trial["data"], Path(scratch, "data"))
                steps = Steps.of_dataset(dataset)
            scores = score(steps, trial["mode"], dataset.warmup, "val", trial["settings"])
            trial["val_relative_mae"] = scores["relative_mae"]
            print(*trial.values(), flush=True)
            pl.from_dicts(trials, infer_schema_length=None).write_csv(TRIALS, float_precision=4)


if __name__ == "__main__":
    main()
