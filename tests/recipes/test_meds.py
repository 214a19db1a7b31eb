from datetime import datetime, timedelta

import polars as pl
import pytest

from clef.errors import ClefError
from clef_recipes import prepare
from clef_recipes.sources import meds

START = datetime(2150, 1, 1, 8)


def records(subject):
    rows = [
        (None, "GENDER//F", None),
        (None, "HEIGHT", 160.0 + subject),
        (datetime(2100, 1, 1), "MEDS_BIRTH", None),
        (START, "LAB//troponin//ng/mL", 0.4),
        (datetime(2150, 1, 1), "PROCEDURE//ICD//9//3961", None),
        (datetime(2150, 1, 1), "MEDS_DEATH", None),
    ]
    for hour in range(12):
        time = START + timedelta(hours=hour)
        rows += [(time, "LAB//pulse//bpm", 60.0 + hour), (time, "LAB//alarm//UNK", 1.0)]
        rows += [(time, "LAB//rhythm//UNK", None), (time, "WEIGHT", 70.0 + subject)]
        rows += [(time + timedelta(minutes=m), "INFUSION_START//1", hour + m + 1.0) for m in (0, 5)]
        rows += [(time, "LAB//test only//%", float(hour))] * 9 * (subject == 3)
    return pl.DataFrame(
        [(subject, *row) for row in rows],
        {"subject_id": pl.Int64, "time": pl.Datetime, "code": str, "numeric_value": pl.Float32},
        orient="row",
    )


@pytest.fixture
def folder(tmp_path):
    for subject, split in enumerate(["train", "train", "tuning", "held_out"]):
        records(subject).write_parquet(tmp_path / "data" / split / f"{subject}.parquet", mkdir=True)
    return tmp_path


def test_default_variables_are_changing_measurements_of_training_subjects(folder, small_batches):
    assert set(meds.recipe(folder).events.collect()["variable"]) == {"LAB//pulse//bpm"}


def test_conditions_keep_treatments_and_rare_tests_but_no_routine_charting_or_death(folder):
    codes = set(meds.recipe(folder).conditions.collect()["code"])
    assert codes == {"INFUSION_START//1", "LAB//troponin//ng/mL", "PROCEDURE//ICD//9//3961"}
    assert "MEDS_DEATH" in meds.cohort_tables(folder).conditions.collect()["code"]


def test_a_code_with_only_dates_counts_from_the_end_of_its_day(folder):
    procedures = meds.recipe(folder).conditions.filter(code="PROCEDURE//ICD//9//3961").collect()
    assert set(procedures["time"]) == {datetime(2150, 1, 2)}


def test_static_codes_become_features_and_splits_are_honoured(folder):
    subjects = prepare("meds", folder, folder / "out").subjects
    assert subjects["split"].to_list() == ["train", "train", "val", "test"]
    assert subjects["age", "height", "sex"].row(1) == (50.0, 161.0, "female")


def test_the_user_can_name_the_variables(folder):
    assert set(meds.recipe(folder, variables=["WEIGHT"]).events.collect()["variable"]) == {"WEIGHT"}
    with pytest.raises(ClefError, match="Near it: 'LAB//pulse//bpm'"):
        meds.recipe(folder, variables=["pulse"])


def test_the_demo_forecasts_measurements_and_its_conditions_are_mostly_treatments(real_data):
    tables = meds.recipe(real_data / "mimic-iv-meds")
    variables = set(tables.events.select("variable").unique().collect()["variable"])
    assert {"LAB//220045//bpm", "LAB//50912//mg/dL"} <= variables
    assert not any("INFUSION" in variable for variable in variables)
    assert tables.conditions.collect()["code"].cat.starts_with("LAB").mean() < 0.2


def test_a_code_with_one_unit_keeps_it(folder):
    for subject in (0, 1):
        unit = (
            pl.when(code="INFUSION_START//1").then(pl.lit("mL/h")).otherwise(pl.lit(f"u{subject}"))
        )
        records(subject).with_columns(unit=unit).write_parquet(
            folder / f"data/train/{subject}.parquet"
        )
    assert prepare("meds", folder, folder / "out").dose_units == {"INFUSION_START//1": "mL/h"}
