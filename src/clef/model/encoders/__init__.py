"""Causal sequence encoders, listed in `clef.options.Encoder`.

Each is built from `(width, layers, dropout)`, and maps [B, T, width] to the same shape, step t
from the steps up to t.
"""

from clef.model.encoders.moment import MomentReader
from clef.options import Encoder, Options


def pretrained_reader(options: Options, variables: int) -> MomentReader | None:
    """The frozen model that reads the raw history before this encoder, if it has one."""
    if options.encoder is not Encoder.MOMENT:
        return None
    return MomentReader(options.moment_model, variables, options.width, options.dropout or 0.0)
