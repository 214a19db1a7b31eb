"""Causal sequence encoders. Each maps [B, T, width] to the same shape, step t from steps <= t."""

from collections.abc import Callable

from torch import nn

from clef.model.encoders.transformer import CausalTransformer
from clef.model.encoders.xlstm import xlstm_stack
from clef.options import Encoder

# Each takes the width, the number of layers and the dropout.
ENCODERS: dict[Encoder, Callable[[int, int, float], nn.Module]] = {
    Encoder.TRANSFORMER: CausalTransformer,
    Encoder.XLSTM: xlstm_stack,
}
