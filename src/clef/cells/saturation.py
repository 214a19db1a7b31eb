"""Expression saturates, while estimated effects simply add up."""

import numpy as np

from clef.features.schema import Schema


def saturated(schema: Schema, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Values [Q, V] after some effects, which take no gene above its highest level in training."""
    if schema.programmes is None:
        return after
    highest = schema.scaling.to_values(schema.programmes.highest)
    return np.minimum(after, np.maximum(before, highest))
