"""The predictive distribution and the copula, against known ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from clef.features.scaling import Scaling
from clef.features.support import Support
from clef.inference.chances import chances
from clef.inference.events import Event
from clef.model.copula import Copula, Timing
from clef.model.distribution import SCORES, Distribution, with_crisis


def fitted(values):
    samples = [np.stack([values, np.append(np.nan, values[:-1])]).astype(np.float32)]
    scaling = Scaling.fit(samples, np.ones(1))
    return scaling, Support.fit(samples, scaling)


def normals(centre=0.0, deviation=1.0, shape=(1, 1), **known):
    """Normal distributions [Q, V], with no bound and no rounding but those `known`."""
    free = Support.continuous(fitted(np.random.default_rng(0).normal(size=50))[0])
    fields = {name: np.repeat(known.get(name, a), shape[1]) for name, a in vars(free).items()}
    quantiles = np.broadcast_to((centre + deviation * SCORES)[:, None, None], (len(SCORES), *shape))
    last = np.full(shape, max(centre, known.get("lowest", -np.inf)))
    return Distribution(quantiles, last, replace(free, **fields), np.arange(shape[1]))


def chance_below(distribution, value):
    return [
        stats.norm.cdf(end.item()) for end in distribution.scores_around(np.full((1, 1), value))
    ]


def test_a_normal_forecast_has_the_textbook_interval_mean_chances_and_crps():
    normal = normals(10, 2)
    np.testing.assert_allclose(normal.median_and_interval().ravel(), [10, 6.7103, 13.2897], 1e-4)
    assert normal.mean().item() == pytest.approx(10)
    assert chance_below(normal, 7) == pytest.approx([stats.norm.cdf(-1.5)] * 2, rel=1e-4)
    crps = 2 * (1.5 * (2 * stats.norm.cdf(1.5) - 1) + 2 * stats.norm.pdf(1.5) - np.pi**-0.5)
    assert normal.crps(np.full((1, 1), 13.0)).item() == pytest.approx(crps, rel=0.005)


def test_a_skewed_forecast_has_its_mean_above_its_median():
    skewed = replace(normals(), quantiles=np.exp(0.5 * SCORES)[:, None, None])
    assert skewed.mean().item() == pytest.approx(np.exp(0.125), rel=0.01)


def test_what_passes_a_bound_is_a_point_mass_on_it():
    urine = normals(1, 2, lowest=0.0)
    assert chance_below(urine, 0) == pytest.approx([0, stats.norm.cdf(-0.5)])
    samples = urine.at(np.random.default_rng(0).normal(size=(20_000, 1, 1)))
    assert (samples == 0).mean() == pytest.approx(stats.norm.cdf(-0.5), abs=0.01)
    assert urine.mean().item() == pytest.approx(samples.mean(), rel=0.03)


def test_a_rounded_lab_is_under_a_threshold_only_if_it_would_be_reported_so():
    potassium = normals(3.6, 0.2, resolution=0.1, origin=4.0)
    expected = stats.norm.cdf([3.45, 3.55], 3.6, 0.2)
    assert chance_below(potassium, 3.5) == pytest.approx(expected)
    samples = potassium.at(np.random.default_rng(0).normal(size=(20_000, 1, 1)))
    assert (samples < 3.5).mean() == pytest.approx(expected[0], abs=0.01)
    assert {3.3, 3.4, 3.5} < set(samples.ravel())


def test_cover_is_nine_tenths_once_ties_are_shared_out():
    score = normals(14.5, 1, shape=(20_000, 1), resolution=1.0, highest=15.0, is_score=True)
    values = score.at(np.random.default_rng(0).normal(size=(1, 20_000, 1)))[0]
    assert score.share_inside_interval(values).mean() == pytest.approx(0.9, abs=0.01)
    assert score.mean()[0, 0] == pytest.approx(values.mean(), abs=0.03)
    assert score.median_and_interval()[1:, 0, 0].tolist() == [13, 15]


@pytest.mark.parametrize("extreme", [-20.0, 20.0])
@pytest.mark.parametrize("chance", [0.1, 0.25, 0.45])
def test_a_crisis_widens_the_interval_to_reach_it_and_leaves_the_median_near(extreme, chance):
    mixed = with_crisis(SCORES[:, None], np.array([extreme]), np.array([chance]))
    median, lower, upper = replace(normals(), quantiles=mixed[..., None]).median_and_interval()
    assert abs(median) < 1.5
    assert lower - 0.01 <= min(extreme, -1) and max(extreme, 1) <= upper + 0.01


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda r: r.normal(14, 3, 5000).round().clip(3, 15), {"highest": 15, "is_score": 1}),
        (lambda r: r.normal(4, 0.5, 5000).round(1), {"resolution": 0.1, "is_score": 0}),
        (lambda r: r.normal(4, 0.5, 5000).round(1) * 39.1, {"resolution": 3.91}),
        (lambda r: r.normal(1, 1, 5000).clip(0), {"lowest": 0, "resolution": 0}),
        (lambda r: r.normal(0, 1, 5000), {"lowest": -1e38, "highest": 1e38, "resolution": 0}),
        (lambda r: r.normal(80, 9, 30).round(), {"highest": 1e38, "is_score": 0}),
    ],
)
def test_bounds_and_rounding_are_found_where_the_data_has_them(draw, expected):
    _, support = fitted(draw(np.random.default_rng(0)))
    assert {name: float(getattr(support, name)[0]) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("value", "before", "is_believed"),
    [
        (470, 70, False),
        (470, 420, True),
        (0, 70, False),
        (0, 0, True),
        (999, 999, False),
        (88_888, 88_888, False),
        (-1, -1, False),
    ],
)
def test_an_extreme_value_is_believed_once_it_repeats_unless_it_is_a_sentinel(
    value, before, is_believed
):
    scaling, support = fitted(np.random.default_rng(0).normal(70, 10, 2000))
    pair = np.float32([value]), np.float32([before])
    assert support.is_believed(scaling, *pair, np.array([0]))[0] == is_believed


def joint_chances(text, shares, since, correlation=0.0, last=1):
    loadings = np.linalg.cholesky([[1, correlation], [correlation, 1]])
    copula = Copula(np.tile(np.array(shares, float)[:, None], 2), loadings)
    event, count = Event.parse(text, ("a", "b")), len(since)
    columns = (np.ones((count, len(event.variables))) * np.c_[a] for a in (last, since))
    timing = Timing(np.zeros(count, int), *columns)
    return chances(event, normals(shape=(count, 2)).only(event.variables), timing, copula, seed=0)


@pytest.mark.parametrize("correlation", [-0.8, 0.0, 0.6])
def test_a_joined_event_has_the_chance_of_the_bivariate_normal(correlation):
    both = stats.multivariate_normal.cdf([-0.5, 0.3], cov=[[1, correlation], [correlation, 1]])
    either = stats.norm.cdf([-0.5, 0.3]).sum() - both
    for text, expected in [("a<-0.5 and b<0.3", both), ("a<-0.5 or b<0.3", either)]:
        found = joint_chances(text, [0.5, 0.5, 0, 0], [1.0], correlation)
        assert found.chance[0] == pytest.approx(expected, abs=0.002)


def test_the_chance_so_far_follows_how_errors_persist():
    each, since = stats.norm.cdf(-1), [1.0, 2.0, 3.0]
    independent = 1 - (1 - each) ** np.arange(1, 4)
    noise = joint_chances("a<-1", [1, 0, 0, 0], since)
    np.testing.assert_allclose(noise.chance, each, rtol=1e-4)
    np.testing.assert_allclose(noise.chance_so_far, independent, atol=0.025)
    covariance = np.exp(-np.abs(np.subtract.outer(since, since)) / 20)
    never = stats.multivariate_normal.cdf(np.ones(3), cov=covariance)
    assert joint_chances("a<-1", [0, 0, 1, 0], since)[1][2] == pytest.approx(1 - never, abs=0.02)
    remeasured = joint_chances("a<-1", [0, 0, 1, 0], since, last=[1, 2, 3])
    np.testing.assert_allclose(remeasured.chance_so_far, independent, atol=0.025)
