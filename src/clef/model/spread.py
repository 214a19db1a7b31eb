"""The predictive distribution around the median, as distances to its quantiles."""

import torch
from scipy.special import ndtr, ndtri
from torch import Tensor, nn
from torch.nn.functional import softplus

from clef.features.batches import Batch

HIDDEN = 48
SATURATIONS = (0.5, 3.0, 20.0)  # in units of time
RISING = len(SATURATIONS) + 2
# The quantiles of each side are evenly spaced in normal scores. The third ends the 90% interval.
KNOTS, INTERVAL_KNOT = 6, 2
SCORE_STEP = float(ndtri(0.95)) / (INTERVAL_KNOT + 1)
TAILS = [float(ndtr(-SCORE_STEP * knot)) for knot in range(1, KNOTS + 1)]  # the chance beyond each


class Spread(nn.Module):
    """Each side has a width, and a shape that starts as Laplace's and can be any."""

    laplace: Tensor

    def __init__(self, variables: int, context: int, features: int) -> None:
        super().__init__()
        self.identity = nn.Embedding(variables, HIDDEN)
        self.summarise = nn.Linear(context, HIDDEN)
        self.read = nn.Linear(features, HIDDEN)
        self.refine = nn.Linear(HIDDEN, HIDDEN)
        self.emit = nn.Linear(HIDDEN, 2 * RISING)
        self.shape = nn.Linear(HIDDEN, 2 * (1 + KNOTS))
        nn.init.zeros_(self.shape.weight)
        nn.init.zeros_(self.shape.bias)
        steps = -torch.tensor([0.5, *TAILS]).log().diff()
        self.register_buffer("laplace", steps[:, None], persistent=False)

    def forward(self, context: Tensor, features: Tensor, batch: Batch) -> Tensor:
        """[2, KNOTS, N] down and up, in typical changes, from [P, context] and [N, features]."""
        shared = self.summarise(context).index_select(0, batch.pair) + self.identity(batch.variable)
        hidden = self.read(features).add_(shared, alpha=0.5).relu_()
        hidden = (hidden + self.refine(hidden).relu_()).T  # targets last: the rest is elementwise
        weights, shape = (
            torch.addmm(layer.bias[:, None], layer.weight, hidden).float().unflatten(0, (2, -1))
            for layer in (self.emit, self.shape)
        )
        gap = batch.gap.index_select(0, batch.pair)[None]
        saturating = gap / (gap + gap.new_tensor(SATURATIONS)[:, None])
        rising = torch.cat([torch.ones_like(gap), saturating, gap.log1p() / 4])
        factors = (0.5 * shape).clamp(-8, 8).exp()
        width = (softplus(weights) * rising).sum(1, keepdim=True) * factors[:, :1]
        distances = (factors[:, 1:] * self.laplace).cumsum(1)
        return distances * (width / distances[:, INTERVAL_KNOT, None])


def pinball_loss(spread: Tensor, above: Tensor) -> Tensor:
    """[N] for the quantiles [2, KNOTS, N] of values that lie this far above their medians [N].

    Each is judged against its own distance, so that narrow forecasts are learnt as well as wide
    ones, and the outer ones count for more, as few values pass them.
    """
    tails = spread.new_tensor(TAILS)[:, None]
    beyond = torch.stack([-above, above])[:, None] - spread
    weights = ((beyond > 0).float() - tails) * tails**-0.4 / (spread.detach() + 0.05)
    return (weights * beyond).mean((0, 1))
