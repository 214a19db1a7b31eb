"""Frozen condition embeddings that need no download: the words of a code and its description."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from math import log
from threading import Lock

import numpy as np

WIDTH = 64
# Seeding a source again is twenty times quicker than building one.
_SOURCE, _SOURCE_LOCK = np.random.RandomState(), Lock()

Spelling = Callable[[str, str | None], set[str]]  # a code and its description to its words


class WordEmbedder:
    """Sums a fixed random direction for each word known from training, rare words weighing most."""

    def __init__(self, known: Iterable[tuple[str, str | None]], spell: Spelling) -> None:
        self._spell = spell
        documents = [spell(code, description) for code, description in known]
        counts = Counter(word for document in documents for word in document)
        self._weights = {word: log(1 + len(documents) / count) for word, count in counts.items()}

    def embed(self, code: str, description: str | None = None) -> np.ndarray | None:
        """A unit vector, or None for a code that shares no word with the training codes."""
        shared = sorted(self._spell(code, description) & self._weights.keys())
        if not shared:
            return None
        vector = np.sum([self._weights[word] * direction(word) for word in shared], axis=0)
        return (vector / np.linalg.norm(vector)).astype(np.float32)


def words(code: str, description: str | None) -> set[str]:
    """Words past the code's namespace (`drug//`), and the category of a code such as `E11.9`."""
    name = code.split("//", 1)[-1].casefold()
    found = set(re.findall(r"[^\W_]{3,}", f"{name} {description or ''}".casefold()))
    return found | {code.casefold()} | set(re.findall(r"(?<![^\W_])[a-z]\d\d", name))


@lru_cache(50_000)
def direction(word: str) -> np.ndarray:
    # RandomState's stream is frozen, so a saved run embeds a new code alike in any numpy.
    with _SOURCE_LOCK:
        _SOURCE.seed(zlib.crc32(word.encode()))
        return _SOURCE.standard_normal(WIDTH)
