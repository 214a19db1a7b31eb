"""What the base install leaves out: optional packages, and pretrained weights."""

from importlib import import_module
from pathlib import Path
from typing import Any

from clef.errors import ClefError


def _extra(name: str) -> str:
    return f"pip install 'clef-trajectories[{name}]'"


INSTALL = {
    "anndata": _extra("cells"),
    "pandas": _extra("cells"),
    "ot": _extra("cells"),
    "esm": _extra("esm"),
    "huggingface_hub": _extra("esm"),
    "sentence_transformers": _extra("text"),
    # momentfm pins versions that break pyarrow, and runs well without them.
    "momentfm": f"{_extra('moment')} && pip install --no-deps momentfm==0.1.4",
}
WEIGHTS, CONFIG = "model.safetensors", "config.json"


def require(module: str, purpose: str) -> Any:
    """Import an optional package, or say how to add it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ClefError(
            f"{purpose} needs the package {error.name or module}. Add it with: {INSTALL[module]}"
        ) from error


def model_folder(name: str, option: str) -> Path:
    """The folder of a model's config and safetensors: the one named, or a Hugging Face model's."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        hub = require("huggingface_hub", f"Downloading {name}")
        try:
            hub.hf_hub_download(name, CONFIG)
            folder = Path(hub.hf_hub_download(name, WEIGHTS)).parent
        except (OSError, ValueError) as error:
            raise unavailable(name, option) from error
    for file in (CONFIG, WEIGHTS):
        if not (folder / file).is_file():
            raise ClefError(f"{folder} has no {file}. Give {option} the folder of a whole model.")
    return folder


def unavailable(name: str, option: str) -> ClefError:
    return ClefError(
        f"{name} is not a folder here, and can't be downloaded from Hugging Face. On a machine "
        f"that reaches it, run `hf download {name} --local-dir FOLDER`, then pass {option} FOLDER."
    )
