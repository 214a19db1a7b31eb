"""From what conditions act on to the variables: the same thing, unless the data has programmes."""

import torch
from torch import Tensor, nn

from clef.features.schema import Schema


class Loadings(nn.Module):
    """C channels: programmes, or else the variables themselves.

    Programmes start as principal components. Those follow how cells differ, much of which no
    condition moves, so each variable's loadings are learnt from there.
    """

    principal: Tensor
    reach: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.correction = None
        if programmes := schema.programmes:
            principal = torch.from_numpy(programmes.loadings(schema.scaling))
            self.register_buffer("principal", principal, persistent=False)
            self.register_buffer("reach", principal.norm(dim=1, keepdim=True), persistent=False)
            self.correction = nn.Parameter(torch.zeros_like(principal))

    def pick(self, channels: Tensor, row: Tensor, variable: Tensor) -> Tensor:
        """[rows, C, ...] to [N, ...]: each target's variable in its row."""
        if (matrix := self._matrix()) is None:
            return channels.flatten(0, 1).index_select(0, row * channels.shape[1] + variable)
        rows, loadings = channels.index_select(0, row), matrix.index_select(0, variable)
        return (rows * loadings.view(*loadings.shape, *[1] * (rows.ndim - 2))).sum(1)

    def _matrix(self) -> Tensor | None:
        if self.correction is None:
            return None
        return self.principal.addcmul(self.correction, self.reach)
