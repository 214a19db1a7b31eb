"""ESM-2 through fair-esm: a protein is the mean of its residues' last-layer states."""

import json
import logging
from math import ceil
from typing import Any

import numpy as np

from clef.errors import ClefError
from clef.extras import CONFIG, WEIGHTS, model_folder, require

log = logging.getLogger(__name__)

MODEL = "facebook/esm2_t12_35M_UR50D"
LONGEST = 1022  # residues that ESM-2 was trained to read at once
# Hugging Face's names for the weights, and fair-esm's, in the order that they are replaced.
_RENAMED = {
    "esm.embeddings.word_embeddings": "embed_tokens",
    "esm.encoder.layer.": "layers.",
    "esm.encoder.": "",
    "attention.self.query": "self_attn.q_proj",
    "attention.self.key": "self_attn.k_proj",
    "attention.self.value": "self_attn.v_proj",
    "attention.output.dense": "self_attn.out_proj",
    "attention.LayerNorm": "self_attn_layer_norm",
    "intermediate.dense": "fc1",
    "output.dense": "fc2",
    "LayerNorm": "final_layer_norm",
    ".gamma": ".weight",  # as transformers 5 saves a layer norm
    ".beta": ".bias",
}


def embed_proteins(name: str, sequences: list[str]) -> np.ndarray:
    """[sequences, width]. A long protein is read in half-overlapping windows, and none is cut."""
    import torch

    model = _load(name)
    log.info("Embedding %d proteins with %s", len(sequences), name)
    vectors = []
    for sequence in sequences:
        states, times = np.zeros((len(sequence), model.embed_dim)), np.zeros((len(sequence), 1))
        for window in windows(len(sequence)):
            letters = map(model.alphabet.get_idx, sequence[window])
            tokens = torch.tensor([[model.cls_idx, *letters, model.eos_idx]])
            with torch.inference_mode():
                layers = model(tokens, repr_layers=[model.num_layers])["representations"]
            states[window] += layers[model.num_layers][0, 1:-1].numpy()
            times[window] += 1
        vectors.append((states / times).mean(0))
    return np.array(vectors, dtype=np.float32)


def windows(length: int) -> list[slice]:
    spare = max(length - LONGEST, 0)
    starts = np.linspace(0, spare, 1 + ceil(spare / (LONGEST // 2))).round().astype(int)
    return [slice(start, start + LONGEST) for start in starts]


def _load(name: str) -> Any:
    import torch
    from safetensors.torch import load_file

    esm = require("esm", "--embeddings esm2")
    folder = model_folder(name, "--embedding-model")
    config = json.loads((folder / CONFIG).read_bytes())
    wrong = ClefError(f"{name} is not an ESM-2 model. Give --embedding-model one such as {MODEL}.")
    if config.get("model_type") != "esm":
        raise wrong
    sizes = (config[key] for key in ("num_hidden_layers", "hidden_size", "num_attention_heads"))
    with torch.random.fork_rng(devices=[]):
        model = esm.model.esm2.ESM2(*sizes, token_dropout=config["token_dropout"])
    weights = {}
    for key, weight in load_file(folder / WEIGHTS).items():
        for theirs, ours in _RENAMED.items():
            key = key.replace(theirs, ours)
        weights[key.replace("attention.self.rotary_embeddings", "self_attn.rot_emb")] = weight
    missing = model.load_state_dict(weights, strict=False).missing_keys
    if any("_head." not in key and "rot_emb" not in key for key in missing):
        raise wrong
    return model.eval()
