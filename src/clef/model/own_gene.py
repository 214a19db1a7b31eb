"""What giving a factor does to its own gene, which is too local for any programme to carry."""

import numpy as np
import torch
from torch import Tensor, nn

from clef.data.doses import EFFECT_LAGS, Given, Links
from clef.data.schema import Schema
from clef.data.treatments import REPLICATES
from clef.model.responses import Responses


class OwnGene(nn.Module):
    """One curve, as a share of the gene's headroom, for every code that names a variable."""

    headroom: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        assert schema.programmes
        one_code = schema.vocabulary.common.take(np.arange(1))
        self.responses = Responses(one_code, (len(EFFECT_LAGS), REPLICATES))
        headroom = torch.from_numpy(schema.programmes.headroom(schema.scaling))
        self.register_buffer("headroom", headroom, persistent=False)

    def add(self, effects: Tensor, places: Tensor, given: Given, links: Links) -> Tensor:
        """To effects [N, R], whose places [N] are `pair * V + variable` in rising order."""
        gene = given.variable[links.dose]
        place = links.pair * len(self.headroom) + gene
        target = torch.searchsorted(places, place)
        asked = (gene >= 0) & (torch.searchsorted(places, place, right=True) > target)
        curve, knot = self.responses.own[0], links.knot[asked]
        before, after = curve.index_select(0, knot), curve.index_select(0, knot + 1)
        size = given.amount[links.dose[asked]] * self.headroom[gene[asked]]
        rises = before.lerp(after, links.share[asked, None]) * size[:, None]
        return effects.index_add(0, target[asked], rises.to(effects.dtype))
