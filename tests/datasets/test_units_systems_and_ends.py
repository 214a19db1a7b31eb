from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef.datasets.writing import write_dataset
from clef.errors import ClefError
from clef.features.schema import Schema
from clef.features.shard_loader import ShardLoader
from clef.features.statics import Statics
from clef.tables.code_systems import separate_systems
from clef.tables.standard import SUMMARY_SCHEMA, Tables

SUBJECTS = 12


def for_everyone(rows):
    return pl.LazyFrame({"subject_id": range(SUBJECTS)}).join(pl.LazyFrame(rows), how="cross")


def ward(events=None, conditions=None, **fields):
    measured = {"time": [0.0, 1.0], "variable": "weight", "value": [70.0, 80.0]} | (events or {})
    given = {"time": 0.5, "code": "x", "value": 10.0} | (conditions or {})
    subjects = pl.LazyFrame({"subject_id": range(SUBJECTS)})
    return Tables(for_everyone(measured), for_everyone(given), subjects, **fields)


@pytest.fixture
def write(tmp_path):
    return lambda tables, name="d": write_dataset(tables, tmp_path / name, source="x")


def first_subject(rows):
    return rows.filter(subject_id=0).collect()


def lines(dataset, table):
    return dict(dataset.summary.filter(table=table).drop("table").rows())


def schema_of(dataset):
    shards = (shard.load() for shard in dataset.shards("train"))
    described = dataset.variables, dataset.clock, dataset.codes
    return Schema.fit(shards, *described, dose_units=dataset.dose_units, units=dataset.units)


def test_values_and_doses_are_stored_in_one_unit_with_a_caution(write, caplog):
    events = {"value": [70.0, 176.37], "unit": ["kg", "lb"]}
    conditions = {"value": [500.0, 1.0], "unit": ["mg", "g"]}
    dataset = write(ward(events, conditions, units={"weight": "kg"}, dose_units={"x": "mg"}))
    back = dataset.tables()
    assert (dataset.units, dataset.dose_units) == ({"weight": "kg"}, {"x": "mg"})
    assert first_subject(back.events)["value"].to_list() == pytest.approx([70, 80], abs=0.01)
    assert first_subject(back.conditions)["value", "unit"].rows() == [(500, "mg"), (1000, "mg")]
    assert "Converted 'weight' to kg (12 rows in lb)." in caplog.messages


def test_tablets_beside_milligrams_are_refused(write):
    with pytest.raises(ClefError, match="'x' has 12 rows in mg, 12 rows in tablet"):
        write(ward(conditions={"value": [400.0, 1.0], "unit": ["mg", "tablet"]}))


def test_a_rate_between_timestamps_joins_the_boluses_of_its_code_as_an_amount(write):
    start = datetime(2020, 1, 1)
    end = start + timedelta(minutes=90)
    given = {"time": start, "end": [None, end], "value": [5.0, 100.0], "unit": ["mg", "mcg/min"]}
    back = write(ward({"time": [start, end]}, given)).tables().conditions
    assert first_subject(back)["value", "unit", "end"].rows() == [(5, "mg", None), (9, "mg", end)]


def test_one_code_in_two_systems_is_two_codes(write):
    given = {"code": ["E878"] * 3 + ["I10"], "system": ["ICD9CM", "ICD-10-CM", "icd10", "ICD10CM"]}
    dataset = write(ward(conditions=given))
    back = first_subject(dataset.tables().conditions)
    assert back["code"].to_list() == ["I10", "ICD10//E878", "ICD10//E878", "ICD9//E878"]
    assert back["system"].to_list() == ["ICD10CM", "icd10", "icd10", "ICD9CM"]
    asked = pl.LazyFrame({"code": ["E878", "I10", "I10"], "system": ["9", "10", None]})
    named = separate_systems(asked, schema_of(dataset).vocabulary.systems).rows.collect()
    assert named["code"].to_list() == ["ICD9//E878", "I10", "I10"]


def test_ends_come_back_and_enter_the_fingerprint_whatever_the_row_order(write):
    tables = ward(conditions={"end": [3.0, None, 2.0, 0.0]})
    dataset = write(tables)
    assert first_subject(dataset.tables().conditions)["end"].to_list() == [2, 3, None, None]
    assert lines(dataset, "conditions")["end left out, as it is before the start"] == SUBJECTS
    backwards = replace(tables, conditions=tables.conditions.reverse())
    assert write(backwards, "again").fingerprint == dataset.fingerprint
    assert write(dataset.tables(), "again").fingerprint == dataset.fingerprint
    assert write(ward(conditions={"end": [4.0, None, 2.0, 0.0]})).fingerprint != dataset.fingerprint


def test_empty_optional_columns_change_nothing(write):
    plain, blank = write(ward(), "plain"), pl.Series([None], dtype=pl.String)
    empty = write(ward(conditions={"unit": blank, "system": blank, "end": blank.cast(float)}))
    assert empty.fingerprint == plain.fingerprint
    assert_frame_equal(empty.tables().conditions, plain.tables().conditions)


def test_every_row_read_is_kept_merged_or_dropped(write, caplog):
    values = {"time": [0.0] * 20 + [1, 2, 3], "value": [70.0] * 22 + [np.inf]}
    recipes = [("events", "read", 280), ("events", "dropped: blank", 4), ("events", "kept", 276)]
    summary = (pl.LazyFrame(recipes, SUMMARY_SCHEMA, orient="row"),)
    tables = ward(values | {"unit": ["kg"] * 21 + ["cm", "kg"]}, summary=summary)
    strays = tables.conditions.head(2).with_columns(pl.col("subject_id") + 100)
    dataset = write(replace(tables, conditions=pl.concat([tables.conditions, strays])))
    assert lines(dataset, "events") == {
        "read": 280,
        "dropped: blank": 4,
        "dropped: a unit that can't be converted": 12,
        "dropped: no finite value": 12,
        "merged: repeats at one time, into their median": 228,
        "kept": dataset.tables().events.collect().height,
    }
    assert lines(dataset, "events")["kept"] == 24
    assert list(lines(dataset, "conditions").values()) == [14, 2, 12]
    assert dataset.summary["table"].rle().len() == 3
    assert "228 of 252 measurements repeat" in caplog.text


def test_another_dataset_is_loaded_in_the_units_of_the_run(write):
    codes = {"code": ["pressor", "salt"]}
    run = schema_of(write(ward({"unit": "kg"}, codes | {"unit": ["mg/h", "mg"]})))
    other = write(ward({"unit": "g"}, codes | {"value": 0.3, "unit": ["mg/kg/h", "g"]}), "other")
    loader = ShardLoader.of(other, run)
    part = loader(other.shards("train")[0])
    assert part.values[:2, 0] == pytest.approx([0.07, 0.08])
    assert part.doses[1] == pytest.approx(300)
    assert run.vocabulary.encode(part.codes, part.doses)[1][0] == 1
    assert "'pressor' from mg/kg/h to mg/h, so each counts as one usual dose" in loader.cautions[2]
    with pytest.raises(ClefError, match=r"'weight' is in cm in .* trained on kg"):
        ShardLoader.of(write(ward({"unit": "cm"}), "other"), run)


@pytest.mark.parametrize(
    ("doses", "shown"),
    [([10, 1000], "1000"), ([0.01, 0.01], "0.01"), ([10, 10, 0.01], None), ([0, np.nan, 50], None)],
)
def test_recorded_doses_far_from_the_usual_draw_a_caution(write, doses, shown):
    vocabulary = schema_of(write(ward(conditions={"unit": "mg"}))).vocabulary
    codes = pl.Series(["x"] * len(doses) + ["unseen"])
    cautions = vocabulary.dose_cautions(codes, np.array([*doses, 1e6], np.float32))
    expected = [True] if shown else []
    assert [f"'x' ({shown}, where the usual is 10 mg)" in text for text in cautions] == expected


def test_a_level_that_training_never_saw_draws_a_caution():
    statics = Statics.fit(pl.DataFrame({"sex": ["male", "female"] * 10}))
    assert not statics.cautions(pl.DataFrame({"sex": ["Male ", None]}))
    assert not statics.cautions(pl.DataFrame({"age": [70]}))
    (caution,) = statics.cautions(pl.DataFrame({"sex": ["M", "F", "male"]}))
    assert caution.startswith("For 2 of the subjects, 'sex' is treated as unknown: F, M ")
