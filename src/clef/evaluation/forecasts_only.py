"""Fits that are only compared, and so need no effects, no intervals and no folder."""

import numpy as np

from clef.datasets.dataset import Dataset
from clef.effects.fitted import Effects
from clef.effects.recipients import Recipients
from clef.options import Accelerator, Options
from clef.training.calibration import Calibration
from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware
from clef.training.module import ForecastModule
from clef.training.trained import Trained
from clef.training.trainer import quietly, train


def fit_forecasts(
    dataset: Dataset, options: Options, accelerator: str = Accelerator.AUTO
) -> Trained:
    """The forecaster that `clef.fit` would train. No effect is estimated."""
    data = TrajectoryDataModule(dataset.path, options)
    schema = data.schema
    with quietly():
        model = ForecastModule(data)
        train(model, data, Hardware.chosen(accelerator, "32", 1))
    return Trained(
        schema,
        data.options,
        model.forecaster.cpu().eval(),
        Effects.of([]),
        Calibration.even(np.ones(len(schema.variables))),
        None,
        Recipients.of([], schema),
        dataset.path,
        dataset.fingerprint,
    )
