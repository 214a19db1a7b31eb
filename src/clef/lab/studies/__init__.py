"""The views of a fitted study."""
