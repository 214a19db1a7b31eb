"""Conditions reach the model pooled, as the paper's h_s, and by a direct path to each variable."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from clef.features.embeddings.words import WIDTH
from clef.features.exposure import Exposure
from clef.features.vocabulary import Codes
from clef.model.layers import squash
from clef.model.responses import Responses

POOLED_WIDTH = 16
POOLED_SCALE = 0.3
SUBJECTS_FOR_HALF_TRUST = 100


class EncodedConditions(NamedTuple):
    """At each of the batch's U times."""

    recent: Tensor  # [U, POOLED_WIDTH] conditions lately, weighted by their lag
    total: Tensor  # [U, POOLED_WIDTH] all conditions so far
    response: Tensor  # [U, channels] what they foretell, in typical changes

    def at(self, time_index: Tensor) -> Tensor:
        """[n, 2 * POOLED_WIDTH] recent conditions, and all so far."""
        return squash(torch.cat([self.recent, self.total], dim=1).index_select(0, time_index))

    def between(self, origin: Tensor, target: Tensor) -> Tensor:
        """The paper's h_s [n, 2 * POOLED_WIDTH]: recent conditions, and all since the origin."""
        in_gap = self.total.index_select(0, target) - self.total.index_select(0, origin)
        return squash(torch.cat([self.recent.index_select(0, target), in_gap], dim=1))

    def response_of(self, variable: Tensor, time_index: Tensor) -> Tensor:
        place = time_index * self.response.shape[1] + variable
        return self.response.flatten().index_select(0, place)


class ConditionEncoder(nn.Module):
    def __init__(self, common: Codes, channels: int, lags: int) -> None:
        super().__init__()
        self.adapter = nn.Linear(WIDTH, POOLED_WIDTH, bias=False)
        self.by_lag = nn.Parameter(
            torch.randn(lags, POOLED_WIDTH) * torch.linspace(1, 0.2, lags)[:, None]
        )
        self.responses = Responses(common, (lags + 1, channels))

    def forward(self, exposure: Exposure) -> EncodedConditions:
        codes = exposure.codes
        # A rare code would only tell the model which training subject it is looking at.
        trust = (codes.subjects + 1) / (codes.subjects + SUBJECTS_FOR_HALF_TRUST)
        pooled = POOLED_SCALE * self.adapter(codes.vectors) * trust[:, None]
        responses = self.responses(codes)
        passing = torch.cat([pooled[:, None] * self.by_lag, responses[:, :-1]], dim=2)
        lasting = torch.cat([pooled, responses[:, -1]], dim=1)
        recent = exposure.recent.times(passing.flatten(0, 1))
        # In double precision, or other subjects in the batch would show in the differences.
        running = exposure.new.times(lasting).double().cumsum(0)
        total = (running - running.index_select(0, exposure.first)).to(recent.dtype)
        return EncodedConditions(
            recent[:, :POOLED_WIDTH],
            total[:, :POOLED_WIDTH],
            recent[:, POOLED_WIDTH:] + total[:, POOLED_WIDTH:],
        )
