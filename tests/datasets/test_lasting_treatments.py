import numpy as np
import polars as pl
import pytest

from clef.datasets.trajectories import Trajectories
from clef.datasets.writing import write_dataset
from clef.effects.arms import GIVEN, Course, EffectQueries
from clef.effects.differences import differences
from clef.effects.estimate import estimate_effects
from clef.effects.lookup import look_up
from clef.effects.records import Cohort
from clef.effects.table import effect_table
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.tables.standard import Tables

HOURS = np.arange(30.0)


def planted(hours, start, end, rate):
    """10 mg/h lowers the pressure by 10 while it runs. That builds and fades in about 2 hours."""
    since = [(hours - time).clip(0) for time in (start, end)]
    return -rate * (np.exp(-since[1] / 2) - np.exp(-since[0] / 2))


def ward(subjects, scale=1.0):
    random = np.random.default_rng(0)
    start, rate = random.uniform(2, 12, (subjects, 1)), random.choice([5, 10, 15], (subjects, 1))
    end, treated = start + random.uniform(2, 14, (subjects, 1)), np.arange(subjects) % 3 > 0
    pressure = random.normal(90, 5, (subjects, 1)) + random.normal(0, 1, (subjects, len(HOURS)))
    pressure += planted(HOURS, start, end, rate) * treated[:, None]
    subject, step = np.indices(pressure.shape).reshape(2, -1)
    events = {"subject_id": subject, "time": HOURS[step] * scale, "value": pressure.ravel()}
    given = {"time": start * scale, "end": end * scale, "value": rate * 1.0}
    drips = pl.LazyFrame({name: column.ravel() for name, column in given.items()})
    ids = pl.Series("subject_id", range(subjects))
    drips = drips.with_columns(ids, code=pl.lit("drip"), unit=pl.lit("mg/h")).filter(treated)
    pushes = drips.with_columns(code=pl.lit("push"), unit=pl.lit("mg"))
    measured = pl.LazyFrame(events).with_columns(variable=pl.lit("pressure"))
    return Tables(measured, drips, ids.to_frame().lazy()), pushes


def fitted(tables, folder):
    dataset = write_dataset(tables, folder, source="x")
    shards = (shard.load() for shard in dataset.shards("train"))
    described = dataset.variables, dataset.clock, dataset.codes
    return dataset, Schema.fit(shards, *described, dose_units=dataset.dose_units)


def schema_with_amounts(folder, scale=1.0):
    tables, pushes = ward(20, scale)
    both = Tables(tables.events, pl.concat([tables.conditions, pushes]), tables.subjects)
    return fitted(both, folder)[1]


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    return schema_with_amounts(tmp_path_factory.mktemp("ends") / "data")


def doses_of(schema, *rows):
    return Doses.recorded(history_of(schema, *rows))


def history_of(schema, *rows):
    """Each row is a code, its start, its end, and its value as a multiple of the usual one."""
    usual = dict(schema.vocabulary.table["code", "dose"].rows())
    listed = [
        (1, code, start, end, times and times * usual[code]) for code, start, end, times in rows
    ]
    columns = {"subject_id": int, "code": str, "time": float, "end": float, "value": float}
    events = pl.DataFrame({"subject_id": 1, "time": 0.0, "variable": "pressure", "value": 90.0})
    given = pl.DataFrame(listed, columns, orient="row")
    subject = Trajectories.from_frames(events.select("subject_id"), events, given, ("pressure",))
    return Histories.of(subject, schema)


def test_a_planted_infusion_acts_while_it_runs_and_stops_after_its_end(tmp_path):
    dataset, schema = fitted(ward(300)[0], tmp_path / "data")
    (response,) = look_up(estimate_effects(Cohort(dataset, schema)), schema, 0).responses
    rate, hours = schema.vocabulary.table["dose"][0], np.array([2.0, 6, 10, 12, 20])
    for end in (4.0, 10.0):
        doses = doses_of(schema, ("drip", 0.0, end, 1.0))
        found = []
        for hour in hours:
            past = doses.take(doses.time < hour)
            terms = past.amount @ response.usual_terms(hour - past.time)
            found.append((terms @ response.coefficients).item())
        assert found == pytest.approx(planted(hours, 0, end, rate), abs=1.3)


@pytest.mark.parametrize("times", [2.0, None])
def test_nothing_before_the_end_depends_on_when_it_is(schema, times):
    short, long = (doses_of(schema, ("drip", 1.0, end, times)) for end in (6.3, 5000.0))
    count = np.count_nonzero(long.time < 6.3)
    assert count == np.count_nonzero(short.time < 6.3) > 5
    assert short.time[:count].tolist() == long.time[:count].tolist()
    assert short.amount[:count] == pytest.approx(long.amount[:count])
    assert (short.time[0] > 1, short.time[-1]) == (True, 6.3)


def test_a_rate_adds_up_over_time_and_an_amount_is_shared_out(schema):
    usual = schema.vocabulary.durations[0]
    for row, total in {
        ("drip", 0.0, usual / 2, 3.0): 1.5,
        ("drip", 0.0, 20 * usual, None): 20,
        ("drip", 0.0, None, 2.0): 2,
        ("push", 0.0, usual / 2, 3.0): 3,
        ("push", 0.0, 20 * usual, 20.0): 20,
    }.items():
        doses = doses_of(schema, row)
        assert (doses.amount.sum(), doses.time[-1]) == pytest.approx((total, row[2] or usual))
    assert doses_of(schema, ("push", 2.0, None, 3.0)).time.tolist() == [2]


def test_a_planned_dose_runs_for_the_usual_duration(schema):
    planned = Doses(*map(np.array, ([0], [1.0], [0], [2.0]))).as_usually_given(schema)
    recorded = doses_of(schema, ("drip", 1.0, 1 + schema.vocabulary.durations[0], 2.0))
    assert np.array(planned) == pytest.approx(np.array(recorded))


def test_an_effect_before_the_first_part_is_unknown_and_not_zero(tmp_path):
    dataset, schema = fitted(ward(300)[0], tmp_path / "data")
    effects, usual = estimate_effects(Cohort(dataset, schema)), Doses.usual(0, schema)
    times = np.array([0, usual.time[0] / 2, 6])
    table = effect_table(effects, schema, [0], [0], times[1:])
    assert table["verdict"][0] == "cannot be estimated" != table["verdict"][1]

    course = Course(usual, np.full(len(usual.time), GIVEN), np.ones(len(usual.time)))
    queries = EffectQueries(np.zeros(3, int), times, np.arange(3))
    change = differences(
        effects,
        history_of(schema),
        np.zeros(1, int),
        course,
        queries,
        lambda owners, _: np.full((len(owners), 1), 90.0),
        np.arange(1),
        with_deviation=False,
    ).mean[:, 0]
    assert change.tolist() == pytest.approx([0, np.nan, table["estimate"][1]], nan_ok=True, rel=0.3)


def test_the_unit_of_time_changes_nothing(schema, tmp_path):
    hours = doses_of(schema, ("drip", 1.0, 9.0, 2.0))
    minutes = doses_of(schema_with_amounts(tmp_path / "data", 60), ("drip", 60.0, 540.0, 2.0))
    assert minutes.time == pytest.approx(60 * hours.time)
    assert minutes.amount == pytest.approx(hours.amount)


def test_an_end_in_the_far_future_takes_few_doses(schema):
    assert len(doses_of(schema, ("drip", 0.0, 1e6, 1.0)).time) < 1500
