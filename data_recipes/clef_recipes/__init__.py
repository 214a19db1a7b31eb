"""Recipes that turn a source's raw files, or a simulator, into the three tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clef_recipes.registry import SIMULATORS, SOURCES

if TYPE_CHECKING:
    from clef_recipes.preparing import prepare

__all__ = ["prepare"]

# Sources and simulators have short names too, as in `import clef_recipes.eicu`.
__path__ += [f"{__path__[0]}/{folder}" for folder in ("sources", "simulators")]


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading the registry does not load polars."""
    if name == "prepare":
        return import_module("clef_recipes.preparing").prepare
    if entry := SOURCES.get(name) or SIMULATORS.get(name):
        return entry.load()
    raise AttributeError(f"module 'clef_recipes' has no attribute {name!r}")
