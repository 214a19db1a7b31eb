"""Forecast and edit patient and cell trajectories."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clef.data.dataset import Dataset
    from clef.editing.plans import Give, Scale, Withhold
    from clef.errors import ClefError
    from clef.options import Options
    from clef.run import Run
    from clef.training.fit import fit
    from clef.tuning.tune import tune

__all__ = ["ClefError", "Dataset", "Give", "Options", "Run", "Scale", "Withhold", "fit", "tune"]

# Imported on first use: torch and Lightning take seconds, and many commands need neither.
_HOMES = {
    "ClefError": "errors",
    "Dataset": "data.dataset",
    "Give": "editing.plans",
    "Options": "options",
    "Run": "run",
    "Scale": "editing.plans",
    "Withhold": "editing.plans",
    "fit": "training.fit",
    "tune": "tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'clef' has no attribute {name!r}")
    return getattr(import_module(f"clef.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
