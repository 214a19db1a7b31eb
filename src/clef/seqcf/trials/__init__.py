"""Target trials: who is followed, the estimator, and its result."""
