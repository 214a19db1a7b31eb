"""The forecasting peers, each chosen by a line of settings such as `MLP width=128`."""

import yaml

import clef
from peers import lightgbm_per_variable, lightgbm_pooled, neural
from peers.protocol import Steps


def score(dataset: clef.Dataset, mode: str, split: str, settings: str) -> dict:
    """`settings` is a model's name, then any of its options as `KEY=VALUE`."""
    model, *words = settings.split()
    options = {key: yaml.safe_load(value) for key, value in (word.split("=") for word in words)}
    problem = Steps.of_dataset(dataset), mode, dataset.warmup, split
    if model in neural.NETWORKS:
        return neural.score(*problem, network=model, **options)
    module = {"per-variable": lightgbm_per_variable, "pooled": lightgbm_pooled}[model]
    return module.score(*problem, **options)
