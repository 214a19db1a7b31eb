"""Response curves: what each condition does to each variable, lag by lag."""

import torch
from torch import Tensor, nn

from clef.data.exposure import CodeTensors
from clef.data.vocabulary import Codes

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
    def shrink(self, amount: float | Tensor, evidence: Tensor) -> Tensor:
        """Soft-threshold each curve, sparing it the further it stands out of the noise.

        `evidence` is how well each knot is measured against its curve's best, from 0 to 1.
        Returns how far each curve was spared, from 0 to 1.
        """
        size = (self.own.abs() * evidence).amax(1, keepdim=True) / self.clear_size
        doubt = 1 / (1 + size**4)
        self.own.sub_(self.own.clamp(-amount * doubt, amount * doubt))
        return 1 - doubt

    @torch.no_grad()
    def smooth(self, amount: float, evidence: Tensor) -> None:
        """Pull each knot towards a better measured neighbour, the harder the less data it has.

        Never the other way, which would flatten every peak.
        """
        rise = self.own.diff(dim=1) / 3
        early, late = slice(None, -1), slice(1, None)
        for moved, fixed, pull in [(early, late, rise), (late, early, -rise)]:
            own, other = evidence[:, moved], evidence[:, fixed]
            reach = amount * (1 - own / other.clamp(min=1e-9)).relu() / (own + 0.02)
            self.own[:, moved] += pull.clamp(-reach, reach)
