"""Heads: from the fused history, gap and conditions to each variable's forecast.

The paper's decoder multiplies the last value by a concept, x_j = c * x_i. Clef's values are levels
on a scale that is logarithmic well above each variable's knee (see `clef.features.scaling`). There
the same product is a sum, level_j = level_i + log c, which also lets zeros and negatives move.

Shapes: M ensemble members, P pairs of a history and a target time, N targets, W the width.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from clef.model.layers import MemberLinear

HIDDEN = 48
CONTEXT_SCALE = 0.3  # own features are learnt first, as the fused vector overfits sooner
COEFFICIENT_SCALE = 0.3
GATE_SCALE = 3
CACHED_TARGETS = 1536  # so many stay in a processor's cache, which saves a quarter of the time


class HeadInputs(NamedTuple):
    """A target is one variable in one pair.

    Distances and responses are in typical changes: the variable's mean change in level from one
    measurement to the next. A distance is positive where its end lies above the last value.
    """

    fused: Tensor  # [M, P, W] the paper's h_x * (delta, h_s)
    pair: Tensor  # [N]
    variable: Tensor  # [N]
    features: Tensor  # [N, F] the variable's past, the gap and the responses, at about unit size
    last_level: Tensor  # [N] the paper's x_i
    typical_change: Tensor  # [N] in levels
    distances: Tensor  # [N, D] each `Feature.TO_...` in order, then responses and any of the genes
    gated: Tensor  # [N, G] distances that a value may travel part of, but never past
    response_to_come: Tensor  # [N] to the conditions, from the last measurement to the target
    whole_response: Tensor  # [N] to the conditions, at the target


@dataclass(frozen=True)
class HeadSizes:
    members: int  # M
    variables: int
    width: int  # W
    features: int  # F
    distances: int  # D
    gates: int = 0  # G: only the gene model has one
    ffn: bool = True  # whether the network has hidden layers
    variable_scale: float = 1.0  # of each variable's embedding at the start


class ConceptHead(nn.Module):
    """The paper's concept encoder and decoder. It starts at c = 1: no change."""

    def __init__(self, sizes: HeadSizes) -> None:
        super().__init__()
        self.network = TargetNetwork(sizes, outputs=1 + sizes.distances + sizes.gates)

    def forward(self, inputs: HeadInputs) -> Tensor:
        """[M, N] forecast levels."""
        return self.decode(self.encode(inputs), inputs.last_level)

    def encode(self, inputs: HeadInputs) -> Tensor:
        """[M, N] log c: an offset, a share of each distance, and the conditions' response.

        Reverting to a mean is then one number to learn, at any distance from it.
        """
        terms = pad(COEFFICIENT_SCALE * inputs.distances, (1, 0), value=1.0)
        coefficients, gates = self.network(inputs).tensor_split([terms.shape[1]], dim=-1)
        change = (coefficients * terms).sum(-1) + inputs.response_to_come
        if inputs.gated.numel():
            change = change + ((GATE_SCALE * gates).sigmoid() * inputs.gated).sum(-1)
        return change * inputs.typical_change

    @staticmethod
    def decode(log_concept: Tensor, last_level: Tensor) -> Tensor:
        """x_j = c * x_i, in levels: [M, N] and [N] to [M, N]."""
        return last_level + log_concept


class DirectHead(nn.Module):
    """The paper's ablation: the same network gives x_j itself, with no concept."""

    def __init__(self, sizes: HeadSizes) -> None:
        super().__init__()
        self.network = TargetNetwork(sizes, outputs=1)

    def forward(self, inputs: HeadInputs) -> Tensor:
        """[M, N] forecast levels."""
        return self.network(inputs)[..., 0] + inputs.whole_response * inputs.typical_change


class TargetNetwork(nn.Module):
    """One small network for each member, shared by all variables. Its outputs start at zero."""

    def __init__(self, sizes: HeadSizes, outputs: int) -> None:
        super().__init__()
        members, by_variable = sizes.members, (sizes.members, sizes.variables, HIDDEN)
        self.from_fused = MemberLinear(members, sizes.width, HIDDEN, gain=0.3)
        self.from_features = MemberLinear(members, sizes.features, HIDDEN)
        self.variable_bias = nn.Parameter(0.6 * torch.randn(by_variable) * sizes.variable_scale)
        self.variable_gain = nn.Parameter(0.5 * torch.randn(by_variable))
        self.ffn = nn.Sequential()
        if sizes.ffn:  # Hardswish is as accurate as SiLU here, and five times as fast
            self.ffn.extend([nn.Hardswish(), MemberLinear(members, HIDDEN, HIDDEN), nn.Hardswish()])
        self.output = MemberLinear(members, HIDDEN, outputs, gain=0)

    def forward(self, inputs: HeadInputs) -> Tensor:
        """[M, N, outputs]"""
        # Constants join the small tables, before those are spread over the many targets.
        tables = (
            self.variable_bias + self.from_features.bias,
            self.variable_gain * CONTEXT_SCALE,
            self.from_fused(inputs.fused),
        )
        size = max(len(inputs.pair), 1) if self.training or inputs.pair.is_cuda else CACHED_TARGETS
        parts = (part.split(size) for part in (inputs.features, inputs.variable, inputs.pair))
        return torch.cat([self._outputs(*tables, *part) for part in zip(*parts, strict=True)], 1)

    def _outputs(
        self,
        bias: Tensor,
        gain: Tensor,
        context: Tensor,
        features: Tensor,
        variable: Tensor,
        pair: Tensor,
    ) -> Tensor:
        own = _rows(bias, variable).baddbmm(
            features.expand(len(bias), -1, -1), self.from_features.weight
        )
        return self.output(self.ffn(own.addcmul_(_rows(context, pair), _rows(gain, variable))))


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """table[:, index], as whole rows of a matrix, which torch copies and sums far faster."""
    members, height, _ = table.shape
    flat = index + height * torch.arange(members, device=index.device)[:, None]
    return table.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, flat.shape)
