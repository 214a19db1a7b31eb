"""What the base install leaves out: optional packages, and pretrained weights."""

import shlex
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from clef.errors import ClefError

DISTRIBUTION = "clef-trajectories"
EXTRA_OF = {
    "anndata": "cells",
    "pandas": "cells",
    "h5py": "cells",
    "ot": "cells",
    "esm": "esm",
    "huggingface_hub": "esm",
    "sentence_transformers": "text",
    "momentfm": "moment",
    "starlette": "lab",
    "uvicorn": "lab",
}
MOMENTFM = "momentfm==0.1.4"  # pins versions that break pyarrow, and runs well without them
WEIGHTS, CONFIG = "model.safetensors", "config.json"


def require(module: str, purpose: str) -> Any:
    """Import an optional package, or say how to add it."""
    try:
        return import_module(module)
    except ImportError as error:
        extra = EXTRA_OF[module]
        raise ClefError(
            f"{purpose} needs the package {error.name or module}, from Clef's {extra} extra. "
            f"Add it with: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """A shell command that adds an extra to the running environment.

    It names the extra's own packages: Clef is not on PyPI, and the clone or wheel that it was
    installed from may be gone.
    """
    from importlib.metadata import requires

    from packaging.requirements import Requirement

    packages = [
        f"{needed.name}{needed.specifier}"
        for needed in map(Requirement, requires(DISTRIBUTION) or ())
        if needed.marker and needed.marker.evaluate({"extra": extra})
    ]
    install = [sys.executable, "-m", "pip", "install"]
    if not find_spec("pip"):  # uv's environments have none
        install = ["uv", "pip", "install", "--python", sys.executable]
    steps = [packages, ["--no-deps", MOMENTFM]] if extra == "moment" else [packages]
    return " && ".join(shlex.join(install + step) for step in steps)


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
