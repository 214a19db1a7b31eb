"""Fits that are only compared, and so need no effects, no intervals and no folder."""

import numpy as np

from clef.datasets.dataset import Dataset
from clef.effects.fitted import Effects
from clef.effects.recipients import Recipients
from clef.options import Accelerator, Options
from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware
from clef.training.stages import forecasting, quietly, train
from clef.training.trained import Trained


def fit_forecasts(
    dataset: Dataset, options: Options, accelerator: str = Accelerator.AUTO
) -> Trained:
    """The forecaster that `clef.fit` would train. No effect is estimated."""
    module = TrajectoryDataModule(dataset.path, options)
    schema = module.schema
    with quietly():
        learner = forecasting(module)
        train(learner, module, Hardware.chosen(accelerator, "32", 1))
    return Trained(
        schema,
        module.options,
        learner.best.cpu().eval(),
        Effects.of([]),
        np.ones(len(schema.variables)),
        Recipients.of([], schema),
        dataset.path,
        dataset.fingerprint,
    )
