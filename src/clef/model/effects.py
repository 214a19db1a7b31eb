"""What giving a condition does, as distinct from what seeing it given foretells.

A structural nested mean model. A condition adds its code's response curve, times a gain that
depends on the history at the time, to every later level. `clef.training.estimation` fits it.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from clef.data.batches import Steps, token_width
from clef.data.exposure import CodeTensors
from clef.data.schema import Schema
from clef.data.treatments import EFFECT_LAGS, REPLICATES, Given, Links
from clef.model.responses import Responses

TRAITS = 8
HIDDEN = 64
KNOTS = len(EFFECT_LAGS)


class Effects(nn.Module):
    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__()
        common, inputs = schema.vocabulary.common, context_width(schema, width)
        self.responses = Responses(common, (KNOTS, REPLICATES, len(schema.variables)))
        # How each code's gain follows the subject's traits, and last the log of the dose.
        self.sensitivity = Responses(common, (TRAITS + 1,))
        self.traits = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, TRAITS))

    def log_gains(self, traits: Tensor, sensitivity: Tensor) -> Tensor:
        """[S, K] at each code's usual dose."""
        return 3 * torch.tanh(traits @ sensitivity[:, :-1].T / 3)

    def strengths(self, log_gains: Tensor, sensitivity: Tensor, given: Given) -> Tensor:
        """[C] how many times its code's curve each condition adds."""
        saturation = 0.9 * sensitivity[given.code, -1].tanh() * given.amount.abs().clamp(min=1e-6).log()
        return given.amount * (log_gains[given.step, given.code] + saturation).exp()

    def forward(self, traits: Tensor, codes: CodeTensors, given: Given, signs: Tensor, links: Links) -> Tensor:
        """[P, R, V] the sum of the linked conditions' signed effects, in typical changes."""
        sensitivity = self.sensitivity(codes)
        strengths = signs * self.strengths(self.log_gains(traits, sensitivity), sensitivity, given)
        return sum_curves(self.responses(codes), given.code, strengths, links)


def sum_curves(curves: Tensor, rows: Tensor, strengths: Tensor, links: Links) -> Tensor:
    """For each pair, add `strengths[c] * curves[rows[c]]` at the lag of each linked c."""
    knot = rows[links.condition] * KNOTS + links.knot
    shares = torch.stack([1 - links.share, links.share], dim=1)
    total = embedding_bag(
        torch.stack([knot, knot + 1], dim=1).flatten(),
        curves.flatten(0, 1).flatten(1),
        2 * links.offsets,
        mode="sum",
        per_sample_weights=(shares * strengths[links.condition, None]).flatten(),
        include_last_offset=True,
    )
    return total.unflatten(1, curves.shape[2:])


def context_of(steps: Steps, history: Tensor) -> Tensor:
    """[S, context_width] all that is known at each step."""
    return torch.cat([history, steps.tokens, steps.statics], dim=1)


def context_width(schema: Schema, width: int) -> int:
    return width + token_width(schema) + schema.statics.width
