"""The correction from those who went untreated to everyone, had they gone untreated."""

import numpy as np
import pytest

from clef.effects.untreated import FEATURES, Untreated


def test_a_lean_moves_no_quantile_past_the_median_and_grows_from_nothing():
    untreated = Untreated(np.array([0.0, 4]), np.zeros((1, FEATURES)), np.array([[0.25]]))
    distances = np.array([-2, -0.1, 0, 0, 2.0])[:, None].repeat(2, 1)
    moved = distances + untreated.leant(0, np.array([0, 8]), distances, np.full(2, 2.0))
    np.testing.assert_allclose(moved.T, [distances[:, 0], [-1.5, 0, 0, 0, 2.5]])


def test_the_untreated_distribution_has_the_true_skew_and_mean(run, admitted, truth):
    """The ward's noise is symmetric, but those who need no salt lack the lower tail."""
    arm = run.edit(admitted(3.8), 6).factual
    column = run.trained.schema.variables.index("potassium")
    median, mean, lower, upper = (a[0, column] for a in (arm.value, arm.mean, arm.lower, arm.upper))
    assert mean == pytest.approx(truth(3.8, 6, lambda *_: 0)[0][-1].mean(), abs=0.05)
    assert upper - median == pytest.approx(median - lower, rel=0.15)
