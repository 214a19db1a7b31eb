import gzip
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef.errors import ClefError
from clef.tables import blocks, csv_and_excel, streaming
from clef.tables.standard import same_id_type
from clef.tables.unusable import are_few
from clef.tables.user_tables import read_tables

HEADER = "subject_id,time,variable,value\n"
CLEAN = HEADER + "1,0,glucose,1234.5\n1,2.5,créatinine,0.95\n2,0,glucose,-2.25\n"
EXPECTED = pl.DataFrame(
    {
        "subject_id": [1, 1, 2],
        "time": [0.0, 2.5, 0.0],
        "variable": ["glucose", "créatinine", "glucose"],
        "value": [1234.5, 0.95, -2.25],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN.encode(),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "Windows code page": CLEAN.encode("cp1252"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": EUROPEAN.encode(),
    "thousands points": EUROPEAN.replace("1234", "1.234").encode(),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234").encode(),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "typographic minus": CLEAN.replace("-", "\u2212").encode(),
    "title": ("Ward 4 labs,,,\nExported,2024-01-31\n\n" + CLEAN).encode(),
    "title of several cells": ("Listing,Printed,2022-04-01,Ward 9\n" + CLEAN).encode(),
    "headings over the header": ("Visit,Visit,Lab,Lab\n" + CLEAN).encode(),
    "spaces": CLEAN.replace(",", " ").encode(),
    "aligned under a title": ("TABLE NO. 1\n " + CLEAN.replace(",", "   ")).encode(),
    "spaces and decimal commas": EUROPEAN.replace(";", " ").encode(),
    "R's write.table": "".join(
        f'"{number}" ' * bool(number) + line.replace(",", " ").replace("glucose", '"glucose"')
        for number, line in enumerate(CLEAN.splitlines(keepends=True))
    ).encode(),
    "totals": (CLEAN + "Total,,,1233.2\n\n").encode(),
    "empty rows": (CLEAN.replace("\n1,2", "\n\n  \n1,2") + ",,,\n\n").encode(),
    "header as words": CLEAN.replace(HEADER, "Subject ID, TIME ,Variable,Value\n").encode(),
    "missing values": (CLEAN + "2,1,glucose,NA\n2,2,glucose,NULL\n2,3,glucose,inf\n").encode(),
    "index column": pd.DataFrame(EXPECTED.to_dict(as_series=False)).to_csv().encode(),
    "ids saved as floats": CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,").encode(),
    "quotes after a space": CLEAN.replace(",glucose", ', "glucose"').encode(),
    "extra column": CLEAN.replace("\n", ",7\n").replace("value,7", "value,bed").encode(),
}


@pytest.fixture
def read(tmp_path):
    def events_in(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tables(path).events.collect()

    return events_in


def with_times(*times):
    return HEADER + "".join(f'1,"{time}",ph,7\n' for time in times)


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, how):
    assert_frame_equal(read(SAVED[how]), EXPECTED)


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz"])
def test_a_streamed_file_gives_the_same_result(read, monkeypatch, name):
    for module, size in ((blocks, "BLOCK_BYTES"), (streaming, "MEGABYTE")):
        monkeypatch.setattr(module, size, 1)
    monkeypatch.setattr(csv_and_excel, "_BLOCK_BYTES_A_COLUMN", 0)
    monkeypatch.setattr(csv_and_excel, "_SAMPLE_ROWS", 3)
    content = ("Labs\r\n" + EUROPEAN.replace("\n", "\r\n")).encode("utf-8-sig")
    assert_frame_equal(read(gzip.compress(content) if "gz" in name else content, name), EXPECTED)


def test_workbooks_parquet_and_pandas_frames_give_the_same_result(tmp_path):
    EXPECTED.write_excel(tmp_path / "events.xlsx", position="B3")
    EXPECTED.write_parquet(tmp_path / "events [1].parquet")
    indexed = EXPECTED.to_pandas().set_index("subject_id")
    for source in (tmp_path / "events.xlsx", tmp_path / "events [1].parquet", indexed):
        assert_frame_equal(read_tables(source).events.collect(), EXPECTED)


def test_a_wide_table_gives_its_numeric_columns_and_no_ids_or_notes(read):
    wide = "subject_id,time,hadm_id,note,ph,Na\n1,0,55,fine,7.4,\n1,1,55,worse,7.1,140\n"
    assert sorted(read(wide).rows()) == [(1, 0, "ph", 7.4), (1, 1, "Na", 140), (1, 1, "ph", 7.1)]


def test_a_wide_frame_may_hold_numbers_beside_text_with_decimal_commas():
    wide = pl.DataFrame(
        {"subject_id": 1, "time": [0, 1], "ph": 7.5, "on": True, "crp": ["5,7", "<1"]}
    )
    found = read_tables(wide).events.sort("variable", "time").collect()
    assert found["value"].to_list() == [5.7, 1, 1, 1, 7.5, 7.5]


def test_a_point_marks_thousands_in_a_column_of_whole_numbers_where_others_have_decimal_commas(
    read, caplog
):
    table = "subject_id;time;urine;ph\n1;0;986;7,4\n1;1;1.386;7,35\n"
    assert read(table).filter(variable="urine")["value"].to_list() == [986, 1386]
    assert read(table.replace(",", ".")).filter(variable="urine")["value"].to_list() == [986, 1.386]
    assert not caplog.text
    read("subject_id;time;urine\n1;0;986\n1;1;1.386\n")
    assert "such as 1.386, whose point is read as a decimal" in caplog.text


def test_a_wide_column_with_spaces_between_thousands_is_a_variable(read):
    assert read("subject_id,time,platelets\n1,0,260\u202f650\n")["value"].to_list() == [260650]


def test_cells_padded_with_nuls_are_read_without_them(read):
    assert read(HEADER + "1,0,ph" + "\0" * 30 + ",7\n").rows() == [(1, 0, "ph", 7)]


def test_a_bad_byte_spoils_only_its_own_cell(read):
    rows = "".join(f"1,{time},créatinine,1\n" for time in range(5000)).encode()
    events = read(HEADER.encode() + b"2,0,a\x81,1\n" + rows + b"2,0,\xb5g,1\n")
    assert set(events["variable"]) == {"a\ufffd", "créatinine", "\u00b5g"}


def test_a_header_of_numbers_is_not_taken_for_a_title(read):
    assert read("subject_id,time,50912\np1,0,7\np1,1,8\n")["variable"].to_list() == ["50912"] * 2


def test_a_few_words_among_numbers_count_as_empty_with_a_caution(read, caplog):
    rows = "".join(f"1,{time},ph,7.125\n" for time in range(20))
    events = read(HEADER + "2,0,ph,clotted\n2,1,ph,<6.800\n" + rows)
    assert events["value"].to_list() == [6.8] + [7.125] * 20
    assert "'clotted', which is not a number (1 of 22" in caplog.text


@pytest.mark.parametrize(
    ("unusable", "total", "few"),
    [(0, 0, True), (1, 4, False), (1, 5, True), (5, 25, True), (6, 100, False), (50, 1000, True)],
)
def test_few_is_a_twentieth_or_a_handful(unusable, total, few):
    assert are_few(unusable, total) is few


def test_identifiers_are_categories_and_other_numbers_are_quantities():
    identifiers = ["race_concept_id", "ZIP", "Site Code", "hospitalid", "wardID", "zip3"]
    quantities = ["lipid", "opioid", "cd4", "age", "COVID"]
    table = pl.DataFrame({"subject_id": [1], **dict.fromkeys(identifiers + quantities, 8527.0)})
    assert read_tables(EXPECTED, subjects=table).subjects.collect().row(0) == (
        1,
        *["8527"] * 6,
        *[8527] * 5,
    )


def test_a_stray_word_leaves_a_quantity_numeric_and_a_graded_scale_as_categories():
    ages, stages = [*map(str, range(50, 68)), ">89", "unsure"], [*"1234" * 4, *"123", "3b"]
    table = pl.DataFrame({"subject_id": range(20), "age": ages, "stage": stages})
    subjects = read_tables(EXPECTED, subjects=table).subjects.collect()
    assert subjects["age"].to_list() == [*range(50, 68), 89, None]
    assert subjects["stage"].to_list() == stages


def test_a_variable_called_na_is_sodium(read):
    assert read(HEADER + "1,0,NA,140\n")["variable"].to_list() == ["NA"]


@pytest.mark.parametrize("ids", [["007", "7"], ["a1", "2"], ["12345678901234567890", "1"]])
def test_ids_that_integers_would_change_stay_text(read, ids):
    events = read(HEADER + "".join(f"{subject},0,ph,7\n" for subject in ids))
    assert events["subject_id"].to_list() == ids


def test_integer_ids_become_text_beside_text_ids():
    frames = same_id_type(pl.LazyFrame({"subject_id": [7]}), pl.LazyFrame({"subject_id": ["a"]}))
    assert pl.concat(frames).collect()["subject_id"].to_list() == ["7", "a"]


@pytest.mark.parametrize(
    "times",
    [
        ("2024-01-31T14:30:00.000", "2024-02-01"),
        ("2024/01/31 14:30", "2024/02/01 00:00"),
        ("31.01.2024 14:30", "01.02.2024"),
        ("1/31/2024 2:30 PM", "2/1/2024 12:00 AM"),
        ("31 Jan 2024 14:30", "1 February 2024"),
        ("Jan 31, 2024 14:30", "Feb 1, 2024"),
    ],
)
def test_dates_are_read_in_any_unambiguous_spelling(read, times):
    expected = [datetime(2024, 1, 31, 14, 30), datetime(2024, 2, 1)]
    assert read(with_times(*times))["time"].to_list() == expected


def test_eight_digits_are_dates_only_if_all_of_them_can_be(read):
    assert read(with_times("20240131", "20240201"))["time"][1] == datetime(2024, 2, 1)
    assert read(with_times("20240131", "20240199"))["time"][1] == 20240199


def test_an_early_date_takes_its_order_from_one_in_a_later_batch(read, monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_ROWS", 1)
    assert read(with_times("01/02/2024", "01/13/2024 08:00"))["time"][0] == datetime(2024, 1, 2)


def test_zoned_times_become_one_instant_in_utc(read):
    zoned = ["2024-03-31T02:30:00+01:00", "2024-03-30 20:30 -0500", "2024-03-31T01:30:00Z"]
    assert set(read(with_times(*zoned))["time"]) == {datetime(2024, 3, 31, 1, 30, tzinfo=UTC)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_times("01/02/2024", "03/02/2024"), "'01/02/2024'.*day or the month first"),
        (with_times("13/02/2024", "02/13/2024"), "not a time like the others"),
        (with_times("2024-01-31 08:00Z", "2024-01-31 09:00"), "time zone"),
        (with_times("2024-01-31", "12"), "'12'"),
        (with_times("1", ""), "time is missing from 1"),
        (HEADER + '1,0,ph,"1,234"\n', "'1,234'.*decimals or thousands"),
        (HEADER + '1,0,ph,"7,4"\n1,1,ph,7.4\n', "mixes decimal marks"),
        (HEADER + "1,0,ph,7,4\n1,1,ph,7\n", "more cells than its header"),
        (CLEAN + "2,1,glucose,high\n", r"'value' of .*events.csv holds 'high'"),
        (CLEAN + "2,1,Glucose,5\n", "'Glucose' and 'glucose'"),
        ("subject_id,time,Glucose,glucose\n1,0,5,6\n", "'Glucose' and 'glucose'"),
        (CLEAN + '2,1,5" needle,1\n2,2,ph,7\n', "stray quote, as in '2,1,5"),
        ("subject_id time hb ph\n1 0 12 7\n1 1   7\n1 2 9 7\n", "fewer cells .*'1 1 7'"),
        (HEADER + "1,0,ph,7.4\n" * 99 + '1,1,ph,"7,4"\n', "mixes decimal marks"),
        (CLEAN.replace("time", "when"), "no column 'time'. Its columns are: subject_id, when"),
        (CLEAN.replace("variable,value", "test,result"), "--variable and --value"),
        (CLEAN.replace("variable", "value"), "two columns named 'value'"),
        ("subject_id,time,a,ph\n1,0,1,7\n1,1,,7\n1,2,,low\n", "Column 'ph' .* holds 'low'"),
        (b"PK\x03\x04" + bytes(range(256)), "Can't read .* as text"),
        ("", "is empty"),
        ("\n\n", "is empty"),
    ],
)
def test_an_ambiguous_or_faulty_file_gets_a_message_naming_the_cause(read, content, cause):
    with pytest.raises(ClefError, match=cause):
        read(content)


@pytest.mark.parametrize("name", ["cut.parquet", "cut.csv.gz", "cut.xlsx"])
def test_a_damaged_file_is_named(read, name):
    with pytest.raises(ClefError, match=name):
        read(gzip.compress(CLEAN.encode())[:30], name)


def test_conditions_on_another_clock_than_the_events_are_refused():
    dated = pl.DataFrame({"subject_id": [1], "time": [datetime(2024, 1, 1)], "code": ["x"]})
    with pytest.raises(ClefError, match=r"timestamps .* in the conditions table, but numbers"):
        read_tables(EXPECTED, dated)


def test_codes_that_look_like_numbers_stay_as_written(tmp_path):
    (tmp_path / "c.csv").write_text("subject_id,time,code\n1,0,250.10\n1,0,0389\n")
    assert read_tables(EXPECTED, tmp_path / "c.csv").conditions.collect()["code"].to_list() == [
        "250.10",
        "0389",
    ]


def test_static_features_are_numbers_or_text_with_gaps_as_null(tmp_path):
    (tmp_path / "s.csv").write_text("Subject_ID,age,sex,Group\n1,60,f,01\n2,NA,NA,NA\n1,60,f,01\n")
    subjects = read_tables(EXPECTED, subjects=tmp_path / "s.csv").subjects.collect()
    assert subjects.rows() == [(1, "01", 60.0, "f"), (2, None, None, None)]


def test_a_subject_with_two_different_rows_is_refused():
    with pytest.raises(ClefError, match="different rows for subject 1"):
        read_tables(EXPECTED, subjects=pl.DataFrame({"subject_id": [1, 1], "age": [60, 61]}))
