"""A stack of mLSTM blocks from the xlstm package."""

from torch import nn

from clef.data.batches import WINDOW
from clef.errors import ClefError


def xlstm_stack(width: int, layers: int, dropout: float) -> nn.Module:
    try:
        import xlstm
    except OSError as error:  # it looks for the CUDA toolkit whenever it sees a GPU
        raise ClefError(
            f"The xlstm package failed to load: {error} Set CUDA_HOME, hide the GPU with "
            "CUDA_VISIBLE_DEVICES='', or use --encoder transformer."
        ) from error
    layer = xlstm.mLSTMLayerConfig(num_heads=2, proj_factor=1.0, qkv_proj_blocksize=16)
    config = xlstm.xLSTMBlockStackConfig(
        mlstm_block=xlstm.mLSTMBlockConfig(mlstm=layer),
        context_length=WINDOW,
        num_blocks=layers,
        embedding_dim=width,
        dropout=dropout,
    )
    return xlstm.xLSTMBlockStack(config)
