"""Fitting a run, and the run as it is saved."""
