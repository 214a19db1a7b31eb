import polars as pl
import pytest

from clef.errors import ClefError
from clef_recipes import prepare
from clef_recipes.sources import table

EVENTS = "subject_id,time,variable,value\n1,0,ph,7.4\n1,1,ph,7.3\n2,0,na,140"


def test_the_authors_format_is_reached_through_the_column_options(raw):
    text = """subject_id|itemid|valuenum|action|charttime
        1|50912|1.1|4280|2150-01-01 08:00:00
        1|50931|120|4280|2150-01-01 08:00:00
        1|50912|1.3|NA|2150-01-02 08:00:00"""
    folder = raw({"labs.tsv": text.replace("|", "\t")})
    names = {"time": "charttime", "variable": "itemid", "value": "valuenum", "code": "action"}
    tables = table.recipe(folder / "labs.tsv", **names)
    assert tables.events.collect()["variable"].to_list() == ["50912", "50931", "50912"]
    assert tables.conditions.collect()["code", "value"].rows() == [("4280", None)]


def test_columns_with_another_role_are_not_variables_of_a_wide_table(raw):
    text = "pid,day,ph,na,drug,mg,site,split\n1,0,7.4,140,x,5,3,train\n2,0,7.1,,,,4,test"
    names = {"subject": "pid", "time": "day", "code": "drug", "dose": "mg", "group": "site"}
    tables = table.recipe(raw({"wide.csv": text}) / "wide.csv", **names)
    assert set(tables.events.collect()["variable"]) == {"ph", "na"}
    assert tables.conditions.collect()["code", "value"].rows() == [("x", 5)]
    subjects = tables.subjects.sort("subject_id").collect()
    assert subjects.rows() == [(1, "train", "3"), (2, "test", "4")]


def test_frames_need_no_files_and_keep_chooses_variables(tmp_path):
    events = pl.read_csv(EVENTS.encode())
    given = pl.DataFrame({"subject_id": ["1"], "time": [0.5], "code": ["x"], "dose": [2]})
    dataset = prepare("table", events, tmp_path / "d", conditions=given, keep=["ph"])
    assert dataset.variables == ("ph",)
    assert dataset.tables().conditions.collect().rows() == [(1, 0.5, "x", "x", 2.0)]


def test_a_simulations_truth_is_picked_up_from_the_folder(raw, tmp_path):
    truth = "subject_id,start,plan,time,variable,value\n1,0,early,1,ph,7.2"
    files = {"counterfactuals.csv": truth, "plans.csv": "plan,delay,code,value\nearly,0,x,"}
    dataset = prepare("table", raw({"Events.CSV": EVENTS, **files}), tmp_path / "d")
    assert dataset.counterfactuals().rows() == [(1, 0.0, "early", 1.0, "ph", 7.2)]
    assert dataset.plans().rows() == [("early", 0.0, "x", None)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labs.csv": EVENTS}, "has no events.csv"),
        ({"events.csv": EVENTS, "events.tsv": EVENTS}, "has both"),
        ({"events.csv": EVENTS.replace("time", "when")}, "with --time"),
        ({"events.csv": "subject_id,time,variable,value"}, "no measurements"),
        ({"events.csv": EVENTS, "subjects.csv": "subject_id\nP1"}, "ids look like 'P1'"),
        ({"events.csv": EVENTS, "conditions.csv": "subject_id,time,drug\n1,0,x"}, "with --code"),
        (
            {"events.csv": "subject_id,time,variable,value,unit\n1,0,g,5,mmol/L\n1,1,g,90,mg/dL"},
            "'g' has 1 row in mg/dL, 1 row in mmol/L",
        ),
    ],
)
def test_a_mistake_in_the_folder_is_named(raw, tmp_path, files, cause):
    with pytest.raises(ClefError, match=cause):
        prepare("table", raw(files), tmp_path / "d")
    assert not (tmp_path / "d").exists()


@pytest.mark.parametrize(("source", "option"), [("table", "subject_id"), ("eicu", "lab")])
def test_an_unknown_keyword_gets_the_right_one(tmp_path, source, option):
    with pytest.raises(ClefError, match=f"'{option}'.*(subject|labs)"):
        prepare(source, tmp_path / "raw", tmp_path / "d", **{option: "x"})


def test_a_spreadsheets_day_counts_are_refused_unless_they_are_said_to_be_numbers(raw):
    folder = raw({"events.csv": "subject_id,time,ph\n1,45322.5,7.4\n1,45323,7.3"})
    with pytest.raises(ClefError, match=r"would be 2024-01-31.*--numeric-time"):
        table.recipe(folder)
    assert table.recipe(folder, numeric_time=True).events.collect()["time"][0] == 45322.5


@pytest.mark.parametrize("times", [("28022024", "01032024"), ("240331", "240401")])
def test_dates_in_digits_are_not_taken_for_numbers(raw, times):
    folder = raw({"events.csv": f"subject_id,time,ph\n1,{times[0]},7.4\n1,{times[1]},7.3"})
    with pytest.raises(ClefError, match=r"dates written as digits.*--numeric-time"):
        table.recipe(folder)


def test_large_elapsed_times_are_numbers(raw):
    folder = raw({"events.csv": "subject_id,time,ph\n1,86400,7.4\n1,172800,7.3"})
    assert table.recipe(folder).events.collect()["time"].to_list() == [86_400, 172_800]


def test_codes_that_differ_only_in_case_stay_apart_and_are_pointed_out(raw, caplog):
    files = {"events.csv": EVENTS, "conditions.csv": "subject_id,time,code\n1,0,C10E\n1,0,c10E"}
    assert set(table.recipe(raw(files)).conditions.collect()["code"]) == {"C10E", "c10E"}
    assert "'C10E' and 'c10E'" in caplog.text


@pytest.mark.parametrize("column", ["unit", "Units", "valueuom", "dose_unit"])
def test_the_unit_of_each_codes_doses_reaches_the_dataset(raw, tmp_path, column):
    given = f"subject_id,time,code,dose,{column}\n1,0,x,2,mg\n1,1,x,,bag\n1,0,y,3,\n2,0,z,1,mEq"
    dataset = prepare("table", raw({"events.csv": EVENTS, "conditions.csv": given}), tmp_path / "d")
    assert dataset.dose_units == {"x": "mg", "z": "mEq"}


@pytest.mark.parametrize(("column", "units"), [("unit", {}), ("dose_unit", {"x": "g"})])
def test_a_measurements_unit_is_not_taken_for_that_of_a_dose(raw, tmp_path, column, units):
    text = f"subject_id,time,variable,value,drug,given,{column}\n1,0,mass,7,x,2,g\n2,0,mass,8,,,g"
    dataset = prepare("table", raw({"events.csv": text}), tmp_path / "d", code="drug", dose="given")
    assert dataset.dose_units == units
