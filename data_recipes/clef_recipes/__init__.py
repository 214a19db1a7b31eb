"""Recipes that turn a source's raw files, or a simulator, into the three tables."""
