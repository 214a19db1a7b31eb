"""Causal sequence encoders. Each maps [B, T, width] to the same shape, step t from steps <= t."""

from collections.abc import Callable

from torch import nn

from clef.model.encoders.moment import MomentReader, stepwise
from clef.model.encoders.transformer import CausalTransformer
from clef.model.encoders.xlstm import xlstm_stack
from clef.options import Encoder, Options

# Each takes the width, the number of layers and the dropout.
ENCODERS: dict[Encoder, Callable[[int, int, float], nn.Module]] = {
    Encoder.TRANSFORMER: CausalTransformer,
    Encoder.XLSTM: xlstm_stack,
    Encoder.MOMENT: stepwise,
}


def frozen_reader(options: Options, variables: int) -> MomentReader | None:
    """The pretrained model that reads the raw history before this encoder, if it has one."""
    if options.encoder is not Encoder.MOMENT:
        return None
    return MomentReader(options.moment_model, variables, options.width, options.dropout or 0.0)
