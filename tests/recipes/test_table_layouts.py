"""Layouts of a user's own tables, each read alike by `prepare table` and by a question."""

import json
import random
from dataclasses import asdict
from datetime import UTC, datetime

import polars as pl
import pytest

from clef.errors import ClefError
from clef.tables.columns import Columns
from clef.tables.user_tables import read_tables
from clef_recipes import prepare
from clef_recipes.sources import table

EVENTS = "subject_id,time,variable,value\n1,0,hb,10\n1,6,hb,11\n2,0,hb,9"
TIMED = "subject_id,time,hb\n1,2024-03-01 09:00,10\n1,2024-03-02 09:00,11"


def rows(frame, columns):
    return sorted(frame.select(columns.split()).collect().rows(), key=str)


@pytest.fixture
def read(raw):
    """The recipe's tables, after checking that a question about the same files gets the same."""

    def both(events=EVENTS, conditions=None, subjects=None, **options):
        texts = {"events.csv": events, "conditions.csv": conditions, "subjects.csv": subjects}
        folder = raw({name: text for name, text in texts.items() if text})
        tables = table.recipe(folder, **options)
        remembered = Columns(**json.loads(json.dumps(asdict(tables.columns))))
        asked = read_tables(folder, columns=remembered)
        assert asked.events.collect().rows() == tables.events.collect().rows()
        assert asked.conditions.collect().rows() == tables.conditions.collect().rows()
        return tables

    return both


@pytest.mark.parametrize(
    ("header", "options", "unit"),
    [
        ("value,x,UNITS,y", {}, "kg"),
        ("valuenum,x,valueuom,y", {"value": "valuenum"}, "kg"),
        ("value_as_number,x,unit_source_value,y", {"value": "value_as_number"}, "kg"),
        ("LBSTRESN,LBORRES,LBSTRESU,LBORRESU", {"value": "LBSTRESN"}, "kg"),
        ("LBSTRESN,LBORRES,LBSTRESU,LBORRESU", {"value": "LBORRES"}, "lb"),
        ("ORD_NUM_VALUE,x,REFERENCE_UNIT,y", {"value": "ORD_NUM_VALUE"}, "kg"),
        ("value,x,unit,scale", {"unit": "scale"}, "lb"),
    ],
)
def test_the_unit_is_that_of_the_value_column_in_use(read, header, options, unit):
    events = read(f"subject_id,time,variable,{header}\n1,0,weight,70,154,kg,lb", **options).events
    assert rows(events, "unit") == [(unit,)]


def test_a_wide_table_has_units_in_columns_of_their_own_or_in_its_names(read):
    events = read("subject_id,time,weight,weight_unit,glucose (mg/dL)\n1,0,70,kg,90").events
    assert rows(events, "variable unit") == [("glucose (mg/dL)", None), ("weight", "kg")]


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("amount,amountuom,rate,rateuom", {}, (8, "mg")),
        ("amount,amountuom,rate,rateuom", {"dose": "rate"}, (2, "mg/h")),
        ("quantity,dose_unit_source_value,x,y", {"dose": "quantity"}, (8, "mg")),
        ("EXDOSE,EXDOSU,x,y", {"dose": "EXDOSE"}, (8, "mg")),
        ("dose,unit,x,y", {"dose_unit": "y"}, (8, "mg/h")),
    ],
)
def test_the_dose_unit_is_that_of_the_dose_column_in_use(read, header, options, expected):
    given = read(conditions=f"subject_id,time,code,{header}\n1,0,x,8,mg,2,mg/h", **options)
    assert rows(given.conditions, "value unit") == [expected]


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("time,stop", "1,5", {}),
        ("time,duration", "1,4", {}),
        ("starttime,endtime", "1,5", {"time": "starttime"}),
        ("CMSTDY,CMENDY", "1,5", {"time": "CMSTDY"}),
        ("time,until", "1,5", {"end": "until"}),
        ("time,stop,span", "1,9,4", {"duration": "span"}),
    ],
)
def test_an_end_is_found_under_its_usual_names(read, header, cells, options):
    given = read(conditions=f"subject_id,code,{header}\n1,x,{cells}", **options).conditions
    assert rows(given, "time end") == [(1, 5)]


def test_a_duration_beside_timestamps_needs_a_unit(read, caplog):
    text = "subject_id,code,time,duration_min\n1,x,2024-03-01 10:00,90"
    assert rows(read(TIMED, text).conditions, "end") == [(datetime(2024, 3, 1, 11, 30),)]
    assert "end" not in read(TIMED, text.replace("_min", "")).conditions.collect_schema()
    assert "'duration'" in caplog.text


@pytest.mark.parametrize(("unit", "value"), [("", 8), ("mg/h", 2)])
def test_a_rate_with_no_unit_becomes_the_amount_given(read, unit, value):
    given = read(conditions=f"subject_id,code,time,end,rate,unit\n1,x,1,5,2,{unit}").conditions
    assert rows(given, "value") == [(value,)]


def test_a_dose_beside_an_end_draws_a_caution_unless_it_is_a_rate(read, caplog):
    read(conditions="subject_id,code,time,end,dose,unit\n1,x,1,5,40,mg/day")
    assert not caplog.text
    read(conditions="subject_id,code,time,end,dose,unit\n1,x,1,5,40,mg")
    assert "amount given from start to end" in caplog.text


def test_a_code_keeps_its_system(read):
    given = read(conditions="subject_id,time,code,icd_version\n1,0,E878,9\n1,0,E878,10").conditions
    assert rows(given, "system") == [("ICD10",), ("ICD9",)]


@pytest.mark.parametrize(
    ("column", "given", "withheld"),
    [("event_txt", "Administered", "Not Given"), ("Status", "0", "Held"), ("EXOCCUR", "Y", "N")],
)
def test_a_dose_that_was_not_given_is_dropped_and_counted(read, column, given, withheld):
    tables = read(conditions=f"subject_id,time,code,{column}\n1,0,x,{given}\n1,1,x,{withheld}")
    assert rows(tables.conditions, "time") == [(0,)]
    assert ("conditions", "dropped: not given, by its status", 1) in tables.counts().rows()


def test_columns_of_amounts_and_flags_are_treatments_and_no_variables(read):
    text = "subject_id,time,L,insulin,steroid\n1,0,5,4,no\n1,1,6,0,Yes\n1,2,7,,"
    tables = read(text, dose=["insulin", "steroid"])
    assert rows(tables.conditions, "time code value") == [(0, "insulin", 4), (1, "steroid", None)]
    assert set(rows(tables.events, "variable")) == {("L",)}


def test_a_treatment_column_counts_once_in_a_long_table_and_beside_a_conditions_file(read):
    text = "subject_id,time,variable,value,A,status\n1,0,hb,9,1,final\n1,0,k,4,1,amended"
    given = read(text, "subject_id,time,code\n1,2,fall", dose="A").conditions
    assert rows(given, "time code") == [(0, "A"), (2, "fall")]


def test_a_conditions_file_may_have_a_column_for_each_treatment(read):
    text = "subject_id,time,insulin,insulin_unit,carbs\n1,0,4,U,0\n1,1,,,30"
    given = read(conditions=text, dose=["insulin", "carbs"]).conditions
    assert rows(given, "code value unit") == [("carbs", 30, None), ("insulin", 4, "U")]


def test_measurements_are_never_doses_when_a_question_has_no_conditions():
    asked = read_tables(pl.read_csv(EVENTS.encode()), columns=Columns(dose="value"))
    assert asked.conditions.collect().is_empty()


def test_nonmem_rows_are_doses_or_observations(read):
    text = """ID,TIME,AMT,RATE,II,ADDL,DV,EVID,MDV,WT
        1,0,50,25,12,1,0,1,1,70
        1,3,.,.,.,.,8.1,0,0,70
        1,4,.,.,.,.,0,0,1,70
        1,5,.,.,.,.,0,2,1,70
        1,30,20,0,0,0,0,1,1,70"""
    tables = read(text)
    assert rows(tables.events, "time variable value") == [(3, "DV", 8.1)]
    expected = [(0, "AMT", 50, 2), (12, "AMT", 50, 14), (30, "AMT", 20, None)]
    assert rows(tables.conditions, "time code value end") == expected


def test_nonmem_compartments_stay_apart(read):
    tables = read("ID,TIME,AMT,DV,CMT\n1,0,50,0,1\n1,1,9,0,2\n1,2,0,8,2\n1,2,0,100,3")
    assert rows(tables.events, "variable value") == [("2", 8), ("3", 100)]
    assert rows(tables.conditions, "code value") == [("1", 50), ("2", 9)]


def test_nonmem_occasions_that_restart_the_clock_must_be_subjects(read):
    text = "ID,OCC,TIME,AMT,DV,EVID\n1,1,0,5,0,1\n1,1,2,0,8,0\n1,2,0,5,0,4\n1,2,2,0,9,0"
    with pytest.raises(ClefError, match="starts again"):
        read(text)
    events = read(text, subject=["ID", "OCC"]).events
    assert rows(events, "subject_id value") == [("1/1", 8), ("1/2", 9)]


def test_merged_codes_are_stored_and_remembered(raw, tmp_path):
    text = 'subject_id,time,code,dose\n1,0,lispro,2\n1,1,"insulin, nph",4\n2,0,heparin,5'
    folder = raw({"events.csv": EVENTS, "conditions.csv": text})
    dataset = prepare("table", folder, tmp_path / "d", merge=['insulin=lispro,"insulin, nph"'])
    expected = [("heparin", 5), ("insulin", 2), ("insulin", 4)]
    assert rows(dataset.tables().conditions, "code value") == expected
    later = pl.DataFrame({"subject_id": 1, "time": 0, "code": ["Lispro"]})
    assert rows(read_tables(folder, later, columns=dataset.columns).conditions, "code") == [
        ("insulin",)
    ]
    for merge, cause in [
        ({"insulin": ["lispo"]}, "Near it: 'lispro'"),
        (["a=lispro", "b=lispro"], "in both"),
        (["lispro"], "NAME=CODE,CODE"),
    ]:
        with pytest.raises(ClefError, match=cause):
            prepare("table", folder, tmp_path / "d", merge=merge)


@pytest.mark.parametrize(
    ("header", "time"), [("Day,Clock", ["Clock", "Day"]), ("Date,Time", None), ("Day,Time", "Day")]
)
def test_a_date_and_a_time_of_day_make_one_timestamp(read, header, time):
    events = read(f"subject_id,{header},g\n1,2024-03-14,1:30 PM,5", time=time).events
    assert rows(events, "time variable") == [(datetime(2024, 3, 14, 13, 30), "g")]


@pytest.mark.parametrize(("day", "early"), [("2024-03-14", "0805"), ("20240314", "805")])
def test_a_time_of_day_may_be_four_digits(read, day, early):
    events = read(f"subject_id,date,time,k\n1,{day},{early},4\n1,{day},1405,5").events
    assert set(rows(events, "time variable")) == {
        (datetime(2024, 3, 14, 8, 5), "k"),
        (datetime(2024, 3, 14, 14, 5), "k"),
    }


def test_elapsed_minutes_beside_a_date_stay_numbers(read):
    lines = [f"1,2024-03-14,{minutes},4,9" for minutes in (1080, 1200, 1320)]
    events = read("\n".join(["subject_id,date,time,k,na", *lines])).events
    assert set(rows(events, "time")) == {(1080,), (1200,), (1320,)}


@pytest.mark.parametrize("header", ["weight,weight_unit", "WEIGHT,WEIGHTU"])
def test_a_single_variable_may_have_its_unit_beside_it(read, header):
    events = read(f"subject_id,time,{header}\n1,0,70,kg\n1,1,154,lb").events
    assert rows(events, "value unit") == [(154, "lb"), (70, "kg")]


@pytest.mark.parametrize("answers", [("Y", "N", "Held"), ("Given", "Not Given", "Unknown")])
def test_a_treatment_column_may_answer_in_words(read, answers):
    lines = [f"1,{time},4,{answer}" for time, answer in enumerate(answers)]
    text = "\n".join(["subject_id,time,k,heparin", *lines])
    assert rows(read(text, dose="heparin").conditions, "time") == [(0,)]
    with pytest.raises(ClefError, match="'later', which is neither"):
        read(f"{text}\n1,3,4,later", dose="heparin")


def test_two_time_columns_that_make_no_timestamp_are_refused(read):
    with pytest.raises(ClefError, match="'day' and 'hour'"):
        read("subject_id,day,hour,g\n1,1,8,5", time=["day", "hour"])


def test_two_subject_columns_make_one_id_which_every_table_needs(read):
    text, names = "site,no,time,g\nA,1,0,5\nA,2,0,6\nB,1,0,7", ["site", "no"]
    assert rows(read(text, subject=names).events, "subject_id") == [("A/1",), ("A/2",), ("B/1",)]
    with pytest.raises(ClefError, match="no column 'site'"):
        read(text, "no,time,code\n1,0,x", subject=names)


def test_each_file_of_a_folder_is_a_subject(raw):
    folder = raw({"ann.csv": "time,glucose\n0,90", "bo.2.csv.gz": "Time,Glucose\n0,95"})
    tables = table.recipe(folder)
    assert rows(tables.events, "subject_id value") == [("ann", 90), ("bo.2", 95)]
    one = read_tables(folder / "ann.csv", columns=tables.columns)
    assert rows(one.events, "subject_id value") == [("ann", 90)]


def test_files_of_several_subjects_are_not_taken_for_one_each(raw):
    folder = raw(dict.fromkeys(["2023.csv", "2024.csv"], "patient,time,g\n1,0,5\n2,0,6"))
    with pytest.raises(ClefError, match=r"several subjects.*'patient'"):
        table.recipe(folder)
    assert set(rows(table.recipe(folder, subject="patient").events, "subject_id")) == {(1,), (2,)}


@pytest.mark.parametrize(("zone", "midnight"), [("", ""), ("Z", ""), ("", " 00:00:00")])
def test_a_condition_with_only_a_date_follows_that_days_measurements(read, caplog, zone, midnight):
    text = f"subject_id,time,code\n1,2024-03-01{midnight},x\n1,2024-03-02{midnight},x"
    given = read(TIMED.replace("09:00", f"09:00{zone}"), text).conditions
    late = [(datetime(2024, 3, day, 23, 59, 59, tzinfo=UTC if zone else None),) for day in (1, 2)]
    assert rows(given, "time") == late
    assert "no time of day" in caplog.text


@pytest.mark.parametrize(
    ("events", "times"),
    [(TIMED.replace(" 09:00", ""), ["", ""]), (TIMED, [" 00:00", " 08:00"])],
)
def test_midnight_stays_where_it_is_a_time_or_the_events_have_none(read, events, times):
    text = "subject_id,time,code\n1,2024-03-01{},x\n1,2024-03-02{},y".format(*times)
    assert rows(read(events, text).conditions, "time")[0] == (datetime(2024, 3, 1),)


def test_ids_are_matched_where_certain_and_otherwise_reported(read, caplog):
    events = "subject_id,time,g\n0007,0,1\n0008,0,1\n08,0,1\nP9,0,1"
    tables = read(events, "subject_id,time,code\n7,0,x\n8,0,x\n9,0,x", "subject_id,age\n7,60")
    assert rows(tables.conditions, "subject_id") == [("0007",), ("8",), ("9",)]
    assert rows(tables.subjects, "subject_id age") == [("0007", 60)]
    assert "'7' to '0007'" in caplog.text
    assert "'9' and 'P9'" in caplog.text


def test_variables_that_are_not_kept_are_not_checked(read):
    text = """subject_id,time,variable,value,unit
        1,0,weight,70,kg
        1,never,smoker,yes,
        1,0,Height,170,cm
        1,1,height,tall,apples"""
    tables = read(text, keep=["weight"])
    assert rows(tables.events, "variable value") == [("weight", 70)]
    assert ("events", "dropped: not a chosen variable", 3) in tables.counts().rows()


def test_a_question_reads_only_the_features_that_it_uses():
    people = pl.DataFrame({"subject_id": [1, 1], "Age": 60, "ward": ["a", "b"]})
    asked = read_tables(pl.read_csv(EVENTS.encode()), subjects=people, features=["age"])
    assert asked.subjects.collect().rows() == [(1, 60)]


def test_partial_dates_are_dropped_however_many_but_many_empty_ids_are_refused(read):
    tables = read(TIMED, "subject_id,time,code\n1,2015,a\n1,2021-11,b\n1,2024-03-01,c")
    assert rows(tables.conditions, "code") == [("c",)]
    assert ("conditions", "dropped: no usable time", 2) in tables.counts().rows()
    with pytest.raises(ClefError, match="subject_id is missing from 2 of the 3 rows"):
        read("subject_id,time,g\n1,0,5\n,1,6\n,2,7")


@pytest.mark.parametrize("seed", range(4))
def test_every_row_read_is_kept_merged_or_dropped(raw, tmp_path, seed):
    rng = random.Random(seed)

    def generated(*choices):
        return [
            [rng.choice(c) if rng.random() > 0.007 else "" for c in choices] for _ in range(300)
        ]

    events = generated("123456", "012345678", "abc", "123456789")
    given = generated("1234567", "012345678", "xy", ["Given", "Given", "Not Given"])
    texts = {
        "events.csv": ["subject_id,time,variable,value", *map(",".join, events)],
        "conditions.csv": ["subject_id,time,code,status", *map(",".join, given)],
    }
    folder = raw({name: "\n".join(lines) for name, lines in texts.items()})
    dataset = prepare("table", folder, tmp_path / "d", keep=["a", "b"])

    cells = {tuple(row[:3]) for row in events if all(row) and row[2] != "c"}
    doses = [row for row in given if all(row[:3]) and row[0] != "7" and row[3] != "Not Given"]
    for name, kept in {"events": len(cells), "conditions": len(doses)}.items():
        lines = dict(dataset.summary.filter(table=name).drop("table").rows())
        gone = sum(n for line, n in lines.items() if line.startswith(("dropped", "merged")))
        assert (lines["read"], lines["kept"], gone) == (300, kept, 300 - kept)
        assert getattr(dataset.tables(), name).collect().height == kept
