"""Asking a trained run.

`questions` has what a user asks: `predict`, `risk`, `edit` and `effects`. Below it, every forecast
comes from `forecast.forecast`, and every effect of a dose is added by `intervene.intervene`.
"""
