"""Vectors that a pretrained model has already computed, kept on disk between commands."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pooch

from clef.outputs import replacing_file


def cached(
    model: str, texts: Sequence[str], compute: Callable[[list[str]], np.ndarray]
) -> np.ndarray:
    """[texts, width], computing only what no earlier call has."""
    root = Path(os.environ.get("CLEF_CACHE") or pooch.os_cache("clef")) / "embeddings"
    folder = root / _digest(_identity(model))
    files = {text: folder / f"{_digest(text)}.npy" for text in texts}
    vectors = {}
    for text, file in files.items():
        with suppress(OSError, ValueError, EOFError):
            vectors[text] = np.load(file, allow_pickle=False)
    if missing := [text for text in files if text not in vectors]:
        vectors |= dict(zip(missing, compute(missing), strict=True))
        with suppress(OSError):  # a read-only home only makes the next call slower
            for text in missing:
                with replacing_file(files[text]) as scratch:
                    np.save(scratch, vectors[text])
    return np.array([vectors[text] for text in texts])


def _identity(model: str) -> str:
    """A hub name as it is; a folder by its files, whose weights may have been replaced."""
    files = sorted(Path(model).iterdir()) if Path(model).is_dir() else []
    return model + "".join(f"{file.name}{file.stat().st_mtime_ns}" for file in files)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
