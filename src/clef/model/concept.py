"""The concept encoder: one small network, shared by all variables, for each ensemble member."""

import torch
from torch import Tensor, nn

from clef.model.layers import MemberLinear

HIDDEN = 48
CONTEXT_SCALE = 0.3  # the variable's own state is learnt first: the fused vector overfits sooner


class ConceptEncoder(nn.Module):
    def __init__(
        self, members: int, variables: int, width: int, features: int, outputs: int, ffn: bool
    ) -> None:
        super().__init__()
        self.summarise = MemberLinear(members, width, HIDDEN, gain=0.3)
        self.read = MemberLinear(members, features, HIDDEN)
        self.identity = nn.Parameter(0.6 * torch.randn(members, variables, HIDDEN))
        self.interest = nn.Parameter(0.5 * torch.randn(members, variables, HIDDEN))
        # As accurate as SiLU here, and five times as fast.
        layers = (
            [nn.Hardswish(), MemberLinear(members, HIDDEN, HIDDEN), nn.Hardswish()] if ffn else []
        )
        self.ffn = nn.Sequential(*layers)
        self.emit = MemberLinear(members, HIDDEN, outputs, gain=0)  # training begins at "no change"

    def forward(self, fused: Tensor, features: Tensor, pair: Tensor, variable: Tensor) -> Tensor:
        """Fused vectors [M, P, width] and each target's features [N, F] to [M, N, outputs]."""
        # Constants join the small tables, before those are spread over the many targets.
        own = _rows(self.identity + self.read.bias, variable)
        own = own.baddbmm(features.expand(len(own), -1, -1), self.read.weight)
        context = _rows(self.summarise(fused), pair)
        interest = _rows(self.interest * CONTEXT_SCALE, variable)
        return self.emit(self.ffn(own.addcmul(context, interest)))


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """table[:, index], as whole rows of a matrix, which torch copies and sums far faster."""
    members, height, _ = table.shape
    flat = index + height * torch.arange(members, device=index.device)[:, None]
    return table.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, flat.shape)
