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


def write(folder, *more, shard="train/0", subject=0, **columns):
    """Rewrite a shard with more rows, each given as its columns."""
    added = [pl.DataFrame({"subject_id": subject, "time": START, **row}) for row in more]
    rows = pl.concat([records(subject), *added], how="diagonal_relaxed").with_columns(**columns)
    rows.write_parquet(folder / "data" / f"{shard}.parquet", mkdir=True)


def codes(tables):
    return set(tables.conditions.collect()["code"])


def splits(folder):
    return dict(meds.recipe(folder).subjects.select("subject_id", "split").collect().rows())


def test_a_code_with_one_unit_keeps_it(folder):
    write(folder, unit=pl.when(code="INFUSION_START//1").then(pl.lit("mL/h")))
    assert prepare("meds", folder, folder / "out").dose_units == {"INFUSION_START//1": "mL/h"}


def test_births_and_deaths_are_known_by_their_prefixes(folder):
    deaths = {"code": "MEDS_DEATH//HOSPITAL"}, {"code": "MEDS_DEATH//REGISTRY", "time": None}
    write(folder, *deaths, code=pl.col("code").replace("MEDS_BIRTH", "MEDS_BIRTH//ESTIMATED"))
    tables = meds.recipe(folder)
    assert not any(code.startswith("MEDS") for code in codes(tables))
    subject = tables.subjects.filter(subject_id=0).collect().row(0, named=True)
    assert subject == {"subject_id": 0, "split": "train", "age": 50, "height": 160, "sex": "female"}
    assert "MEDS_DEATH//HOSPITAL" in codes(meds.cohort_tables(folder))


@pytest.mark.parametrize("layout", ["{}/site_a/0", "site_a/{}/0", "split={}/0"])
def test_nested_shards_keep_their_split(tmp_path, layout):
    for subject, split in enumerate(["train", "tuning", "held_out", "prospective"]):
        write(tmp_path, shard=layout.format(split), subject=subject)
    assert splits(tmp_path) == {0: "train", 1: "val", 2: "test", 3: "test"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train", "external_validation", "tuning", "task_a"], ["train", "test", "val", "test"]),
        (["site_b", "site_a", "site_a", "held_out"], ["test", "train", "train", "test"]),
        (["train", "train", None, None], ["train", "train", "val", "test"]),
    ],
)
def test_listed_splits_may_have_any_name_and_only_one_is_trained_on(folder, names, expected):
    listing = pl.DataFrame({"subject_id": range(4), "split": names}).drop_nulls()
    listing.write_parquet(folder / "metadata" / "subject_splits.parquet", mkdir=True)
    assert splits(folder) == splits(folder / "data") == dict(enumerate(expected))


def test_text_values_give_numbers_limits_answers_and_static_levels(folder):
    write(
        folder,
        {"code": "CRP", "text_value": ["12.5", "<0.5", "haemolysed"]},
        {"code": "CULTURE", "text_value": ["POSITIVE", "NEGATIVE"]},
        {"code": "SMOKER", "text_value": "former", "time": None},
    )
    tables = meds.recipe(folder, variables=["CRP"])
    assert sorted(tables.events.collect()["value"]) == [0.5, 12.5]
    assert {"CULTURE//POSITIVE", "CULTURE//NEGATIVE"} <= codes(tables)
    assert tables.subjects.filter(subject_id=0).collect()["smoker"].item() == "former"


def test_a_dose_charted_as_not_given_is_no_treatment(folder):
    statuses = ["Administered", "Not Given", "Not Given per Sliding Scale", "Hold Dose"]
    write(
        folder,
        {"code": [f"MEDICATION//Insulin//{status}" for status in statuses]},
        {"code": ["DRUG//heparin", "DRUG//aspirin"], "text_value": ["Refused", "Given"]},
    )
    for tables in (meds.recipe(folder), meds.cohort_tables(folder)):
        drugs = {code for code in codes(tables) if code.startswith(("MEDICATION", "DRUG"))}
        assert drugs == {"MEDICATION//Insulin//Administered", "DRUG//aspirin"}
        assert ("other codes", "dropped: dose not given", 4) in tables.counts().rows()


def test_meds_etl_s_infusions_are_treatments_with_ends_and_its_gender_is_static(tmp_path):
    drip, hour = "MIMIC_IV_ITEM/221906/Continuous Med", timedelta(hours=1)
    rates = {"numeric_value": [0.1 * n for n in range(1, 21)], "end": START + hour}
    write(
        tmp_path,
        {"code": drip, **rates},
        {"code": "MIMIC_IV_ITEM/220490", "table": "icu/ingredientevents", **rates},
        {"code": "MIMIC_IV_Admission/URGENT", "end": START + 99 * hour},
        code=pl.col("code").replace("GENDER//F", "MIMIC_IV_Gender/F"),
        time=pl.col("time").fill_null(datetime(2100, 1, 1)),
    )
    tables = meds.recipe(tmp_path)
    assert set(tables.events.collect()["variable"]) == {"LAB//pulse//bpm"}
    ends = tables.conditions.select("code", "end").drop_nulls().collect()
    assert dict(ends.rows()) == {drip: START + hour, "MIMIC_IV_ITEM/220490": START + hour}
    assert tables.subjects.collect()["sex"].item() == "female"


def test_the_user_can_name_the_treatments(folder):
    write(folder, {"code": "PUMP//7", "numeric_value": [float(n) for n in range(20)]})
    assert "PUMP//7" in meds.recipe(folder).events.collect()["variable"]
    assert "PUMP//7" in codes(meds.recipe(folder, treatments=["PUMP"]))
    with pytest.raises(ClefError, match="No code starts with 'PUMPS'"):
        meds.recipe(folder, treatments=["PUMPS"])


def test_cohorts_get_code_systems_and_units(folder):
    diagnoses = {"code": ["DIAGNOSIS//ICD//9//E8788", "ICD10CM/E87.1"]}
    write(folder, diagnoses, unit=pl.when(code="WEIGHT").then(pl.lit("kg")))
    tables = meds.cohort_tables(folder)
    assert dict(tables.conditions.select("code", "system").drop_nulls().collect().rows()) == {
        "DIAGNOSIS//ICD//9//E8788": "ICD9CM",
        "ICD10CM/E87.1": "ICD10CM",
        "PROCEDURE//ICD//9//3961": "ICD9Proc",
    }
    assert set(tables.events.filter(variable="WEIGHT", subject_id=0).collect()["unit"]) == {"kg"}


def test_every_row_is_counted(folder):
    write(folder, {"code": [None, "WEIGHT"], "subject_id": [0, None]})
    counts = meds.recipe(folder).counts()
    stored = pl.concat(pl.read_parquet(f, columns=["code"]) for f in folder.rglob("*.parquet"))
    assert counts.filter(outcome="read")["rows"].sum() == stored.height
    assert counts.filter(outcome="dropped: no subject or no code")["rows"].sum() == 2


def test_counts_add_up_over_many_batches(folder, monkeypatch):
    monkeypatch.setattr("clef_recipes.sources.meds.codes._BATCHES_HELD", 1)
    assert set(meds.recipe(folder).events.collect()["variable"]) == {"LAB//pulse//bpm"}


def test_times_may_have_a_zone(tmp_path):
    write(tmp_path, time=pl.col("time").dt.replace_time_zone("UTC"), end=pl.lit("unknown"))
    assert "INFUSION_START//1" in codes(meds.recipe(tmp_path))
