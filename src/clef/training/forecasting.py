"""The LightningModule that trains the forecaster."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from clef.features.sampling import Examples
from clef.features.scaling import Scaling
from clef.features.schema import Schema
from clef.model.forecaster import Forecaster
from clef.options import Head, Options
from clef.training.learner import Learner
from clef.training.rounds import ROUND

HUBER_DELTA = 0.1  # in typical changes: nearly L1, because the metric is MAE
TAIL = 0.05  # on each side of a 90% interval
STANDARD_ERRORS = 5.5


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
        self.is_sampled = schema.programmes is not None
        self.register_buffer("best_score", torch.tensor(torch.inf))
        self.register_buffer("stale_rounds", torch.tensor(0))

    def loss(self, examples: Examples) -> Tensor:
        forecast = self.model(examples.batch)
        truth = examples.change.expand_as(forecast.change)
        huber = smooth_l1_loss(forecast.change, truth, beta=HUBER_DELTA, reduction="none").mean(0)
        change = forecast.change.detach().mean(0)
        above = examples.change - change
        beyond = torch.stack([-above, above], dim=1) - forecast.spread
        pinball = torch.maximum((1 - TAIL) * beyond, -TAIL * beyond).sum(1)
        errors = huber * self.weights(examples, change) + pinball * examples.weight
        return errors.sum() / max(len(errors), 1)

    def regularise(self, rate: float) -> None:
        responses = self.model.conditions.responses
        responses.shrink(rate * self.noise_level(STANDARD_ERRORS), self.evidence(responses))

    def validation_step(self, share: list[Examples]) -> None:
        errors = torch.zeros(2, len(self.scaling.change), dtype=torch.float64)
        for examples in share:
            errors += _errors(self.average(examples.batch).change.mean(0), examples, self.scaling)
        total = self.trainer.strategy.reduce(errors.to(self.device), reduce_op="sum")
        model, no_change = total[:, total[1] > 0]
        score = _relative(model, no_change, self.is_sampled).float()
        self.log("val_relative_mae", score, batch_size=1)
        self.stale_rounds.add_(1)
        if score < self.best_score:
            self.best_score.copy_(score)
            self.stale_rounds.zero_()
            self.best.load_state_dict(self.average.state_dict())
        elif self.stale_rounds % self.patience == 0:
            self.damping.mul_(0.5)

    def on_train_end(self) -> None:
        # The concept starts at no change, a score of 1. The direct head may start far above it.
        self.require_below(5 if self.options.head is Head.CLEF else 1000, self.best_score)

    def on_train_epoch_end(self) -> None:
        if self.stale_rounds >= 3 * self.patience:
            self.trainer.should_stop = True


def _errors(change: Tensor, examples: Examples, scaling: Scaling) -> Tensor:
    """[2, V] summed absolute errors in own units: the model's, and those of no change."""
    changes = torch.stack([examples.change, change.float(), torch.zeros_like(examples.change)])
    anchor, variable = examples.anchor.cpu().numpy(), examples.batch.variable.cpu()
    column = variable.numpy()
    values = scaling.to_values(anchor + changes.cpu().numpy() * scaling.change[column], column)
    errors = torch.from_numpy(abs(values[1:] - values[0]))
    return errors.new_zeros(2, len(scaling.change)).index_add_(1, variable, errors)


def _relative(model: Tensor, no_change: Tensor, is_sampled: bool) -> Tensor:
    """MAE over the MAE of no change, averaged over variables."""
    if not len(model):
        return model.new_ones(())
    if is_sampled:
        # A rarely expressed gene has few targets here, and its ratio alone could be anything.
        return (model / (model + no_change)).sum() / (no_change / (model + no_change)).sum()
    return (model / no_change).mean()
