"""Recipes that turn a source's raw files, or a simulator, into the three tables."""

from clef_recipes.preparing import prepare

__all__ = ["prepare"]

# Every recipe has a short name too: `from clef_recipes import eicu, icu`.
__path__ += [f"{__path__[0]}/{folder}" for folder in ("sources", "simulators")]
