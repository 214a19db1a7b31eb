"""Simulated cohorts whose true counterfactuals are known."""
