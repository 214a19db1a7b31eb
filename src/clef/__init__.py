"""Forecast and edit patient and cell trajectories."""
