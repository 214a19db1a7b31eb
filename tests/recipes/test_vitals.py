import pytest

from clef.errors import ClefError
from clef_recipes.sources import eicu, mimic

KEY = "patientunitstayid,observationoffset"
EICU = {
    "patient.csv": """
        patientunitstayid,uniquepid,gender,age,hospitaladmitoffset,hospitaldischargeoffset,hospitaldischargestatus
        10,a,Female,50,0,600,Alive""",
    "lab.csv": """
        patientunitstayid,labresultoffset,labname,labresult,labresulttext,labresultrevisedoffset
        10,0,sodium,140,140,0
        10,120,bedside glucose,180,180,120""",
    "vitalPeriodic.csv.gz": f"""
        {KEY},temperature,sao2,heartrate,respiration,cvp,systemicsystolic,systemicdiastolic,systemicmean
        10,60,37.5,97,80,18,9,120,60,80
        10,120,98.6,,0,,,,,
        10,180,21.0,101,,,9,,,-23""",
    "vitalAperiodic.csv.gz": f"""
        {KEY},noninvasivesystolic,noninvasivediastolic,noninvasivemean
        10,180,110,70,85""",
}
CHART = {
    1: {223762: 37.5, 220277: 97, 220045: 80, 220210: 18, 220050: 120, 220051: 60, 220052: 80},
    2: {223761: 98.6, 220045: 0, 225664: 180, 220621: 140},
    3: {223762: 21, 220277: 101, 220052: -23, 220179: 110, 220180: 70, 220181: 85, 225664: 999999},
}
MIMIC = {
    "hosp/patients.csv": "subject_id,gender,anchor_age,anchor_year\n1,F,50,2150",
    "hosp/admissions.csv": """
        subject_id,hadm_id,admittime,dischtime,deathtime,hospital_expire_flag
        1,10,2150-01-10 00:00:00,2150-01-14 12:00:00,,0""",
    "hosp/labevents.csv": """
        subject_id,hadm_id,itemid,charttime,value,valuenum,valueuom
        1,10,50983,2150-01-10 00:00:00,140,140,mEq/L""",
    "icu/chartevents.csv.gz": "subject_id,hadm_id,charttime,itemid,valuenum"
    + "".join(
        f"\n1,10,2150-01-10 0{hour}:00:00,{item},{value}"
        for hour, values in CHART.items()
        for item, value in values.items()
    ),
}
both = pytest.mark.parametrize(
    ("source", "files"), [(eicu, EICU), (mimic, MIMIC)], ids=["eicu", "mimic"]
)


@both
def test_both_databases_give_the_same_possible_values_names_and_units(raw, source, files):
    tables = source.recipe(raw(files), vitals=True)
    steps = {}
    for _, time, variable, value in tables.events.collect().rows():
        steps.setdefault(time, {})[variable] = value
    assert steps == {
        0: {"sodium": 140},
        1: {
            **{"temperature": 37.5, "spo2": 97, "heart_rate": 80, "respiratory_rate": 18},
            **{"systolic_bp": 120, "diastolic_bp": 60, "mean_bp": 80},
        },
        2: {"temperature": 37, "glucose": 180},
        3: {"systolic_bp": 110, "diastolic_bp": 70, "mean_bp": 85},
    }
    units = [tables.units[name] for name in ("temperature", "mean_bp", "glucose")]
    assert units == ["°C", "mmHg", "mg/dL"]


@both
def test_vitals_and_finger_sticks_come_only_when_asked_for(raw, source, files):
    def variables(**options):
        return set(
            source.recipe(raw(files), labs=["sodium"], **options).events.collect()["variable"]
        )

    assert variables() == {"sodium"}
    assert "glucose" not in variables(vitals=True)


@both
def test_a_missing_table_of_vitals_is_named(raw, source, files):
    labs_alone = {name: text for name, text in files.items() if not name.endswith(".gz")}
    with pytest.raises(ClefError, match=r"--vitals reads .*(vitalPeriodic|chartevents)\.csv\.gz"):
        source.recipe(raw(labs_alone), vitals=True)
