"""Forecast and edit patient and cell trajectories."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clef.datasets.dataset import Dataset
    from clef.errors import ClefError
    from clef.fitting import fit, save_run, tune
    from clef.inference.plans import Give, Hold, Rule, Scale, Withhold
    from clef.options import Options
    from clef.run import Run
    from clef.training.module import ForecastModule

__all__ = [
    "ClefError",
    "Dataset",
    "ForecastModule",
    "Give",
    "Hold",
    "Options",
    "Rule",
    "Run",
    "Scale",
    "Withhold",
    "fit",
    "save_run",
    "tune",
]

# Imported on first use: torch and Lightning take seconds, and many commands need neither.
_HOMES = {
    "ClefError": "errors",
    "Dataset": "datasets.dataset",
    "ForecastModule": "training.module",
    "Give": "inference.plans",
    "Hold": "inference.plans",
    "Options": "options",
    "Rule": "inference.plans",
    "Run": "run",
    "Scale": "inference.plans",
    "Withhold": "inference.plans",
    "fit": "fitting",
    "save_run": "fitting",
    "tune": "fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'clef' has no attribute {name!r}")
    return getattr(import_module(f"clef.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
