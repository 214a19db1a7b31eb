"""Descriptions through a pretrained sentence encoder."""

import logging

import numpy as np

from clef.extras import require, unavailable

log = logging.getLogger(__name__)

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def embed_sentences(name: str, texts: list[str]) -> np.ndarray:
    library = require("sentence_transformers", "--embeddings text")
    log.info("Embedding %d descriptions with %s", len(texts), name)
    try:
        model = library.SentenceTransformer(name, device="cpu")
    except (OSError, ValueError) as error:
        raise unavailable(name, "--embedding-model") from error
    return model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
