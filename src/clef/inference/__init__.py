"""Forecasts and edits of the subjects that a user brings."""
