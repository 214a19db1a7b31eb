"""Response curves: what seeing each condition foretells of each variable, lag by lag."""

import torch
from torch import Tensor, nn

from clef.features.exposure import CodeTensors
from clef.features.vocabulary import Codes

RIDGE = 0.5
# A response stands out of the noise at about this size over the root of its code's subjects,
# and never below the optimiser's own jitter.
CLEAR_SIZE = 5.0
JITTER = 0.15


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
        clear_size = clear_size.clamp(min=JITTER)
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
    def shrink(self, amount: float, gradient_size: Tensor) -> None:
        """Soft-threshold each curve, sparing it the further it stands out of the noise.

        A knot counts by the size of its gradients, against the largest of its curve.
        """
        evidence = gradient_size / gradient_size.amax(1, keepdim=True).clamp(min=1e-20)
        size = (self.own.abs() * evidence).amax(1, keepdim=True) / self.clear_size
        threshold = amount / (1 + size**4)
        self.own.sub_(self.own.clamp(-threshold, threshold))
