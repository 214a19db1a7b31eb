"""The LightningModule: the forecaster's loss, its optimiser, and when to stop."""

from collections import defaultdict
from copy import deepcopy
from itertools import count
from math import inf
from typing import Any

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import EarlyStopping, WeightAveraging
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.nn.functional import smooth_l1_loss
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn

from clef.errors import ClefError
from clef.features.sampling import Examples
from clef.features.summaries import DISTANCES, Feature
from clef.model.memory import reuse_freed_memory
from clef.model.spread import pinball_loss
from clef.options import Head
from clef.training.datamodule import TrajectoryDataModule
from clef.training.optimiser import Optimiser, is_hidden_matrix, takes_orthogonal_steps
from clef.training.rounds import ROUND
from clef.training.transfer import share_of_rate
from clef.training.validation import RelativeMAE
from clef.training.weights import new_forecaster

SCORE = "val_relative_mae"
HUBER_DELTA = 0.1  # in typical changes: nearly L1, because the metric is MAE
# In typical changes. A gradient grows with the distances that the head multiplies, so a history
# with longer ones counts for less. On PhysioNet's validation split this lowered MAE by 3%.
FULL_WEIGHT_DISTANCE = 4.0
WARM_UP_STEPS = 20
AVERAGED_STEPS = 80
RESPONSE_RATE = 0.02  # a drug may move a value by many typical changes
RESPONSE_Z = 5.5  # standard errors from zero that a response's gradient needs
ABSURD_LOSS = 1e5  # in typical changes
# The concept starts at no change, a score of 1. Another head may start far above it.
ABSURD_CONCEPT_SCORE, ABSURD_SCORE = 5, 1000


class Diverged(ClefError):
    """The loss or the validation error has blown up."""


class ForecastModule(LightningModule):
    """Trains a forecaster for a DataModule's dataset and options.

    It brings its own weight averaging and early stopping. After a fit, `forecaster` has the
    averaged weights of the best epoch.
    """

    def __init__(self, data: TrajectoryDataModule) -> None:
        super().__init__()
        schema, self.options = data.schema, data.options
        self.scaling, self.batches_a_pass = schema.scaling, data.batches_a_pass
        self.training_steps = data.training_steps
        self.forecaster = new_forecaster(schema, self.options)
        if data.transfer:
            data.transfer.start(self.forecaster)
        is_sampled = schema.representation.variables_a_subject is not None
        self.metric = RelativeMAE(schema.scaling, pooled=is_sampled)
        # In epochs. Until the data has been seen twice, a worse score is only noise.
        self.patience = max(2, round(2 * self.batches_a_pass / ROUND))
        self.early_stopping = EarlyStopping(
            SCORE, patience=3 * self.patience, check_finite=False, check_on_train_epoch_end=False
        )
        self.plateau_factor, self.best_score = 1.0, inf
        self.best_weights: dict[str, Tensor] = {}

    def configure_callbacks(self) -> list[Callback]:
        return [WeightAveraging(use_buffers=False, multi_avg_fn=_average), self.early_stopping]

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        options = self.options
        optimiser = Optimiser(
            self._parameter_groups(),
            options.learning_rate,
            weight_decay=options.weight_decay,
            fused=True,
        )
        assert options.max_steps
        steps = self.trainer.max_steps if self.trainer.max_steps > 0 else options.max_steps

        def share_of_peak(step: int) -> float:
            warm_up, cool_down = (step + 1) / WARM_UP_STEPS, 0.05 + 2 * max(1 - step / steps, 0)
            return min(warm_up, self.plateau_factor, cool_down)

        schedule = LambdaLR(optimiser, share_of_peak)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_fit_start(self) -> None:
        reuse_freed_memory()

    def training_step(self, parts: list[Examples]) -> Tensor:
        losses, trainer = [], self.trainer
        for part, examples in zip(count(trainer.global_rank, trainer.world_size), parts):
            self._seed_dropout(part)
            losses.append(self.loss(examples))
        loss = torch.stack(losses).mean()
        self._require_below(ABSURD_LOSS, loss.item())
        self.log("loss", loss, batch_size=1)
        return loss

    def loss(self, examples: Examples) -> Tensor:
        """Huber for the median and pinball for the other quantiles, both in typical changes."""
        forecast = self.forecaster(examples.batch)
        typical_change = self.forecaster.typical_change[examples.batch.variable]
        errors = (examples.level - forecast.level) / typical_change  # [M, N]
        huber = smooth_l1_loss(errors, torch.zeros_like(errors), beta=HUBER_DELTA, reduction="none")
        median = forecast.level.detach().mean(0)
        weighted = huber.mean(0) * self._loss_weights(examples, median)
        farthest = examples.batch.summary[:, DISTANCES].abs().amax(1)
        weighted = weighted * (FULL_WEIGHT_DISTANCE / farthest).clamp(max=1)
        pinball = pinball_loss(forecast.spread, (examples.unrounded - median) / typical_change)
        return ((weighted + pinball) * examples.weight).sum() / max(len(median), 1)

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        """Then shrinks the response curves, so that only those that pass a score test leave zero.

        Batches hold different subjects, so Adam's normaliser is the spread between subjects, and
        `noise` is the mean step of a weight whose gradient is z standard errors from zero.
        """
        super().optimizer_step(*arguments, **keywords)
        optimiser, responses = self.trainer.optimizers[0], self.forecaster.conditions.responses
        z = self.forecaster.response_threshold * RESPONSE_Z
        noise = optimiser.param_groups[0]["lr"] * z / (self.batches_a_pass + z**2) ** 0.5
        squares = optimiser.state[responses.own].get("exp_avg_sq", torch.zeros_like(responses.own))
        responses.shrink(noise, gradient_size=squares.sqrt())

    def validation_step(self, share: list[Examples]) -> None:
        """Each process has one step, in which the forecaster holds the averaged weights."""
        self.metric.reset()
        for examples in share:
            batch = examples.batch
            forecast = self.forecaster(batch).level.mean(0)
            last = batch.summary[:, Feature.LEVEL]
            self.metric.update(examples.level, forecast, last, batch.variable)
        score = self.metric.compute().float()
        self.log(SCORE, score, batch_size=1, prog_bar=True)
        if score < self.best_score and not self.trainer.sanity_checking:
            self.best_score = float(score)
            self.best_weights = deepcopy(self.forecaster.state_dict())

    def on_validation_end(self) -> None:
        waited = self.early_stopping.wait_count
        if waited and waited % self.patience == 0:
            self.plateau_factor /= 2

    def on_fit_end(self) -> None:
        if SCORE in self.trainer.callback_metrics or self.best_weights:
            is_concept = self.options.head is Head.CLEF
            self._require_below(
                ABSURD_CONCEPT_SCORE if is_concept else ABSURD_SCORE, self.best_score
            )
            self.forecaster.load_state_dict(self.best_weights)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["progress"] = self.plateau_factor, self.best_score, self.best_weights

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.plateau_factor, self.best_score, self.best_weights = checkpoint["progress"]

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """The response curves, then the other weights by their rate and kind of step."""
        curves, options = self.forecaster.conditions.responses.own, self.options
        is_large = takes_orthogonal_steps(options, self.training_steps)
        alike = defaultdict(list)
        for name, weight in self.forecaster.named_parameters():
            if weight is not curves:
                share = share_of_rate(name, self.training_steps) if options.from_run else 1
                alike[share, is_large and is_hidden_matrix(name, weight)].append(weight)
        adam = {"lr": RESPONSE_RATE, "weight_decay": 0.0, "betas": (0.9, 0.99), "eps": 1e-12}
        return [{"params": [curves], **adam}] + [
            {"params": weights, "lr": share * options.learning_rate, "orthogonal": orthogonal}
            for (share, orthogonal), weights in alike.items()
        ]

    def _loss_weights(self, examples: Examples, forecast: Tensor) -> Tensor:
        """[N] what each error costs in own units, halfway from the last value to the forecast.

        Never at the target: a weight that saw it would bias the forecast.
        """
        halfway = (examples.batch.summary[:, Feature.LEVEL] + forecast.float()) / 2
        variable = examples.batch.variable.cpu().numpy()
        weights = self.scaling.loss_weights(halfway.cpu().numpy(), variable)
        return torch.from_numpy(weights).to(examples.weight)

    def _require_below(self, limit: float, figure: float) -> None:
        if not abs(figure) < limit:
            raise Diverged(
                f"The fit diverged at step {self.global_step}. Try a lower --learning-rate."
            )

    def _seed_dropout(self, part: int) -> None:
        """Then neither an interruption nor the number of processes changes a fit."""
        on_gpu = self.device.type == "cuda"
        source = (
            torch.cuda.default_generators[self.device.index] if on_gpu else torch.default_generator
        )
        source.manual_seed(hash((self.options.seed, self.global_step, part)))


def _average(averaged: list[Tensor], current: list[Tensor], steps: Tensor) -> None:
    """An exponential average whose memory grows with the fit, so that the start is forgotten."""
    memory = min(1 + (int(steps) + 1) / 5, AVERAGED_STEPS)
    get_ema_multi_avg_fn(decay=1 - 1 / memory)(averaged, current, steps)
