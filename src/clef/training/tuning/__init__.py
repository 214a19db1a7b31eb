"""Searching for better options than the defaults, with Optuna."""
