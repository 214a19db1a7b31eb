"""The forecaster: history, gap and conditions fuse into a concept that moves the last value."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from clef.cells.loadings import Loadings
from clef.cells.population import SPANS, TO_FLOOR
from clef.features.batches import STATE_WIDTH, Batch, Steps, token_width
from clef.features.histories import DISTANCES, LEVEL, TO_MEDIAN
from clef.features.schema import Schema
from clef.model.concept import ConceptEncoder
from clef.model.conditions import POOLED_WIDTH, ConditionEncoder, Exposed
from clef.model.encoders import ENCODERS, frozen_reader
from clef.model.layers import Dropout, MemberLinear, squash
from clef.model.spread import Spread
from clef.model.time import GAP_WIDTH, encode_gap
from clef.options import Head, Options

TERMS = 3 + DISTANCES.stop - DISTANCES.start
FEATURES = STATE_WIDTH + 5
COEFFICIENT_SCALE = 0.3
GATE_SCALE = 3
STATE_SCALE = 2.5  # spreads the states over the bend of the activations from the first step


class Forecast(NamedTuple):
    """In typical changes. On a log scale, `change` is the log of the concept."""

    change: Tensor  # [M, N] from the last value
    spread: Tensor  # [N, 2] down and up


class Forecaster(nn.Module):
    typical_change: Tensor

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__()
        variables, width = len(schema.variables), options.width
        dropout = options.dropout or 0.0
        self.options = options
        self.register_buffer("typical_change", torch.tensor(schema.scaling.change).float())
        self.conditions = ConditionEncoder(schema.vocabulary.common, len(schema.channels))
        self.embed = nn.Linear(token_width(schema) + schema.statics.width + 2 * POOLED_WIDTH, width)
        self.encoder = ENCODERS[options.encoder](width, options.layers, dropout)
        self.moment = frozen_reader(options, len(schema.channels))
        self.join = nn.Linear(GAP_WIDTH + 2 * POOLED_WIDTH, width)
        self.dropout = Dropout(dropout)
        spans, gates = (SPANS.stop, 1) if schema.programmes else (0, 0)
        self.concept = ConceptEncoder(
            options.members, variables, width, FEATURES + spans, TERMS + spans + gates, options.ffn
        )
        self.trust = schema.programmes.trust if schema.programmes else 1.0
        self.concept.identity.data.mul_(self.trust)
        self.spread = Spread(variables, width)
        self.loadings = Loadings(schema)
        # Where the programmes go by themselves. It starts at zero, as the concept does.
        self.drift = (
            MemberLinear(1, width, len(schema.channels), gain=0) if schema.programmes else None
        )

    def encode(self, steps: Steps, exposed: Exposed) -> Tensor:
        """h_x [S, width] for every prefix, in one causal pass."""
        pooled = torch.cat([exposed.recent, exposed.total], dim=1).index_select(0, steps.moment)
        inputs = torch.cat([steps.tokens, steps.statics, squash(pooled)], dim=1)
        tokens = self.embed(self.dropout(inputs))
        if self.moment:
            tokens = tokens + self.moment(steps)
        place = steps.present.flatten().nonzero()[:, 0]
        blank = tokens.new_zeros(steps.present.numel(), tokens.shape[1])
        encoded = self.encoder(blank.index_copy(0, place, tokens).unflatten(0, steps.present.shape))
        return encoded.flatten(0, 1).index_select(0, place)

    def forward(self, batch: Batch) -> Forecast:
        # Responses are differences of running totals, which half precision would lose.
        with torch.autocast(batch.gap.device.type, enabled=False):
            exposed = self.conditions(batch.exposure)
        history = self.encode(batch.steps, exposed).index_select(0, batch.origin)
        # index_select sums its gradients in a fixed order, which plain indexing does not.
        before = exposed.total.index_select(0, batch.steps.moment[batch.origin])
        in_gap = exposed.total.index_select(0, batch.moment) - before
        recent = exposed.recent.index_select(0, batch.moment)
        pooled = squash(torch.cat([recent, in_gap], dim=1))  # h_s
        joint = 1 + self.join(torch.cat([encode_gap(batch.gap), pooled], dim=1))
        fused = self.dropout(((1 + history) * joint - 1).expand(self.options.members, -1, -1))

        # The last value already reflects the response up to when it was measured.
        reflected = self.loadings.pick(exposed.response, batch.anchor_moment, batch.variable)
        due = self.loadings.pick(exposed.response, batch.moment[batch.pair], batch.variable)
        if self.drift:
            due = due + self.loadings.pick(self.drift(fused[0])[0], batch.pair, batch.variable)
            fused, due, reflected = (self.trust * part for part in (fused, due, reflected))
        response = torch.stack([due - reflected, reflected], dim=1)

        spans = batch.standing[:, SPANS]
        described = [describe_targets(batch), squash(response), STATE_SCALE * squash(spans)]
        outputs = self.concept(fused, torch.cat(described, dim=1), batch.pair, batch.variable)
        if self.options.head is Head.CLEF:
            change = self._concept_change(outputs, batch, response)
        else:
            level = outputs[..., 0]
            change = (level - batch.state[:, LEVEL]) / self.typical_change[batch.variable] + due
        if self.drift:  # a silent gene is then forecast at zero, and not just above it
            change = change.maximum(batch.standing[:, TO_FLOOR])
        return Forecast(change, self.spread(history.detach(), batch))

    def _concept_change(self, outputs: Tensor, batch: Batch, response: Tensor) -> Tensor:
        if not self.drift:
            return combine(outputs, batch, response) + response[:, 0]
        # A gate can come to rest exactly on the last value, or on the median of the target's day.
        reverted = (GATE_SCALE * outputs[..., -1]).sigmoid() * batch.state[:, TO_MEDIAN]
        further = torch.cat([response, batch.standing[:, SPANS]], dim=1)
        return combine(outputs[..., :-1], batch, further) + response[:, 0] + reverted


def combine(outputs: Tensor, batch: Batch, further: Tensor) -> Tensor:
    """An offset, plus coefficients for each distance and further term [N, any].

    Reverting to a mean is then one number to learn, at any distance from it.
    """
    terms = COEFFICIENT_SCALE * torch.cat([batch.state[:, DISTANCES], further], dim=1)
    return (outputs * pad(terms, (1, 0), value=1.0)).sum(-1)


def describe_targets(batch: Batch) -> Tensor:
    """[N, STATE_WIDTH + 3]: each target's state, and how far ahead it lies."""
    gap = batch.gap.index_select(0, batch.pair)
    since_measured = gap + (2 * batch.state[:, -1]).expm1()
    timing = [gap.log1p() - 1, since_measured.log1p() - 1, 2 / (1 + 2 * since_measured)]
    return torch.cat([squash(batch.state) * STATE_SCALE, torch.stack(timing, dim=1)], dim=1)
