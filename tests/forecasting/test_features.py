"""The vectorised features, against slow and obvious versions."""

import numpy as np
import pytest
import torch

from clef.datasets.trajectories import Timeline, offsets
from clef.features.exposure import expose
from clef.features.pace import LAGS
from clef.features.scaling import Scaling
from clef.features.summaries import DISTANCES
from clef.training.datamodule import TrajectoryDataModule

LAG_COUNT = len(LAGS) - 1


def scaling_of(values):
    return Scaling.fit([np.stack([values, np.append(np.nan, values[:-1])])], np.ones(1))


def believed(scaling, value):
    return scaling.low[0] <= value <= scaling.high[0]


@pytest.fixture(scope="module")
def shard(ward_data):
    module = TrajectoryDataModule(ward_data.path)
    shard = ward_data.shards("train")[0]
    return shard.load(), module.rounds.histories(shard)


@pytest.mark.parametrize("seed", range(5))
def test_search_agrees_with_numpy_subject_by_subject(seed):
    rng = np.random.default_rng(seed)
    series = [np.sort(rng.integers(0, 9, rng.integers(0, 12))) for _ in range(20)]
    timeline = Timeline(offsets(np.array([len(s) for s in series])), np.concatenate(series))
    subjects, times = rng.integers(0, 20, 200), rng.integers(-1, 11, 200)
    expected = [np.searchsorted(series[s], t) for s, t in zip(subjects, times, strict=True)]
    assert (timeline.search(subjects, times) - timeline.offsets[subjects]).tolist() == expected


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 2, 2000),
        lambda rng: rng.normal(0, 1e-6, 2000),
        lambda rng: rng.normal(1e9, 1e8, 2000),
        lambda rng: rng.poisson(0.05, 2000).astype(float),
        lambda rng: rng.integers(-5, 5, 2000).astype(float),
    ],
)
def test_scaling_is_invertible_and_believes_clean_data(draw):
    values = draw(np.random.default_rng(0))
    scaling = scaling_of(values)
    levels = scaling.to_levels(values)
    np.testing.assert_allclose(scaling.to_values(levels), values, rtol=1e-6, atol=1e-12)
    assert np.abs(levels).mean() == pytest.approx(0.8, abs=0.05)
    assert all(believed(scaling, value) for value in values)
    assert (scaling.shift == 0) == (values.min() > 0)


def test_slips_and_sentinels_leave_the_scaling_as_it_was():
    clean = np.random.default_rng(0).normal(7.4, 0.08, 2000).round(2)
    dirty = clean.copy()
    dirty[::100], dirty[50::100] = 735, -1
    before, after = scaling_of(clean), scaling_of(dirty)
    np.testing.assert_allclose(after.to_levels(clean), before.to_levels(clean), atol=0.1)
    assert after.shift == 0
    assert not believed(after, 735)
    assert not believed(after, -1)


def test_summaries_describe_each_series_so_far(shard):
    trajectories, histories = shard
    scaling = histories.schema.scaling
    for step in np.random.default_rng(0).integers(len(trajectories.values), size=50):
        subject = trajectories.steps.owners[step]
        so_far = scaling.to_levels(
            trajectories.values[trajectories.steps.offsets[subject] : step + 1]
        )
        for column, series in enumerate(so_far.T):
            series = series[~np.isnan(series)]
            found = histories.summaries[histories.latest[step + subject + 1, column]]
            if len(series) < 3:
                assert found.any() == bool(len(series))
                continue
            references = [series[-2], series[-3], np.median(series[-3:])]
            references += [series[-4:].mean(), series[-12:].mean(), series.mean(), 0]
            expected = (np.array(references) - series[-1]) / scaling.change[column]
            np.testing.assert_allclose(found[DISTANCES], expected, atol=1e-4)


def test_exposure_sums_the_conditions_strictly_before_each_time(shard):
    _, histories = shard
    rng, conditions = np.random.default_rng(0), histories.conditions
    subjects, times = np.repeat(np.arange(10), 8), rng.integers(0, 120, 80).astype(float)
    exposure, time_index = expose(histories, subjects, subjects, times, times)
    codes = histories.schema.vocabulary.table.height
    recent = exposure.recent.times(torch.eye(codes * LAG_COUNT)).view(-1, codes, LAG_COUNT)
    for subject, time, index in zip(subjects, times, time_index, strict=True):
        expected = np.zeros((codes, LAG_COUNT))
        for row in np.flatnonzero((conditions.owners == subject) & (conditions.times < time)):
            lag = (time - conditions.times[row]) / histories.schema.tick
            hats = [np.interp(lag, LAGS, knot) for knot in np.eye(len(LAGS))[:-1]]
            expected[histories.codes[row]] += histories.amounts[row] * np.array(hats)
        np.testing.assert_allclose(recent[index], expected, atol=1e-5)
