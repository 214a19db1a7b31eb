"""Daily labs beside a monitor that reads every few minutes."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef

SMALL = {"max_steps": 200, "members": 1, "width": 32, "layers": 1}
DAYS, READINGS_A_DAY = 8, 96


def simulate(subjects, seed):
    """A lab follows the marker and the drug of two days before. Times are hours."""
    rng = np.random.default_rng(seed)
    marker, drug = rng.normal(size=(subjects, DAYS)), rng.random((subjects, DAYS)) < 0.3
    lab = rng.normal(0, 0.2, (subjects, DAYS))
    lab[:, 2:] += marker[:, :-2] + 2 * drug[:, :-2]
    subject, day = np.divmod(np.arange(subjects * DAYS), DAYS)
    wide = pl.DataFrame({"subject_id": subject, "time": 24.0 * day, "lab": lab.ravel()})
    labs = wide.with_columns(marker=marker.ravel()).unpivot(index=["subject_id", "time"])
    given = wide.filter(drug.ravel()).select("subject_id", pl.col("time") + 1, code=pl.lit("drug"))
    subject, reading = np.divmod(
        np.arange(subjects * (DAYS - 1) * READINGS_A_DAY), (DAYS - 1) * READINGS_A_DAY
    )
    monitor = pl.DataFrame({"subject_id": subject, "time": 24 * (reading + 0.5) / READINGS_A_DAY})
    monitor = monitor.with_columns(variable=pl.lit("noise"), value=rng.normal(size=monitor.height))
    return labs, monitor, given


@pytest.fixture(scope="module")
def monitored(prepare, tmp_path_factory):
    labs, monitor, given = simulate(400, seed=0)
    folder = tmp_path_factory.mktemp("monitored")
    data = prepare(folder, events=pl.concat([labs, monitor]), conditions=given)
    return clef.fit(data, out=folder / "run", **SMALL)


def test_a_frequent_variable_of_noise_leaves_the_labs_forecasts_as_good(
    monitored, prepare, tmp_path
):
    labs, _, given = simulate(400, seed=0)
    alone = clef.fit(
        prepare(tmp_path, events=labs, conditions=given), out=tmp_path / "run", **SMALL
    )
    labs, monitor, given = simulate(200, seed=1)
    truth = labs.filter(variable="lab", time=144)["value"]

    def error(run, events):
        found = run.predict(events, 144, conditions=given).table.filter(variable="lab")["value"]
        return (found - truth).abs().mean()

    without = error(alone, labs)
    assert without < 0.5 * (truth - truth.median()).abs().mean()
    assert error(monitored, pl.concat([labs, monitor])) < without + 0.1


def test_between_the_encoders_steps_later_rows_and_other_subjects_change_nothing(monitored):
    labs, monitor, given = simulate(3, seed=2)
    events, times = pl.concat([labs, monitor]), [0.2, 30.3, 48, 48.2, 71.9]
    whole = monitored.predict(events, times, conditions=given).table
    for time in times:
        earlier = events.filter(pl.col("time") < time, subject_id=1)
        cut = monitored.predict(earlier, time, conditions=given).table
        assert_frame_equal(cut, whole.filter(subject_id=1, time=time), rel_tol=1e-4, abs_tol=1e-4)
