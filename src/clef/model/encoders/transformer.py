"""A pre-norm causal Transformer whose attention fades with distance (ALiBi)."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from clef.model.layers import Dropout

HEADS = 4
# Not cuDNN's, which plans anew for every shape, and no two batches have the same.
FUSED_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class CausalTransformer(nn.Module):
    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        position = torch.arange(tokens.shape[1], device=tokens.device)
        distance = position[:, None] - position
        slopes = 4.0 ** -torch.arange(HEADS, device=tokens.device)
        bias = (-slopes[:, None, None] * distance).masked_fill(distance < 0, -torch.inf)
        with sdpa_kernel(FUSED_KERNELS) if tokens.is_cuda else nullcontext():
            for block in self.blocks:
                tokens = block(tokens, bias[None])
        return self.norm(tokens)


class Block(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        query, key, value = self.project(tokens).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        tokens = tokens + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        return tokens + self.dropout(self.feed_forward(tokens))
