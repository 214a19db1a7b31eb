"""A stack of mLSTM blocks from the xlstm package."""

from unittest.mock import patch

from torch import nn

from clef.features.batches import WINDOW


def xlstm_stack(width: int, layers: int, dropout: float) -> nn.Module:
    import torch.utils.cpp_extension  # noqa: F401  (first, so that it sees the GPU as it is)

    # Seeing a GPU, the import looks for the CUDA toolkit, which only its sLSTM kernels need.
    with patch("torch.cuda.is_available", return_value=False):
        import xlstm
    layer = xlstm.mLSTMLayerConfig(num_heads=2, proj_factor=1.0, qkv_proj_blocksize=16)
    config = xlstm.xLSTMBlockStackConfig(
        mlstm_block=xlstm.mLSTMBlockConfig(mlstm=layer),
        context_length=WINDOW,
        num_blocks=layers,
        embedding_dim=width,
        dropout=dropout,
    )
    return xlstm.xLSTMBlockStack(config)
