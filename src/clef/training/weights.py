"""Building a forecaster, and loading stored weights into one."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from clef.cells.forecaster import GeneForecaster
from clef.features.schema import Schema
from clef.model.forecaster import Forecaster
from clef.options import Head, Options

# Runs and searches of format 1 kept the head's layers under `concept`, by these names.
FORMAT_1_HEAD = {
    "summarise": "from_fused",
    "read": "from_features",
    "identity": "variable_bias",
    "interest": "variable_gain",
    "ffn": "ffn",
    "emit": "output",
}


def new_forecaster(schema: Schema, options: Options) -> Forecaster:
    """The seed alone decides its weights, and the caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(options.seed)
        return (GeneForecaster if options.programmes else Forecaster)(schema, options)


def stored_forecaster(
    schema: Schema, options: Options, weights: Mapping[str, Tensor]
) -> Forecaster:
    forecaster = new_forecaster(schema, options).eval().requires_grad_(False)
    forecaster.load_state_dict(dict(_upgraded(*named, options.head) for named in weights.items()))
    return forecaster


def _upgraded(name: str, weight: Tensor, head: Head) -> tuple[str, Tensor]:
    if not (old := re.fullmatch(r"concept\.(\w+)(.*)", name)):
        return name, weight
    if old[1] == "emit" and head is Head.DIRECT:  # it had the concept's outputs, and used one
        weight = weight[..., :1]
    return f"head.network.{FORMAT_1_HEAD[old[1]]}{old[2]}", weight
