"""Small layers that the rest of the model shares."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """Dropout drawn from `rand`, which on a CPU is several times quicker than `bernoulli`."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return inputs
        kept = torch.rand(inputs.shape, device=inputs.device).ge_(self.rate)
        return inputs * kept.div_(1 - self.rate)


class MemberLinear(nn.Module):
    """A linear layer for each member of an ensemble: [M or none, N, inputs] to [M, N, outputs]."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs.expand(len(self.weight), -1, -1), self.weight)


def squash(inputs: Tensor) -> Tensor:
    """Nearly the identity about zero, and a logarithm far from it."""
    size = inputs.abs().clamp(min=1e-3)
    return inputs * (size.log1p() / size)
