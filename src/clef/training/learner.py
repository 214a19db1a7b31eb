"""How the forecaster is optimised. `clef.training.forecasting` says what for."""

from copy import deepcopy
from itertools import count
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from clef.errors import ClefError
from clef.features.sampling import Examples
from clef.features.schema import Schema
from clef.model.responses import Responses
from clef.options import Options

WARM_UP_STEPS = 20
ABSURD_LOSS = 1e5  # in typical changes
RESPONSE_RATE = 0.02  # a drug may move a value by many typical changes
AVERAGED_STEPS = 80
# A drug moves few labs, but a factor moves most programmes a little, so few responses are zero.
STRICTNESS_FOR_PROGRAMMES = 0.05


class Diverged(ClefError):
    """The loss or the validation error has blown up."""


class Learner(LightningModule):
    """AdamW with a moving average of the weights, which is the model that is kept."""

    damping: Tensor

    def __init__(
        self,
        model: nn.Module,
        schema: Schema,
        options: Options,
        steps: int,
        batches_a_pass: float,
    ) -> None:
        super().__init__()
        self.model, self.scaling, self.options = model, schema.scaling, options
        self.strictness = STRICTNESS_FOR_PROGRAMMES if schema.programmes else 1
        self.steps, self.batches_a_pass = steps, batches_a_pass
        self.average = deepcopy(model).requires_grad_(False).eval()
        self.register_buffer("damping", torch.tensor(1.0))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        responses = [m.own for m in self.model.modules() if isinstance(m, Responses)]
        rest = [
            weight
            for weight in self.parameters()
            if weight.requires_grad and not any(weight is own for own in responses)
        ]
        groups = [
            {
                "params": responses,
                "peak": RESPONSE_RATE,
                "weight_decay": 0.0,
                "betas": (0.9, 0.99),
                "eps": 1e-12,
            },
            {"params": rest, "peak": self.options.learning_rate},
        ]
        return torch.optim.AdamW(groups, weight_decay=self.options.weight_decay, fused=True)

    def on_train_start(self) -> None:
        self._averaged: list[Tensor] = list(self.average.parameters())
        self._current: list[Tensor] = list(self.model.parameters())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # The saved round is over. Left alone, Lightning would repeat its last batch or validation.
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        progress.update(current=dict.fromkeys(progress["current"], 0), is_last_batch=False)

    def loss(self, examples: Examples) -> Tensor:
        """The mean over one part of a batch."""
        raise NotImplementedError

    def training_step(self, parts: list[Examples]) -> Tensor:
        losses, trainer = [], self.trainer
        for part, examples in zip(count(trainer.global_rank, trainer.world_size), parts):
            self._seed_dropout(part)
            losses.append(self.loss(examples))
        loss = torch.stack(losses).mean()
        self.require_below(ABSURD_LOSS, loss)
        return loss

    def require_below(self, limit: float, figure: Tensor) -> None:
        if not figure.abs() < limit:
            raise Diverged(
                f"The fit diverged at step {self.global_step}. Try a lower --learning-rate."
            )

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * self._pace()

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        super().optimizer_step(*arguments, **keywords)
        self.regularise(RESPONSE_RATE * self._pace())
        weight = 1 / min(1 + self.global_step / 5, AVERAGED_STEPS)
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged, self._current, weight)

    def weights(self, examples: Examples, change: Tensor) -> Tensor:
        """[N] what each error costs, judged halfway to the forecast change.

        Never at the target: a weight that saw it would bias the forecast.
        """
        variable = examples.batch.variable.cpu().numpy()
        moved = change.detach().float().cpu().numpy() * self.scaling.change[variable]
        stakes = self.scaling.stakes(examples.anchor.cpu().numpy() + moved / 2, variable)
        return examples.weight * torch.from_numpy(stakes).to(examples.weight)

    def regularise(self, rate: float) -> None:
        """Called after each step, with the step size of the response curves."""

    def evidence(self, responses: Responses) -> Tensor:
        """How well each knot is measured against its curve's best, by the size of its gradients."""
        state = self.trainer.optimizers[0].state[responses.own]
        size = state.get("exp_avg_sq", torch.zeros_like(responses.own)).sqrt()
        return size / size.amax(1, keepdim=True).clamp(min=1e-20)

    def noise_level(self, standard_errors: float) -> float:
        """The mean Adam step of a weight whose gradient is this many standard errors from zero.

        Batches hold different subjects, so Adam's normaliser is the spread between subjects.
        Shrinking by this much keeps only the responses that pass a score test.
        """
        required = self.strictness * standard_errors
        return required / (self.batches_a_pass + required**2) ** 0.5

    def _seed_dropout(self, part: int) -> None:
        """Then neither an interruption nor the number of processes changes a fit."""
        on_gpu = self.device.type == "cuda"
        source = (
            torch.cuda.default_generators[self.device.index] if on_gpu else torch.default_generator
        )
        source.manual_seed(hash((self.options.seed, self.global_step, part)))

    def _pace(self) -> float:
        ramp, left = (self.global_step + 1) / WARM_UP_STEPS, 1 - self.global_step / self.steps
        return min(ramp, float(self.damping), 0.05 + 2 * max(left, 0))
