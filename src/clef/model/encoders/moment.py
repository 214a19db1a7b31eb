"""MOMENT, a frozen time-series model, as the only thing that reads across a history's steps.

It is not causal, so every prefix is encoded alone, and remembered. It also removes each series'
level, so its embeddings, kept apart by variable, join the step's own token.
"""

import hashlib
import shutil
import warnings
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn

from clef.errors import ClefError
from clef.extras import CONFIG, WEIGHTS, model_folder, require
from clef.features.batches import Steps
from clef.model.layers import Dropout

OPTION = "--moment-model"
MOST_CHANNELS = 32  # more variables than this are read as fixed random mixtures
KEPT = 16  # numbers of each channel's embedding, by a fixed random projection
MOST_REMEMBERED = 400_000  # histories
PATCHES_A_CALL = 2_048


class Frozen:
    """Outside the module tree, so that checkpoints and weight averages hold no copy of it."""

    def __init__(self, folder: Path) -> None:
        library = require("momentfm", "--encoder moment")
        wrong = ClefError(f"{folder} does not hold a whole MOMENT model. Give {OPTION} one.")
        try:
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
                self.model = library.MOMENTPipeline.from_pretrained(
                    str(folder), model_kwargs={"task_name": "embedding"}
                ).eval()
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise wrong from error
        # The loader leaves any weight that the file lacks at its random start.
        with safe_open(folder / WEIGHTS, "pt") as file:
            missing = dict(self.model.named_parameters()).keys() - set(file.keys())
        if any(not name.startswith(("head.", "encoder.embed_tokens")) for name in missing):
            raise wrong
        self.projection = _mixtures(self.model.config.d_model, KEPT)
        self.remembered: dict[bytes, np.ndarray] = {}

    def embed(self, histories: list[np.ndarray]) -> np.ndarray:
        """[histories, channels * KEPT] from each one's [steps, channels]."""
        if len(self.remembered) > MOST_REMEMBERED:
            self.remembered.clear()
        keys = [hashlib.blake2b(h.tobytes() + bytes(h.shape[1:])).digest()[:16] for h in histories]
        new = {key: h for key, h in zip(keys, histories, strict=True) if key not in self.remembered}
        patch = self.model.patch_len
        by_patches: dict[int, list[bytes]] = {}
        for key, history in new.items():
            by_patches.setdefault(-(-len(history) // patch), []).append(key)
        for patches, group in by_patches.items():
            # MOMENT drops the newest steps of a partial patch, so the oldest is repeated instead.
            padded = [
                new[key][np.arange(-patches * patch, 0).clip(-len(new[key]))] for key in group
            ]
            self.remembered.update(zip(group, self._encode(np.stack(padded), patches), strict=True))
        return np.stack([self.remembered[key] for key in keys])

    @torch.no_grad()
    def _encode(self, histories: np.ndarray, patches: int) -> np.ndarray:
        series = torch.from_numpy(histories).transpose(1, 2)
        # Rounding in the mean of a flat series would be normalised up into a signal.
        series = series - series[:, :, -1:]
        parts = series.split(max(PATCHES_A_CALL // (patches * series.shape[1]), 1))
        newest = [self.model.embed(x_enc=p, reduction="none").embeddings[:, :, -1] for p in parts]
        states = torch.cat(newest).numpy()
        states /= np.sqrt(np.square(states).mean(2, keepdims=True)) + 1e-12
        return (states @ self.projection).reshape(len(histories), -1)


class MomentReader(nn.Module):
    """Adds to each step's token what MOMENT makes of the window up to that step."""

    def __init__(self, model: str, variables: int, width: int, dropout: float) -> None:
        super().__init__()
        self.folder, self.variables = locate(model), variables
        self.mixtures = _mixtures(variables, MOST_CHANNELS) if variables > MOST_CHANNELS else None
        self.dropout = Dropout(dropout)
        self.read = nn.Linear(min(variables, MOST_CHANNELS) * KEPT, width)

    def forward(self, steps: Steps) -> Tensor:
        """[S, width]. A token begins with the variables' last levels."""
        levels = steps.tokens[:, : self.variables].float().cpu().numpy()
        if self.mixtures is not None:
            levels = (levels.astype(np.float64) @ self.mixtures).astype(np.float32)
        windows = np.split(levels, steps.present.sum(1).cumsum(0)[:-1].tolist())
        prefixes = [window[: stop + 1] for window in windows for stop in range(len(window))]
        embedded = torch.from_numpy(_frozen(self.folder).embed(prefixes)).to(steps.tokens)
        return self.read(self.dropout(embedded))


def stepwise(width: int, layers: int, dropout: float) -> nn.Module:
    """What is learnt on top of MOMENT, for each step by itself."""
    blocks = [[nn.Linear(width, width), nn.SiLU(), Dropout(dropout)] for _ in range(layers - 1)]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.LayerNorm(width))


def locate(model: str) -> Path:
    """The model's folder, once it is known to load."""
    require("momentfm", "--encoder moment")
    folder = model_folder(model, OPTION).absolute()
    _frozen(folder)
    return folder


def copy_model(model: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in (CONFIG, WEIGHTS):
        shutil.copyfile(model_folder(model, OPTION) / name, folder / name)


def _frozen(folder: Path) -> Frozen:
    return _loaded(folder, (folder / WEIGHTS).stat().st_mtime_ns)


@lru_cache(2)
def _loaded(folder: Path, written: int) -> Frozen:
    return Frozen(folder)


def _mixtures(inputs: int, outputs: int) -> np.ndarray:
    # RandomState's stream is frozen, so a saved run reads alike in any numpy.
    directions = np.random.RandomState(0).standard_normal((inputs, outputs))
    return (directions / inputs**0.5).astype(np.float32)
