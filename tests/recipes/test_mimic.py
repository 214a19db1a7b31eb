from datetime import datetime

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef.errors import ClefError
from clef_recipes import prepare
from clef_recipes.sources import mimic

FILES = {
    "hosp/patients.csv": """
        subject_id,gender,anchor_age,anchor_year
        1,F,50,2150""",
    "hosp/admissions.csv": """
        subject_id,hadm_id,admittime,dischtime,deathtime,hospital_expire_flag
        1,10,2150-01-10 12:00:00,2150-01-14 12:00:00,,0
        1,20,2152-06-01 00:00:00,2152-06-02 00:00:00,2152-06-01 20:00:00,1""",
    "hosp/labevents.csv.gz": """
        subject_id,hadm_id,itemid,charttime,value,valuenum,valueuom
        1,10,50931,2150-01-10 13:00:00,___,120,mg/dL
        1,10,50931,2150-01-10 14:00:00,<30,,mg/dL
        1,10,50931,2150-01-10 15:00:00,5,5,mmol/L
        1,10,50931,2150-01-10 16:00:00,5,5,furlongs
        1,10,51478,2150-01-10 13:00:00,1000,1000,mg/dL
        1,10,51249,2150-01-10 13:00:00,33,33,%
        1,10,51249,2150-01-10 14:00:00,34,34,g/dL
        1,10,50813,2150-01-10 13:00:00,2,2,mmol/L
        1,10,50813,2150-01-10 14:00:00,18,18,mg/dL
        1,,50983,2150-01-10 06:00:00,131,131,mEq/L
        1,,50983,2150-01-01 06:00:00,132,132,mEq/L
        1,,50983,2152-06-01 03:00:00,133,133,mEq/L
        1,,50983,2153-01-01 00:00:00,134,134,mEq/L""",
    "hosp/d_labitems.csv": """
        itemid,label,fluid
        50931,Glucose,Blood
        51478,Glucose,Urine
        50813,Lactate,Blood""",
    "hosp/emar.csv": """
        subject_id,hadm_id,charttime,medication,event_txt
        1,10,2150-01-10 13:00:00,Heparin,Administered
        1,10,2150-01-10 14:00:00,Heparin,Not Given
        1,,2150-01-10 15:00:00,Heparin,Started
        1,10,2150-01-10 16:00:00,Heparin,Flushed""",
    "hosp/prescriptions.csv": """
        subject_id,hadm_id,starttime,stoptime,drug,drug_type,dose_val_rx,dose_unit_rx
        1,10,2150-01-10 12:30:00,,Heparin,MAIN,5000,UNIT
        1,20,2152-06-01 02:00:00,,Heparin Sodium,MAIN,"5,000",UNIT""",
    "hosp/diagnoses_icd.csv": """
        subject_id,hadm_id,icd_code,icd_version
        1,10,0389,9
        1,10,E8490,9
        1,10,E119,10""",
    "hosp/procedures_icd.csv": """
        subject_id,hadm_id,chartdate,icd_code,icd_version
        1,10,2150-01-11,0040,9""",
}


def given(tables, kind):
    rows = tables.conditions.filter(pl.col("code").cat.starts_with(kind)).collect()
    return sorted(rows["subject_id", "time", "code", "value"].rows())


def measured(tables, variable):
    return sorted(tables.events.filter(variable=variable).drop("variable").collect().rows())


@pytest.fixture(params=["nested", "flat"])
def tables(raw, request, small_batches, monkeypatch):
    monkeypatch.setattr(mimic, "BLOCK_BYTES", 0)
    prefix = "hosp/" if request.param == "flat" else ""
    return mimic.recipe(raw({name.removeprefix(prefix): text for name, text in FILES.items()}))


def test_labs_come_from_blood_items_by_either_value_column_in_one_unit(tables):
    assert measured(tables, "glucose") == [(10, 1, 120), (10, 2, 30), (10, 3, pytest.approx(90.08))]
    assert measured(tables, "mchc") == [(10, 1, 33), (10, 2, 34)]
    assert ("labevents", "dropped: a unit that can't be converted", 1) in tables.counts().rows()


def test_labs_without_an_admission_join_the_one_they_fall_in_or_just_before(tables):
    assert measured(tables, "sodium") == [(10, -6, 131), (20, 3, 133)]


def test_a_lab_joins_the_admission_that_is_under_way_where_two_overlap(raw):
    stays = FILES["hosp/admissions.csv"] + "\n1,11,2150-01-13 00:00:00,2150-01-13 12:00:00,,0"
    labs = FILES["hosp/labevents.csv.gz"] + "".join(
        f"\n1,,50971,2150-01-{time}:00:00,4,4,mEq/L"
        for time in ("11 12", "12 12", "13 06", "14 00")
    )
    folder = raw({**FILES, "hosp/admissions.csv": stays, "hosp/labevents.csv.gz": labs})
    places = [row[:2] for row in measured(mimic.recipe(folder), "potassium")]
    assert places == [(10, 24), (10, 48), (10, 84), (11, 6)]


def test_a_bound_in_the_comments_is_the_result_and_other_numbers_there_are_not(raw):
    cells = [
        ",,<0.01.  cTropnT > 0.10 ng/mL suggests Acute MI.",
        "___,,GREATER THAN 500.",
        ',,">1,000*."',
        ",,LESS THAN 20 NG/ML.",
        "7,7,<5 is normal",
        ",,HOLD.  DISCARD GREATER THAN 8 HOURS OLD.",
        ",,GREATER THAN 8 HOURS OLD.",
        ",,<1:40.",
        "ERROR,,<5.",
    ]
    labs = "subject_id,hadm_id,itemid,charttime,valueuom,value,valuenum,comments" + "".join(
        f"\n1,10,50813,2150-01-10 1{hour}:00:00,ng/mL,{row}" for hour, row in enumerate(cells)
    )
    tables = mimic.recipe(raw({**FILES, "hosp/labevents.csv.gz": labs}), labs=["lactate"])
    assert [value for *_, value in measured(tables, "lactate")] == [0.01, 500, 1000, 20, 7]
    assert tables.units == {"lactate": "ng/mL"}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_tables_that_pandas_saved_give_the_same_rows(raw, tmp_path, suffix):
    folder = raw(FILES)
    for path in folder.glob("hosp/*"):
        table = pd.read_csv(path, dtype={"icd_code": str})
        getattr(table, f"to_{suffix}")(tmp_path / f"{path.name.split('.')[0]}.{suffix}")
    published, saved = mimic.recipe(folder), mimic.recipe(tmp_path)
    for name in ("events", "conditions", "subjects"):
        assert_frame_equal(getattr(saved, name), getattr(published, name), check_row_order=False)


def test_codes_that_lost_their_zeros_are_refused(raw):
    folder = raw(FILES)
    pd.read_csv(folder / "hosp/procedures_icd.csv").to_parquet(folder / "procedures_icd.parquet")
    with pytest.raises(ClefError, match="icd_code holds numbers"):
        mimic.recipe(folder)


def test_billing_codes_keep_their_zeros_and_never_precede_what_they_describe(tables):
    codes = ["diagnosis//038.9", "diagnosis//E11.9", "diagnosis//E849.0"]
    assert given(tables, "diagnosis") == [(10, 96, code, None) for code in codes]
    assert given(tables, "procedure") == [(10, 36, "procedure//00.40", None)]


def test_drugs_are_read_from_tables_without_their_optional_columns(tables):
    assert given(tables, "drug") == [(10, 1, "drug//heparin", None), (20, 2, "drug//heparin", 5000)]
    assert given(tables, "infusion") == [(10, 3, "infusion//heparin", None)]


def test_age_follows_the_shifted_calendar_and_stays_share_their_patients_group(tables):
    assert tables.subjects.collect().rows() == [(10, "1", 50, "female"), (20, "1", 52, "female")]


def test_death_appears_only_when_asked_for(raw):
    assert given(mimic.recipe(raw(FILES)), "death") == []
    died = given(mimic.recipe(raw(FILES), outcomes=True), "death")
    assert died == [(20, 20, "death//hospital", None)]


def test_a_cohort_has_each_death_once_and_never_before_the_last_discharge(raw):
    patients = """subject_id,gender,anchor_age,anchor_year,dod
        1,F,50,2150,2152-06-01
        2,F,50,2150,2150-03-21
        3,F,50,2150,2150-01-14
        4,F,50,2150,"""
    stays = FILES["hosp/admissions.csv"] + "".join(
        f"\n{n},{n}00,2150-01-10 12:00:00,2150-01-14 12:00:00,,0" for n in (2, 3, 4)
    )
    folder = raw({**FILES, "hosp/patients.csv": patients, "hosp/admissions.csv": stays})
    assert given(mimic.cohort_tables(folder, ()), "death") == [
        (1, datetime(2152, 6, 1, 20), "death//hospital", None),
        (2, datetime(2150, 3, 21), "death//after discharge", None),
        (3, datetime(2150, 1, 14, 12), "death//after discharge", None),
    ]


def test_a_cohorts_codes_have_their_system_and_its_labs_their_unit(raw):
    tables = mimic.cohort_tables(raw(FILES), ())
    assert dict(tables.conditions.select("code", "system").drop_nulls().collect().rows()) == {
        "diagnosis//038.9": "ICD9CM",
        "diagnosis//E849.0": "ICD9CM",
        "diagnosis//E11.9": "ICD10CM",
        "procedure//00.40": "ICD9Proc",
    }
    units = dict(tables.events.select("variable", "unit").collect().rows())
    assert units == {"glucose": "mg/dL", "mchc": "g/dL", "sodium": "mmol/L"}


def test_another_lab_is_chosen_by_item_and_a_mix_of_units_is_refused(raw):
    assert measured(mimic.recipe(raw(FILES), labs=["51478"]), "glucose, urine") == [(10, 1, 1000)]
    with pytest.raises(ClefError, match="mg/dl and mmol/l"):
        mimic.recipe(raw(FILES), labs=["lactate"])


def test_the_demo_gives_the_same_labs_in_the_same_units_as_eicu(real_data, tmp_path):
    dataset = prepare("mimic", real_data / "mimic-iv-demo", tmp_path / "mimic")
    ours = dataset.tables().events.group_by("variable").agg(pl.median("value")).collect()
    theirs = pl.read_parquet(real_data / "eicu-labs" / "events.parquet")
    medians = dict(theirs.group_by("variable").agg(pl.median("value")).rows())
    assert dict(ours.rows()) == pytest.approx(medians, rel=0.3)
    assert dataset.dose_units["infusion//insulin"] == "units/h"
