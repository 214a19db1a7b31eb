"""The gene model: the forecaster with programmes between the conditions and the genes."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from clef.cells.programmes import POPULATION_WIDTH, Programmes
from clef.features.batches import Batch
from clef.features.schema import Schema
from clef.features.summaries import Feature
from clef.model.conditions import EncodedConditions
from clef.model.forecaster import Forecaster
from clef.model.heads import HeadInputs, HeadSizes
from clef.model.layers import MemberLinear
from clef.options import Options


class GeneForecaster(Forecaster):
    # A drug moves few labs, but a factor moves most programmes a little, so few responses are zero.
    response_threshold = 0.05
    floor: Tensor

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__(schema, options)
        programmes, scaling = _programmes(schema), schema.scaling
        self.trust = programmes.trust
        self.loadings = Loadings(torch.from_numpy(programmes.loadings(scaling)))
        # Where the programmes go by themselves. It starts at zero, as the concept does.
        self.drift = MemberLinear(1, options.width, len(schema.channels), gain=0)
        floor = torch.tensor(scaling.to_levels(scaling.floor) - schema.support.depth).float()
        self.register_buffer("floor", floor, persistent=False)

    @classmethod
    def head_sizes(cls, schema: Schema, options: Options) -> HeadSizes:
        sizes = super().head_sizes(schema, options)
        return replace(
            sizes,
            features=sizes.features + POPULATION_WIDTH,
            distances=sizes.distances + POPULATION_WIDTH,
            gates=1,
            variable_scale=_programmes(schema).trust,
        )

    def bounded(self, level: Tensor, variable: Tensor) -> Tensor:
        """A silent gene is forecast at zero, and not just above it."""
        return level.maximum(self.floor[variable])

    def head_inputs(self, batch: Batch, fused: Tensor, conditions: EncodedConditions) -> HeadInputs:
        so_far = self.loadings(conditions.response, batch.last_time_index, batch.variable)
        by_then = self.loadings(conditions.response, batch.time_index[batch.pair], batch.variable)
        by_then = by_then + self.loadings(self.drift(fused[0])[0], batch.pair, batch.variable)
        inputs = self.combine_inputs(
            batch, *(self.trust * part for part in (fused, so_far, by_then))
        )
        # A gate can come to rest exactly on the last value, or on the median of the target's day.
        return inputs._replace(gated=batch.summary[:, [Feature.TO_POPULATION_MEDIAN]])


class Loadings(nn.Module):
    """From programmes to genes.

    Programmes start as principal components. Those follow how cells differ, much of which no
    condition moves, so each gene's loadings are learnt from there.
    """

    principal: Tensor
    reach: Tensor

    def __init__(self, principal: Tensor) -> None:
        super().__init__()
        self.register_buffer("principal", principal, persistent=False)
        self.register_buffer("reach", principal.norm(dim=1, keepdim=True), persistent=False)
        self.correction = nn.Parameter(torch.zeros_like(principal))

    def forward(self, programmes: Tensor, row: Tensor, gene: Tensor) -> Tensor:
        """[rows, K] to [N]: each target's gene in its row."""
        loadings = self.principal.addcmul(self.correction, self.reach).index_select(0, gene)
        return (programmes.index_select(0, row) * loadings).sum(1)


def _programmes(schema: Schema) -> Programmes:
    assert isinstance(schema.representation, Programmes)
    return schema.representation
