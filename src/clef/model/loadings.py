"""From what conditions act on to the variables: the same thing, unless the data has programmes."""

import torch
from torch import Tensor, nn

from clef.data.schema import Schema


class Loadings(nn.Module):
    """C channels: programmes, or else the variables themselves."""

    matrix: Tensor | None

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        programmes = schema.programmes
        matrix = torch.from_numpy(programmes.loadings(schema.scaling)) if programmes else None
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, channels: Tensor) -> Tensor:
        """[..., C] to [..., V]."""
        return channels if self.matrix is None else channels @ self.matrix.T

    def pick(self, channels: Tensor, row: Tensor, variable: Tensor) -> Tensor:
        """[rows, C, ...] to [N, ...]: each target's variable in its row."""
        if self.matrix is None:
            return channels.flatten(0, 1).index_select(0, row * channels.shape[1] + variable)
        rows, loadings = channels.index_select(0, row), self.matrix.index_select(0, variable)
        return (rows * loadings.view(*loadings.shape, *[1] * (rows.ndim - 2))).sum(1)
