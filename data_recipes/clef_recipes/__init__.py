"""Recipes that turn a source's raw files, or a simulator, into the three tables."""

from clef_recipes.sources import prepare

__all__ = ["prepare"]
