"""Fits that are only compared, and so need no effects, no intervals and no folder."""

import numpy as np

from clef.data.datamodule import TrajectoryDataModule
from clef.data.dataset import Dataset
from clef.model.effects import Effects
from clef.options import Accelerator, Options
from clef.training.hardware import Hardware
from clef.training.stages import forecasting, quietly, train
from clef.training.support import Recipients
from clef.training.trained import Trained


def fit_forecasts(
    dataset: Dataset, options: Options, accelerator: str = Accelerator.AUTO
) -> Trained:
    """The forecaster that `clef.fit` would train. Every effect is zero."""
    module = TrajectoryDataModule(dataset.path, options)
    schema = module.schema
    with quietly():
        learner = forecasting(module)
        train(learner, module, Hardware.chosen(accelerator, "32", 1))
        effects = Effects(schema, options.width)
    return Trained(
        schema,
        module.options,
        learner.best.cpu().eval(),
        effects,
        np.ones(len(schema.variables)),
        Recipients.of([], schema),
        dataset.path,
        dataset.fingerprint,
    )
