"""What `build` makes of code systems, statuses, units and a user's own columns."""

import json
from datetime import datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from clef import seqcf
from clef.errors import ClefError
from clef_cli.seqcf import app
from clef_recipes.coded_events import build_cohort

GLUCOSE = {"codes": ["glucose", "2345-7"], "above": 140, "unit": "mg/dL"}
INSULIN = {"contains": ["insulin"]}


def study_of(name, codes, role="controllable"):
    keys = {"taxonomy": {role: [name]}, "concepts": {name: codes}, "buffer_days": 1}
    return seqcf.Study(index=["START"], outcome=["EVENT"], **keys)


def events_of(**columns):
    """Patient n has the nth of these events in History, and patient 0 is the case."""
    rows = pl.DataFrame(columns).with_row_index("subject_id").with_columns(time=10)
    starts = rows.select("subject_id", time=100, code=pl.lit("START"))
    outcome = starts.head(1).with_columns(time=200, code=pl.lit("EVENT"))
    return pl.concat([rows, starts, outcome], how="diagonal")


def having(built):
    (column,) = [name for name in built.cohort.columns if name.endswith("_history")]
    return built.cohort.filter(pl.col(column) == 1)["patient_id"].to_list()


def matching(codes, name="Concept", role="controllable", **columns):
    return having(seqcf.build(events_of(**columns), study=study_of(name, codes, role)))


def test_an_icd10_prefix_matches_no_other_system_named_in_the_code():
    ours = ["DIAGNOSIS//ICD//10//E876", "ICD10CM/E87.6", "ICD-10 E87.6", "E87.6"]
    others = ["DIAGNOSIS//ICD//9//E8781", "ICD9//E8781", "ICD9CM/E8781", "icd9_E8781", "E878.1"]
    assert matching(["E87"], code=[*ours, *others, "HCPCS/E8781"]) == [0, 1, 2, 3]


@pytest.mark.parametrize("column", ["system", "icd_version", "vocabulary_id"])
def test_a_system_column_separates_icd9_from_icd10(column):
    rows = {
        "code": ["E876", "E8781", "E8781", "2768", "2768", "2768"],
        column: ["ICD10CM", "ICD-9-CM", "9", "ICD9CM", "ICD9Proc", "RxNorm"],
    }
    assert matching(["E87"], **rows) == [0]
    assert matching({"prefixes": ["E87"], "icd9": ["276"]}, **rows) == [0, 3]
    assert matching({"prefixes": ["E87"], "system": "ICD9"}, **rows) == [1, 2]


def test_icd9_prefixes_with_a_letter_match_icd9():
    codes = ["ICD9CM/V58.67", "ICD9CM/E878.1", "ICD9CM/E8497", "ICD9CM/E8500"]
    assert matching(["V58", "E878.1", "E849"], code=codes) == [0, 1, 2]


def test_a_code_may_carry_its_system_and_an_ambiguous_one_draws_a_caution(caplog):
    rows = {"code": ["4019", "4019", "7"], "system": ["SNOMED CT", "RxNorm", "RxNorm"]}
    assert matching({"codes": ["SNOMED:4019", "rxnorm/7"]}, **rows) == [0, 2]
    assert "matches codes of" not in caplog.text
    assert matching({"codes": [4019]}, **rows) == [0, 1]
    assert "4019 of Concept matches codes of RxNorm and of SNOMED" in caplog.text


def test_a_dose_whose_code_says_it_was_withheld_is_no_treatment():
    given = ["MEDICATION//Insulin//Administered", "insulin hand held pen"]
    withheld = ["MEDICATION//Insulin//Not Given per Sliding Scale", "drug//insulin//Hold Dose"]
    withheld += ["Insulin (held)", "insulin - patient refused", "INSULIN_NOT_GIVEN"]
    assert matching(INSULIN, role="intervention", code=given + withheld) == [0, 1]
    assert matching({"contains": ["refused"]}, code=given + withheld) == [5]


@pytest.mark.parametrize(
    "column",
    [
        {"status": ["Given", "Held", "Not Given"]},
        {"value": ["4 units", "refused", "not given"]},
        {"dose": [4, 0, 0]},
    ],
)
def test_a_dose_whose_row_says_it_was_withheld_is_dropped_and_counted(column):
    study = study_of("Insulin", INSULIN, "intervention")
    built = seqcf.build(events_of(code=["insulin"] * 3, **column), study=study)
    assert (having(built), dict(built.rows.rows())["dropped: not given"]) == ([0], 2)


def test_doses_that_are_all_zero_are_only_a_filler():
    assert matching(INSULIN, role="intervention", code=["insulin"] * 2, value=[0, 0]) == [0, 1]


def test_a_test_or_diagnosis_named_after_a_drug_is_not_the_drug():
    others = ["insulin-like growth factor 1", "Insulin Like Growth Factor", "LAB//insulin"]
    others += ["insulin resistance", "Insulin [Units/volume] in Serum", "proinsulin", "insulin"]
    rows = {
        "code": ["insulin glargine", "Regular insulin 100 UNT/ML", *others],
        "value": [1] * 9,
        "unit": ["units", *[None] * 7, "uIU/mL"],
    }
    assert matching(INSULIN, role="intervention", **rows) == [0, 1]
    assert matching(INSULIN | {"excludes": ["regular"]}, role="intervention", **rows) == [0]


def test_a_variable_is_a_test_where_the_conditions_have_the_drug():
    labs = pl.DataFrame({"subject_id": [1], "time": 10, "variable": "insulin", "value": 12.0})
    study = study_of("Insulin", INSULIN, "intervention")
    assert having(seqcf.build([labs, events_of(code=["insulin", "x"])], study=study)) == [0]
    assert having(seqcf.build([labs, events_of(code=["x", "x"])], study=study)) == [1]


def test_a_dose_of_glucose_is_no_high_result():
    assert matching(GLUCOSE, "Glucose_H", code=["glucose", "drug//glucose"], value=[200, 500]) == [
        0
    ]


def test_results_are_compared_in_the_unit_of_the_threshold(caplog):
    rows = {
        "code": [*["glucose"] * 4, "LAB//2345-7//mmol/L", "LAB//2345-7//mmol/L"],
        "value": [150.0, 8.0, 7.7, 1.4, 9.0, 5.0],
        "unit": ["mg/dl", "mmol/L", "mmol/L", "g/L", None, None],
    }
    assert matching(GLUCOSE, "Glucose_H", **rows) == [0, 1, 4]
    assert "Converted results of Glucose_H to its unit, mg/dL: 4 in mmol/L" in caplog.text


@pytest.mark.parametrize(
    ("unit", "units", "cause"),
    [
        (None, ["mg/dL", "mmol/L"], "threshold of 140 has no unit"),
        ("mg/dL", ["mg/dL", "%"], "convert its results: 1 in %"),
        ("mg/dL", [None, "mmol/L"], "no unit, beside others in mmol/L"),
    ],
)
def test_units_that_cannot_be_reconciled_are_refused(unit, units, cause):
    with pytest.raises(ClefError, match=cause):
        rows = {"code": ["glucose"] * 2, "value": [150, 8], "unit": units}
        matching(GLUCOSE | {"unit": unit}, "Glucose_H", **rows)


def test_a_few_results_in_an_unconvertible_unit_are_dropped_and_counted():
    events = events_of(code=["glucose"] * 6, value=[150] * 6, unit=["%", *["mg/dL"] * 5])
    built = seqcf.build(events, study=study_of("Glucose_H", GLUCOSE))
    assert having(built) == [1, 2, 3, 4, 5]
    assert ("dropped: a unit that can't be converted", 1) in built.rows.rows()


def test_a_unit_that_makes_every_result_impossible_is_taken_for_a_mistake(caplog):
    troponin = {"codes": ["troponin"], "above": 0.04, "unit": "ng/mL"}
    rows = {"code": ["troponin"] * 60, "value": [0.5, *[0.01] * 59]}
    assert matching(troponin, "Troponin_H", unit=["mg/dL"] * 60, **rows) == [0]
    assert "marked mg/dL, in which they would be impossible" in caplog.text
    healthy = rows | {"value": [50, *[2] * 59], "unit": ["ng/L"] * 60}
    assert matching(troponin, "Troponin_H", **healthy) == [0]


@pytest.mark.parametrize(
    ("side", "values", "expected"),
    [
        ("above", [">9", ">4", "<4", "<=4", "<1", "<9", ">=4", ">1"], [0, 1]),
        ("below", ["<1", "< 4", ">4", "\u22654", ">9", ">1", "<=4", "<9"], [0, 1]),
    ],
)
def test_a_limit_is_judged_only_where_that_is_certain(side, values, expected):
    events = events_of(code=["lab"] * 8, value=values)
    built = seqcf.build(events, study=study_of("Lab", {side: 4}))
    assert having(built) == expected
    assert [n for outcome, n in built.rows.rows() if "either side" in outcome] == [3]


def test_many_uncertain_limits_are_an_error_unless_their_flags_decide():
    rows = {"code": ["lab"] * 2, "value": [9, 9], "operator": ["<", "<"]}
    with pytest.raises(ClefError, match="2 have only a limit"):
        matching({"above": 4}, "Lab_H", **rows)
    assert matching({"above": 4}, "Lab_H", flag=["H", "N"], **rows) == [0]


def test_rows_that_the_study_does_not_use_are_not_checked():
    events = events_of(code=["glucose"], value=["200"], unit=["mg/dL"]).cast({"time": pl.String})
    notes = {"subject_id": 0, "time": "unknown day", "code": "note", "value": "x", "unit": "?"}
    events = pl.concat([events, pl.DataFrame([notes] * 9)], how="diagonal_relaxed")
    assert having(seqcf.build(events, study=study_of("Glucose_H", GLUCOSE))) == [0]


def test_build_takes_the_column_options_of_prepare_table(tmp_path, study_file):
    (tmp_path / "in.csv").write_text(
        "PATIENT,DAY,CLOCK,ICD,KIND\n"
        "a,2020-01-02,12:00,START,\na,2020-03-01,00:00,EVENT,\nb,2020-01-02,12:00,START,\n"
        "a,2020-01-02,11:00,E876,ICD10\nb,2020-01-02,11:00,E8781,ICD9\n"
    )
    study = study_file('index = "START"\noutcome = "EVENT"\n[taxonomy]\ncontrollable = ["E87"]')
    options = "--subject PATIENT --time DAY --time CLOCK --code ICD --system KIND --json"
    paths = [tmp_path / "in.csv", "--study", study, "--out", tmp_path / "out.parquet"]
    result = CliRunner().invoke(app, ["build", *map(str, paths), *options.split()])
    assert json.loads(result.stdout)["patients"] == 2
    columns = {"subject": "PATIENT", "time": ["DAY", "CLOCK"], "code": "ICD", "system": "KIND"}
    built = seqcf.build(tmp_path / "in.csv", study=study, **columns)
    assert having(built) == ["a"]
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), built.cohort)


def test_a_missing_or_misspelt_column_names_its_option():
    events = events_of(code=["x"])
    with pytest.raises(ClefError, match="Name your column with --time"):
        seqcf.build(events.rename({"time": "onset"}))
    with pytest.raises(ClefError, match="Name your column with --code"):
        seqcf.build(events.rename({"code": "icd"}))
    with pytest.raises(ClefError, match="No table has the column 'reslt' of --value"):
        seqcf.build(events, value="reslt")


def test_a_wide_table_gives_its_labs_and_treatments():
    wide = pl.DataFrame(
        {"subject_id": [0, 1], "time": 10, "glucose": [5, 9], "glucose_unit": "mmol/L"}
    ).with_columns(insulin=pl.Series([1, 0]))
    tables = [wide, events_of(code=["x", "x"])]
    assert having(seqcf.build(tables, study=study_of("Glucose_H", GLUCOSE))) == [1]
    assert having(seqcf.build(tables, study=study_of("Insulin", INSULIN, "intervention"))) == [0]


def test_one_table_may_hold_a_result_and_a_code_in_each_row():
    rows = events_of(code=["x", None], test=["glucose"] * 2, result=[5, 11], u=["mmol/L"] * 2)
    columns = {"code": "code", "variable": "test", "value": "result", "unit": "u"}
    assert having(seqcf.build(rows, study=study_of("Glucose_H", GLUCOSE), **columns)) == [1]


def test_a_named_description_is_searched_for_words():
    events = events_of(code=["106892", "314076"], text=["Insulin isophane", "lisinopril"])
    study = study_of("Insulin", INSULIN, "intervention")
    assert having(seqcf.build(events, study=study, description="text")) == [0]


def test_a_cohort_in_a_stata_file_is_read(tmp_path):
    cohort = pl.DataFrame({"patient_id": [1, 2], "outcome": [0, 1], "E11_history": [1, 0]})
    cohort.to_pandas().to_stata(tmp_path / "cohort.dta", write_index=False)
    assert_frame_equal(
        seqcf.read_cohort(tmp_path / "cohort.dta").frame, seqcf.read_cohort(cohort).frame
    )


def test_a_predicted_risk_beside_a_counterfactual_is_ignored(covid_cohort):
    cohort = covid_cohort(300)
    erased = cohort.filter(E11_history=1).head(1).with_columns(E11_history=0)
    with_risk = erased.with_columns(outcome=0.18, scores=pl.lit([0.82, 0.18]))
    assert seqcf.audit_counterfactuals(cohort, with_risk).counterfactuals["P1"].to_list() == [True]


def test_a_patient_is_a_control_only_while_a_death_would_have_been_recorded():
    stays = {1: [0], 2: [0], 3: [0, 600]}  # patient 1 dies on day 700, and 2 is lost on day 370
    rows = [
        (patient, day + offset, code)
        for patient, days in stays.items()
        for day in days
        for offset, code in ((0, "admission//hospital"), (5, "discharge//hospital"))
    ]
    rows.append((1, 700, "death//after discharge"))
    dated = [(who, datetime(2150, 1, 1) + timedelta(day), code) for who, day, code in rows]
    events = pl.DataFrame(dated, ["subject_id", "time", "code"], orient="row")
    built = seqcf.build(events, study=seqcf.load_study("mimic").changed(covariates=[]))
    assert built.cohort["patient_id", "outcome"].rows() == [(1, 1), (3, 0)]


def test_mimic_as_published_and_in_meds_gives_the_same_cohort(real_data):
    raw, meds = (build_cohort(real_data / s, "mimic") for s in ("mimic-iv-demo", "mimic-iv-meds"))
    assert (raw.steps["remaining"][0], raw.cohort["outcome"].sum()) == (100, 29)
    assert raw.concepts["last"].min() > 0
    assert_frame_equal(raw.cohort["patient_id", "outcome"], meds.cohort["patient_id", "outcome"])
    ours, theirs = (b.cohort.select("^.*_(history|past|last)$").to_numpy() for b in (raw, meds))
    assert (ours == theirs).mean() > 0.98


def test_an_omop_study_may_name_a_concept_by_code_id_or_name(real_data):
    concepts = {
        "Snomed": {"codes": ["SNOMED:444814009"]},
        "Id": {"system": "OMOP", "codes": [40481087]},
        "Name": {"contains": ["viral sinusitis"]},
    }
    study = seqcf.Study(
        index=["observation//start"],
        outcome={"codes": ["death"]},
        follow_up_days=40_000,
        concepts=concepts,
    )
    cohort = build_cohort(real_data / "omop-synthea", study).cohort
    assert cohort["Snomed_last"].sum() > 0
    assert cohort["Snomed_last"].to_list() == cohort["Id_last"].to_list()
    assert cohort["Snomed_last"].to_list() == cohort["Name_last"].to_list()
