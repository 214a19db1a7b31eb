"""The forecaster, in the paper's order: encode the history, the gap and the conditions, fuse them,
and let a head move each variable's last value.
"""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from clef.features.batches import Batch, Steps, token_width
from clef.features.schema import Schema
from clef.features.summaries import DISTANCES, LONG_DISTANCES, Feature
from clef.model.conditions import POOLED_WIDTH, ConditionEncoder, EncodedConditions
from clef.model.encoders import pretrained_reader
from clef.model.heads import HeadInputs, HeadSizes
from clef.model.layers import Dropout, squash
from clef.model.spread import Spread
from clef.model.time import (
    GAP_WIDTH,
    OWN_TIMING_WIDTH,
    TIMING_WIDTH,
    UNKNOWN_WIDTH,
    describe_own_timing,
    describe_timing,
    describe_unknown,
    encode_gap,
)
from clef.options import Options

RESPONSE_WIDTH = 2  # the response still to come, and the response so far
FEATURE_SCALE = 2.5  # spreads the features over the bend of the activations from the first step


class ForecastLevels(NamedTuple):
    level: Tensor  # [M, N] one for each member of the ensemble
    spread: Tensor  # [2, KNOTS, N] down and up to the quantiles, in typical changes


class Forecaster(nn.Module):
    response_threshold: ClassVar[float] = 1.0  # scales what training asks of a response
    typical_change: Tensor
    own_gap: Tensor

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__()
        width, dropout, self.members = options.width, options.dropout or 0.0, options.members
        self.register_buffer("typical_change", torch.tensor(schema.scaling.change).float())
        own_gap = torch.tensor(schema.pace.own / schema.pace.unit).float()
        self.register_buffer("own_gap", own_gap, persistent=False)
        self.conditions = ConditionEncoder(
            schema.vocabulary.common, len(schema.channels), len(schema.pace.lags) - 1
        )
        self.embed = nn.Linear(token_width(schema) + schema.statics.width + 2 * POOLED_WIDTH, width)
        self.encoder = options.encoder.load()(width, options.layers, dropout)
        self.moment = pretrained_reader(options, len(schema.channels))  # MOMENT, or None
        self.present = nn.Linear(token_width(schema), width, bias=False)
        nn.init.zeros_(self.present.weight)
        self.join = nn.Linear(GAP_WIDTH + 2 * POOLED_WIDTH + UNKNOWN_WIDTH, width)
        self.dropout = Dropout(dropout)
        sizes = self.head_sizes(schema, options)
        self.head = options.head.load()(sizes)
        self.spread = Spread(len(schema.variables), 2 * width, sizes.features + 2)

    @classmethod
    def head_sizes(cls, schema: Schema, options: Options) -> HeadSizes:
        return HeadSizes(
            members=options.members,
            variables=len(schema.variables),
            width=options.width,
            features=len(Feature)
            + TIMING_WIDTH
            + RESPONSE_WIDTH
            + OWN_TIMING_WIDTH
            + UNKNOWN_WIDTH,
            distances=sum(d.stop - d.start for d in (DISTANCES, LONG_DISTANCES)) + RESPONSE_WIDTH,
            ffn=options.ffn,
        )

    def forward(self, batch: Batch) -> ForecastLevels:
        # Responses are differences of running totals, which half precision would lose.
        with torch.autocast(batch.gap.device.type, enabled=False):
            conditions = self.conditions(batch.exposure)
        # index_select sums its gradients in a fixed order, which plain indexing does not.
        h_x = self.encode_history(batch.steps, conditions).index_select(0, batch.origin_step)
        # Frequent variables may have been measured again since the encoder's last step.
        h_x = h_x + self.present(batch.since_step)
        h_x = h_x.index_select(0, batch.origin)  # [P, W]
        h_s = conditions.between(batch.origin_time_index, batch.time_index)
        unknown = describe_unknown(batch.unknown, batch.gap)
        joint = self.join(torch.cat([encode_gap(batch.gap), h_s, unknown], dim=1))  # [P, W]
        # The paper's product, taken about 1 so that neither factor can silence the other.
        fused = self.dropout(((1 + h_x) * (1 + joint) - 1).expand(self.members, -1, -1))
        inputs = self.head_inputs(batch, fused, conditions)
        level = self.bounded(self.head(inputs), batch.variable)
        # The spread follows the median, and may not pull it.
        median = level.mean(0).float()
        moves = torch.stack([median, (median - inputs.last_level) / inputs.typical_change], dim=1)
        features = torch.cat([inputs.features, FEATURE_SCALE * squash(moves)], dim=1).detach()
        context = self.dropout(torch.cat([h_x, joint], dim=1).detach())
        return ForecastLevels(level, self.spread(context, features, batch))

    def bounded(self, level: Tensor, variable: Tensor) -> Tensor:
        return level

    def encode_history(self, steps: Steps, conditions: EncodedConditions) -> Tensor:
        """h_x [S, W] for every prefix, in one causal pass."""
        inputs = torch.cat([steps.tokens, steps.statics, conditions.at(steps.time_index)], dim=1)
        tokens = self.embed(self.dropout(inputs))
        if self.moment:
            tokens = tokens + self.moment(steps)
        real_steps = steps.present.flatten().nonzero()[:, 0]
        blank = tokens.new_zeros(steps.present.numel(), tokens.shape[1])
        encoded = self.encoder(
            blank.index_copy(0, real_steps, tokens).unflatten(0, steps.present.shape)
        )
        return encoded.flatten(0, 1).index_select(0, real_steps)

    def head_inputs(self, batch: Batch, fused: Tensor, conditions: EncodedConditions) -> HeadInputs:
        so_far = conditions.response_of(batch.variable, batch.last_time_index)
        by_then = conditions.response_of(batch.variable, batch.time_index[batch.pair])
        return self.combine_inputs(batch, fused, so_far, by_then)

    def combine_inputs(
        self, batch: Batch, fused: Tensor, so_far: Tensor, by_then: Tensor
    ) -> HeadInputs:
        """The last value already shows the response `so_far` [N]; the target will, `by_then`."""
        summary, to_come = batch.summary, by_then - so_far
        responses = torch.stack([to_come, so_far], dim=1)
        gap, staleness = batch.gap.index_select(0, batch.pair), summary[:, Feature.STALENESS]
        features = [
            FEATURE_SCALE * squash(summary),
            describe_timing(gap, staleness),
            squash(responses),
            FEATURE_SCALE * squash(batch.population),
            describe_own_timing(gap, staleness, self.own_gap[batch.variable]),
            describe_unknown(batch.unknown, batch.gap).index_select(0, batch.pair),
        ]
        return HeadInputs(
            fused=fused,
            pair=batch.pair,
            variable=batch.variable,
            features=torch.cat(features, dim=1),
            last_level=summary[:, Feature.LEVEL],
            typical_change=self.typical_change[batch.variable],
            distances=torch.cat(
                [summary[:, DISTANCES], responses, batch.population, summary[:, LONG_DISTANCES]],
                dim=1,
            ),
            gated=summary[:, :0],
            response_to_come=to_come,
            whole_response=by_then,
        )
