"""The LightningModule that trains the forecaster."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss
from torchmetrics import Metric

from clef.data.datamodule import ROUND
from clef.data.sampling import Examples
from clef.data.schema import Schema
from clef.model.forecaster import Forecaster
from clef.options import Options
from clef.training.learner import Learner

HUBER_DELTA = 0.1  # in typical changes: nearly L1, because the metric is MAE
TAIL = 0.05  # on each side of a 90% interval
STANDARD_ERRORS = 5.5


class RelativeError(Metric):
    """MAE over the MAE of no change, in each variable's own units, averaged over variables."""

    errors: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.scaling, self.is_sampled = schema.scaling, schema.programmes is not None
        self.add_state("errors", torch.zeros(2, len(schema.variables)), dist_reduce_fx="sum")

    def update(self, change: Tensor, examples: Examples) -> None:
        variable = examples.batch.variable
        changes = torch.stack([examples.change, change, torch.zeros_like(change)]).cpu().numpy()
        anchor, column = examples.anchor.cpu().numpy(), variable.cpu().numpy()
        values = self.scaling.to_values(anchor + changes * self.scaling.change[column], column)
        errors = torch.from_numpy(np.abs(values[1:] - values[0]))
        self.errors.index_add_(1, variable, errors.to(self.errors))

    def compute(self) -> Tensor:
        model, no_change = self.errors[:, self.errors[1] > 0]
        if self.is_sampled and len(model):
            # A rarely expressed gene has few targets here, and its ratio alone could be anything.
            return (model / (model + no_change)).sum() / (no_change / (model + no_change)).sum()
        return (model / no_change).mean() if len(model) else self.errors.new_ones(())


class Forecasting(Learner):
    """Keeps the averaged weights of its best round, slows on a plateau, and then stops."""

    model: Forecaster
    average: Forecaster
    best_score: Tensor
    stale_rounds: Tensor

    def __init__(self, schema: Schema, options: Options, batches_a_pass: float) -> None:
        assert options.max_steps
        super().__init__(
            Forecaster(schema, options), schema, options, options.max_steps, batches_a_pass
        )
        self.best = deepcopy(self.average)
        # In rounds. Until the data has been seen twice, a worse score is only noise.
        self.patience = max(2, round(2 * batches_a_pass / ROUND))
        self.relative_error = RelativeError(schema)
        self.register_buffer("best_score", torch.tensor(torch.inf))
        self.register_buffer("stale_rounds", torch.tensor(0))

    def training_step(self, examples: Examples) -> Tensor:
        forecast = self.model(examples.batch)
        truth = examples.change.expand_as(forecast.change)
        huber = smooth_l1_loss(forecast.change, truth, beta=HUBER_DELTA, reduction="none").mean(0)
        change = forecast.change.detach().mean(0)
        above = examples.change - change
        beyond = torch.stack([-above, above], dim=1) - forecast.spread
        pinball = torch.maximum((1 - TAIL) * beyond, -TAIL * beyond).sum(1)
        errors = huber * self.weights(examples, change) + pinball * examples.weight
        loss = errors.sum() / max(len(errors), 1)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss

    def regularise(self, rate: float) -> None:
        responses = self.model.conditions.responses
        responses.shrink(rate * self.noise_level(STANDARD_ERRORS), self.evidence(responses))

    def validation_step(self, examples: Examples) -> None:
        self.relative_error.update(self.average(examples.batch).change.mean(0), examples)

    def on_validation_epoch_end(self) -> None:
        score = self.relative_error.compute()
        self.relative_error.reset()
        self.log("val_relative_mae", score)
        self.stale_rounds.add_(1)
        if score < self.best_score:
            self.best_score.copy_(score)
            self.stale_rounds.zero_()
            self.best.load_state_dict(self.average.state_dict())
        elif self.stale_rounds % self.patience == 0:
            self.damping.mul_(0.5)

    def on_train_epoch_end(self) -> None:
        if self.stale_rounds >= 3 * self.patience:
            self.trainer.should_stop = True
