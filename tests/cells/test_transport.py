import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import kl_div

from clef.cells.transport import costs, couple, transport_map


def test_a_map_minimises_the_waddington_objective():
    rng = np.random.default_rng(0)
    cost, growth = rng.uniform(0.8, 1.2, (4, 3)), rng.uniform(0.5, 2, 4)

    def objective(logs):
        plan = np.exp(logs).reshape(cost.shape)
        return (
            (plan * cost).sum()
            + 0.05 * kl_div(plan, 1 / 12).sum()
            + 1 * kl_div(plan.sum(1), growth / 4).sum()
            + 50 * kl_div(plan.sum(0), growth.mean() / 3).sum()
        )

    best = minimize(objective, np.full(12, -2.5), jac="3-point", options={"gtol": 1e-10})
    assert couple(cost, growth) == pytest.approx(4 * np.exp(best.x).reshape(4, 3), abs=2e-5)


def test_with_equal_costs_descendants_follow_growth_in_closed_form():
    growth = np.array([0.5, 1.0, 4.0])
    descendants = couple(np.ones((3, 5)), growth).sum(1)
    assert descendants / descendants[1] == pytest.approx(growth ** (1 / 1.05), rel=1e-5)


def test_costs_are_squared_distances_in_thirty_components_over_their_median():
    rng = np.random.default_rng(0)
    cells = rng.standard_normal((90, 50)) * np.linspace(3, 0.1, 50)
    left, sizes, _ = np.linalg.svd(cells - cells.mean(0), full_matrices=False)
    scores = (left * sizes)[:, :30]
    squared = ((scores[:40, None] - scores[40:]) ** 2).sum(2)
    assert costs(cells[:40], cells[40:]) == pytest.approx(squared / np.median(squared), rel=1e-6)


def test_outlying_cells_leave_the_other_cells_with_their_own_kind():
    rng = np.random.default_rng(0)
    source, target = rng.normal(0, 0.1, (2, 40, 5)) + np.arange(40)[:, None] % 2
    source[0], target[0] = 1e3, -1e3
    plan = transport_map(source, target)
    assert np.isfinite(plan).all() and (plan.sum(1) > 0).all()
    assert plan[1::2, 1::2].sum() > 0.9 * plan[1::2, 1:].sum()
