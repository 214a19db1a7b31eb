from datetime import date, datetime, timedelta

import pandas as pd
import polars as pl
import pyreadstat
import pytest

from clef.errors import ClefError
from clef.tables import statistical_files
from clef.tables.reading import read_table
from clef.tables.user_tables import read_tables

WRITERS = {
    ".xpt": pyreadstat.write_xport,
    ".dta": pyreadstat.write_dta,
    ".sav": pyreadstat.write_sav,
    ".zsav": lambda *args, **options: pyreadstat.write_sav(*args, compress=True, **options),
    ".por": pyreadstat.write_por,
}
MOMENT = datetime(2020, 1, 31, 14, 30)


@pytest.fixture
def saved(tmp_path):
    def path_of(suffix, columns, **options):
        WRITERS[suffix](pd.DataFrame(columns), path := tmp_path / f"labs{suffix}", **options)
        return path

    return path_of


def rows_of(path):
    return read_table(path, "events").collect().rows()


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("cells_a_batch", [8, 12, 1000])
def test_every_row_is_read_once_whatever_the_batch(saved, monkeypatch, suffix, cells_a_batch):
    monkeypatch.setattr(statistical_files, "_CELLS_A_BATCH", cells_a_batch)
    rows = [(1.0, MOMENT, "ph", 7.5), (1.0, None, None, None), (2.0, MOMENT, "hb", -1.0)] * 2
    columns = dict(zip(["ID", "TIME", "TEST", "VALUE"], zip(*rows, strict=True), strict=True))
    assert rows_of(saved(suffix, columns)) == rows


def test_a_stata_file_gives_the_events_of_its_csv(tmp_path):
    pd.DataFrame(
        {
            "subject_id": [1, 2],
            "time": [date(2020, 1, 31), date(2020, 2, 1)],
            "variable": pd.Categorical(["ph", "hb"]),
            "value": pd.Series([7.4, 0.1], dtype="float32"),
        }
    ).astype({"time": "datetime64[ns]"}).to_stata(
        tmp_path / "e.dta", convert_dates={"time": "td"}, write_index=False
    )
    assert read_tables(tmp_path / "e.dta").events.collect()[
        "subject_id", "time", "variable", "value"
    ].rows() == [
        (1, datetime(2020, 1, 31), "ph", 7.4),
        (2, datetime(2020, 2, 1), "hb", 0.1),
    ]


@pytest.mark.parametrize(
    ("suffix", "shown", "stored", "expected"),
    [
        (".xpt", "DATE9", 21945, datetime(2020, 1, 31)),
        (".xpt", "YYMMDD10", -1, datetime(1959, 12, 31)),
        (".xpt", "E8601DT19", 21945 * 86400 + 52200, MOMENT),
        (".xpt", "DTDATE9", 21945 * 86400 + 52200, MOMENT),
        (".xpt", "TIME8", 26 * 3600, timedelta(hours=26)),
        (".xpt", "BEST12", 21945, 21945),
        (".dta", "%tdDD/NN/CCYY", 21945, datetime(2020, 1, 31)),
        (".dta", "%tcCCYY-NN-DD_HH:MM", (21945 * 86400 + 52200) * 1000, MOMENT),
        (".sav", "EDATE10", 159_725 * 86400, datetime(1582, 10, 14) + timedelta(159_725)),
        (".sav", "TIME8", 26 * 3600, timedelta(hours=26)),
    ],
)
def test_a_display_format_marks_a_number_as_a_time(saved, suffix, shown, stored, expected):
    path = saved(suffix, {"t": [float(stored)]}, variable_format={"t": shown})
    assert rows_of(path) == [(expected,)]


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_categories_take_their_labels_and_flags_and_scores_stay_numbers(saved, suffix):
    labels = {
        "sex": {1: "male", 2: "female"},
        "treated": {0: "No", 1: "Yes", 9: "Unknown"},
        "pain": {0: "none", 10: "worst", 99: "Not done"},
    }
    columns = {"sex": [1, 2, 1], "treated": [0, 1, 9], "pain": [0, 4, 99]}
    assert rows_of(saved(suffix, columns, variable_value_labels=labels)) == [
        ("male", 0, 0),
        ("female", 1, 4),
        ("male", None, None),
    ]


def test_an_ordinal_scale_stays_numbers_but_a_no_is_never_a_two(saved):
    labels = {"grade": {1: "mild", 2: "severe"}, "drug": {1: "Yes", 2: "No"}}
    measures = dict.fromkeys(labels, "ordinal")
    columns = {"grade": [1, 2], "drug": [1, 2]}
    path = saved(".sav", columns, variable_value_labels=labels, variable_measure=measures)
    assert rows_of(path) == [(1, "Yes"), (2, "No")]


def test_declared_missing_values_are_null(saved):
    spss = saved(".sav", {"hb": [12.0, 999.0]}, missing_ranges={"hb": [999.0]})
    stata = saved(".dta", {"hb": [12.0, "a"]}, missing_user_values={"hb": ["a"]})
    assert rows_of(spss) == rows_of(stata) == [(12,), (None,)]


def test_a_transport_file_from_windows_keeps_its_micro_sign(saved):
    path = saved(".xpt", {"unit": ["?mol/L"]})
    path.write_bytes(path.read_bytes().replace(b"?mol", b"\xb5mol"))
    assert rows_of(path) == [("\u00b5mol/L",)]


@pytest.mark.parametrize(("suffix", "program"), [(".sas7bdat", "SAS"), (".dta", "Stata")])
def test_a_damaged_file_is_refused_by_its_format(tmp_path, suffix, program):
    (path := tmp_path / f"labs{suffix}").write_text("subject_id,time\n")
    with pytest.raises(ClefError, match=f"as a {program} file"):
        read_table(path, "events")


def test_a_feather_file_is_read(tmp_path):
    pl.DataFrame({"hb": [12.5]}).to_pandas().to_feather(tmp_path / "labs.feather")
    assert rows_of(tmp_path / "labs.feather") == [(12.5,)]
