"""Building a forecaster, and loading stored weights into one."""

from collections.abc import Mapping

import torch
from torch import Tensor

from clef.cells.forecaster import GeneForecaster
from clef.features.schema import Schema
from clef.model.forecaster import Forecaster
from clef.options import Options


def new_forecaster(schema: Schema, options: Options) -> Forecaster:
    """The seed alone decides its weights, and the caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(options.seed)
        return (GeneForecaster if options.programmes else Forecaster)(schema, options)


def stored_forecaster(
    schema: Schema, options: Options, weights: Mapping[str, Tensor]
) -> Forecaster:
    forecaster = new_forecaster(schema, options).eval().requires_grad_(False)
    forecaster.load_state_dict(weights)
    return forecaster
