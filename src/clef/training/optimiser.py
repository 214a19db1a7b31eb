"""AdamW, with the steps of weight matrices made orthogonal as in Muon (Jordan and others, 2024)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from clef.options import Options

# Orthogonal steps lowered validation MAE by 0.8% on PhysioNet, with 400,000 steps. On the eICU
# labs, with 9,000, they overfit and raised it by 0.6%.
FEWEST_FOR_ORTHOGONAL_STEPS = 100_000
MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's quintic, which takes singular values near 1
ITERATIONS = 5
# Embeddings, and layers that start at zero, do better with AdamW's own steps.
ELEMENTWISE = {"identity", "adapter", "present", "output", "emit", "shape"}


def takes_orthogonal_steps(options: Options, training_steps: int) -> bool:
    return training_steps >= FEWEST_FOR_ORTHOGONAL_STEPS and not options.programmes


def is_hidden_matrix(name: str, weight: Tensor) -> bool:
    return name.endswith("weight") and weight.ndim > 1 and ELEMENTWISE.isdisjoint(name.split("."))


class Optimiser(torch.optim.AdamW):
    """Groups marked `orthogonal` take Muon's steps. torch's own Muon takes no stack of matrices."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("orthogonal"):
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._orthogonal_step(weight, weight.grad, group)
                        weight.grad = None
        super().step()
        return loss

    @torch.no_grad()
    def _orthogonal_step(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
        direction = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        # Scaled so that the root mean square of a step is about AdamW's.
        rate = 0.2 * group["lr"] * max(weight.shape[-2:]) ** 0.5
        weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
            _orthogonal(direction), alpha=rate
        )


def _orthogonal(matrices: Tensor) -> Tensor:
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    found = matrices.mT if is_tall else matrices
    found = found / found.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-12)
    first, third, fifth = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = found @ found.mT
        found = first * found + (third * gram + fifth * gram @ gram) @ found
    return found.mT if is_tall else found
