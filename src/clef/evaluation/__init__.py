"""Scoring a run against baselines and known counterfactuals."""
