"""Forecast and edit patient and cell trajectories."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clef.datasets.dataset import Dataset
    from clef.errors import ClefError
    from clef.inference.plans import Give, Scale, Withhold
    from clef.options import Options
    from clef.run import Run
    from clef.training.fit import fit
    from clef.training.tuning.tune import tune

__all__ = ["ClefError", "Dataset", "Give", "Options", "Run", "Scale", "Withhold", "fit", "tune"]

# Imported on first use: torch and Lightning take seconds, and many commands need neither.
_HOMES = {
    "ClefError": "errors",
    "Dataset": "datasets.dataset",
    "Give": "inference.plans",
    "Options": "options",
    "Run": "run",
    "Scale": "inference.plans",
    "Withhold": "inference.plans",
    "fit": "training.fit",
    "tune": "training.tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'clef' has no attribute {name!r}")
    return getattr(import_module(f"clef.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
