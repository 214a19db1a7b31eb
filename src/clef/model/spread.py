"""How far the truth may lie below and above a forecast."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from clef.features.batches import Batch
from clef.features.summaries import Feature
from clef.model.layers import squash

HIDDEN = 24
SATURATIONS = (0.5, 3.0, 20.0)  # in ticks


class Spread(nn.Module):
    """A positive mix of rising functions of the gap, so that it can only widen with the gap."""

    def __init__(self, variables: int, width: int) -> None:
        super().__init__()
        self.identity = nn.Embedding(variables, HIDDEN)
        self.summarise = nn.Linear(width, HIDDEN)
        self.read = nn.Linear(len(Feature), HIDDEN)
        self.emit = nn.Linear(HIDDEN, 2 * (len(SATURATIONS) + 2))

    def forward(self, history: Tensor, batch: Batch) -> Tensor:
        """[N, 2] distances down and up, in typical changes, from the histories [P, width]."""
        context = self.summarise(history).index_select(0, batch.pair)
        hidden = self.read(squash(batch.summary)) + 0.5 * (self.identity(batch.variable) + context)
        weights = softplus(self.emit(hidden.relu())).unflatten(1, (2, -1))
        gap = batch.gap[:, None]
        saturating = gap / (gap + gap.new_tensor(SATURATIONS))
        rising = torch.cat([torch.ones_like(gap), saturating, gap.log1p() / 4], dim=1)
        return (weights * rising.index_select(0, batch.pair)[:, None]).sum(2)
