"""Response curves: what each condition does to each variable, lag by lag."""

import torch
from torch import Tensor, nn

from clef.data.exposure import CodeTensors
from clef.data.vocabulary import Codes

RIDGE = 0.5
import os
CLEAR_SIZE = float(os.environ.get("CLEAR", 5))  # over the root of a code's subjects: about where a response stands out of noise


class Responses(nn.Module):
    """A block of numbers for each code, such as [knots, V] in typical changes.

    A common code has a block of its own. Any other gets one from its frozen embedding, through
    the linear map that best reproduces the common codes' blocks.
    """

    adapter: Tensor
    clear_size: Tensor

    def __init__(self, common: Codes, shape: tuple[int, ...]) -> None:
        super().__init__()
        vectors = torch.from_numpy(common.vectors)
        gram = vectors.T @ vectors + RIDGE * torch.eye(vectors.shape[1])
        self.register_buffer("adapter", torch.linalg.solve(gram, vectors.T).contiguous())
        clear_size = CLEAR_SIZE / torch.from_numpy(common.subjects).sqrt()
        self.register_buffer("clear_size", clear_size.view(-1, *[1] * len(shape)))
        self.own = nn.Parameter(torch.zeros(len(vectors), *shape))

    def forward(self, codes: CodeTensors) -> Tensor:
        rare = codes.slots < 0
        blocks = self.own.new_zeros(len(rare), *self.own.shape[1:])
        blocks[~rare] = self.own.index_select(0, codes.slots[~rare])
        if rare.any():
            blocks[rare] = torch.tensordot(codes.vectors[rare] @ self.adapter, self.own.detach(), 1)
        return blocks

    @torch.no_grad()
    def shrink(self, amount: float | Tensor) -> None:
        """Soft-threshold towards zero, sparing a curve the further it stands out of the noise."""
        size = self.own.abs().amax(1, keepdim=True) / self.clear_size
        cut = amount / (1 + size**4)
        self.own -= self.own.clamp(-cut, cut)

    @torch.no_grad()
    def smooth(self, amount: float) -> None:
        """Pull neighbouring knots together, so that a lag with no data follows those with some."""
        pull = (self.own.diff(dim=1) / 3).clamp(-amount, amount)
        self.own[:, :-1] += pull
        self.own[:, 1:] -= pull
