"""The weights of runs of formats 1 and 2, in today's shapes. What is new gets zeros."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from clef.features.schema import Schema
from clef.features.summaries import LONG_DISTANCES, Feature
from clef.model.forecaster import FEATURE_SCALE
from clef.options import Head, Options
from clef.training.weights import new_forecaster

# Format 1 kept the head's layers under `concept`, by these names.
FORMAT_1_HEAD = {
    "summarise": "from_fused",
    "read": "from_features",
    "identity": "variable_bias",
    "interest": "variable_gain",
    "ffn": "ffn",
    "emit": "output",
}
SUMMARY_WIDTH = Feature.STALENESS + 1


def widened(stored: Mapping[str, Tensor], schema: Schema, options: Options) -> dict[str, Tensor]:
    old = dict(_renamed(*named, options.head) for named in stored.items())
    old["spread.read.weight"] = old["spread.read.weight"] / FEATURE_SCALE
    name = "head.network.from_features.weight"
    old[name] = _with_zeros(old[name], 1, SUMMARY_WIDTH, len(Feature) - SUMMARY_WIDTH)
    if options.programmes and options.head is Head.CLEF:  # its gate is the last output
        for name in ("head.network.output.weight", "head.network.output.bias"):
            old[name] = _with_zeros(old[name], 2, -1, LONG_DISTANCES.stop - LONG_DISTANCES.start)
    weights = {
        n: torch.zeros_like(w) for n, w in new_forecaster(schema, options).state_dict().items()
    }
    for name, weight in old.items():
        weights[name][tuple(map(slice, weight.shape))] = weight
    return weights


def _renamed(name: str, weight: Tensor, head: Head) -> tuple[str, Tensor]:
    if not (old := re.fullmatch(r"concept\.(\w+)(.*)", name)):
        return name, weight
    if old[1] == "emit" and head is Head.DIRECT:  # it had the concept's outputs, and used one
        weight = weight[..., :1]
    return f"head.network.{FORMAT_1_HEAD[old[1]]}{old[2]}", weight


def _with_zeros(weight: Tensor, dimension: int, place: int, count: int) -> Tensor:
    before, after = weight.tensor_split([place], dimension)
    zeros = torch.zeros_like(weight).narrow(dimension, 0, count)
    return torch.cat([before, zeros, after], dimension)
