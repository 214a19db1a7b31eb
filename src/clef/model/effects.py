"""What giving a condition does, as distinct from what seeing it given foretells.

A structural nested mean model. A dose adds its code's response curve to every later level, times
a gain that follows the subject's history, the size of the dose and the doses given around it.
`clef.training.estimation` fits it.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from clef.data.batches import Batch, token_width
from clef.data.doses import EFFECT_LAGS, Given, Links
from clef.data.exposure import CodeTensors
from clef.data.schema import Schema
from clef.data.treatments import REPLICATES
from clef.model.loadings import Loadings
from clef.model.own_gene import OwnGene
from clef.model.responses import Responses

TRAITS = 8
HIDDEN = 64
KNOTS = len(EFFECT_LAGS)
MOST_LOG_GAIN = 3


class Effects(nn.Module):
    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__()
        common, inputs = schema.vocabulary.common, context_width(schema, width)
        self.responses = Responses(common, (KNOTS, REPLICATES, len(schema.channels)))
        self.loadings = Loadings(schema)
        self.own_gene = OwnGene(schema) if schema.programmes and len(common.slots) else None
        self.interactions = Responses(common, (1, len(common.slots)))
        # How each code's gain follows the subject's traits, and last the log of the dose.
        self.sensitivity = Responses(common, (TRAITS + 1,))
        self.traits = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, TRAITS))

    def forward(self, traits: Tensor, codes: CodeTensors, given: Given, links: Links) -> Tensor:
        """[P, R, V] the sum of the linked doses' effects, in typical changes."""
        sensitivity = self.sensitivity(codes)
        sizes = dose_sizes(given, sensitivity, self.interactions(codes))
        gains = log_gains(traits, sensitivity)[links.pair, given.code[links.dose]].exp()
        total = self.loadings(
            sum_curves(self.responses(codes), given.code, sizes[links.dose] * gains, links)
        )
        if self.own_gene is None:
            return total
        by_target = total.transpose(1, 2).flatten(0, 1)
        places = torch.arange(len(by_target), device=total.device)
        by_target = self.own_gene.add(by_target, places, given, links)
        return by_target.unflatten(0, (len(total), -1)).transpose(1, 2)


def log_gains(traits: Tensor, sensitivity: Tensor) -> Tensor:
    """[histories, K] for a usual dose of each code, given alone."""
    return bounded(traits @ sensitivity[:, :-1].T)


def dose_sizes(given: Given, sensitivity: Tensor, interactions: Tensor) -> Tensor:
    """[C] how many usual, lone doses each one is worth."""
    power = 0.9 * sensitivity[:, -1].tanh().index_select(0, given.code)
    meeting = given.code[given.host] * interactions.shape[2] + given.guest
    pull = interactions.flatten().index_select(0, meeting) * given.closeness
    company = torch.zeros_like(given.amount).index_add(0, given.host, pull)
    return (
        given.amount * (power * given.amount.abs().clamp(min=1e-6).log() + bounded(company)).exp()
    )


def sum_curves(curves: Tensor, rows: Tensor, strengths: Tensor, links: Links) -> Tensor:
    """For each pair, add the curves `rows[dose]` at its links' lags, times their strengths [L]."""
    knot = rows[links.dose] * KNOTS + links.knot
    shares = torch.stack([1 - links.share, links.share], dim=1)
    total = embedding_bag(
        torch.stack([knot, knot + 1], dim=1).flatten(),
        curves.flatten(0, 1).flatten(1),
        2 * links.offsets,
        mode="sum",
        per_sample_weights=(shares * strengths[:, None]).flatten(),
        include_last_offset=True,
    )
    return total.unflatten(1, curves.shape[2:])


def context_of(batch: Batch, history: Tensor) -> Tensor:
    """[P, context_width] all that is known at each pair's origin."""
    known = torch.cat([history, batch.steps.tokens, batch.steps.statics], dim=1)
    return known.index_select(0, batch.origin)


def context_width(schema: Schema, width: int) -> int:
    return width + token_width(schema) + schema.statics.width


def bounded(log_gain: Tensor) -> Tensor:
    return MOST_LOG_GAIN * torch.tanh(log_gain / MOST_LOG_GAIN)
