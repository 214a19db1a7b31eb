from datetime import UTC, date, datetime, time, timedelta

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from clef.errors import ClefError
from clef.tables.conversions import as_times, as_timestamps_from, holds_only_dates
from clef.tables.reading import read_table

AFTERNOON, MIDNIGHT = datetime(2020, 1, 31, 14, 30), datetime(2020, 2, 1)
JANUARY = [f"2020-01-{day:02}" for day in range(1, 31)]


def times(*cells, **others):
    frame = pl.DataFrame({"time": list(cells), **others})
    return column_of(frame)


def column_of(source):
    frame = read_table(source, "events")
    return frame.select(as_times(frame, "time", "labs")).collect()["time"].to_list()


def joined(dates, clocks):
    frame = pl.DataFrame({"date": dates, "clock": clocks})
    return frame.select(as_timestamps_from(frame, "date", "clock", "labs"))["date"].to_list()


@pytest.mark.parametrize(
    "cells",
    [
        ("31JAN2020:14:30:00", "01FEB2020"),
        ("31JAN20:14:30:00.000", "01FEB20:00:00"),
        ("31jan2020 14:30:00", "1feb2020"),
        ("31-JAN-20 02.30.00 PM", "01-FEB-20 12.00.00.000000000 AM"),
        ("2020-01-31-14.30.00.000000", "2020-02-01-00.00.00.000000"),
        ("Jan 31 2020  2:30PM", "Feb  1 2020 12:00:00:000AM"),
        ("Friday, January 31, 2020 2:30\u202fpm", "Sat, Feb 1, 2020"),
        ("31.01.2020, 14.30", "1.2.2020"),
        ("20200131143000", "20200201"),
        ("2020-01-31 14:30", "2020-01-31 24:00"),
        ("202001311430", "2020020100"),
        ("20200131T143000.00", "20200201.0"),
        ("20200131 14:30", "20200201 00:00"),
        ("2020-01-31T14:30", "2020-02-01T00"),
        ("2020-01-31T14:30:00", "2020-02-01T-:15"),
        (20200131143000, 20200201000000),
        (202001311430.0, 20200201.0),
    ],
)
def test_times_are_read_as_clinical_systems_write_them(cells):
    assert times(*cells) == [AFTERNOON, MIDNIGHT]


def test_september_may_have_four_letters():
    assert times("1 Sept 2020", "1 Feb 2020") == [datetime(2020, 9, 1), MIDNIGHT]


def test_hl7_zones_become_utc_and_a_bare_date_needs_none():
    read = times("20200131093000-0500", "202001311530+0100", "20200201")
    assert read == [each.replace(tzinfo=UTC) for each in (AFTERNOON, AFTERNOON, MIDNIGHT)]


def test_numbers_that_only_sometimes_look_like_dates_or_years_stay_numbers():
    for cells in ([20200131, 20205000, 20209000], ["1999", "2020", "2,5"], ["2015", "2016"]):
        assert times(*cells) == [float(str(cell).replace(",", ".")) for cell in cells]


def test_a_placeholder_among_integer_dates_is_null():
    assert times(99999999, *range(20200101, 20200131))[:2] == [None, datetime(2020, 1, 1)]


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h", "15min", "s"])
def test_a_pandas_period_is_read_as_its_start(frequency, tmp_path):
    periods = pd.period_range("1969-11-05 08:30", periods=3, freq=frequency)
    pd.DataFrame({"time": [*periods, pd.NaT]}).to_parquet(tmp_path / "p.parquet")
    assert column_of(tmp_path / "p.parquet") == [*periods.to_timestamp(), None]


def test_elapsed_times_are_hours():
    assert times("00:30", "26:00:36", "-1:30", None) == [0.5, pytest.approx(26.01), -1.5, None]
    assert times("1 days 02:00:00", "-1 days +23:00:00", "1 day, 0:30:00") == [26, -1, 24.5]
    assert times(timedelta(minutes=90)) == [1.5]


def test_times_of_day_beside_a_date_column_are_not_taken_for_elapsed_times():
    with pytest.raises(ClefError, match=r"times of day\. If 'Visit Date' has their dates"):
        times("08:30", "09:00", **{"Visit Date": JANUARY[:2]})


def test_a_workbook_gives_its_marked_dates_and_elapsed_times(tmp_path):
    for shown, serials, expected in [
        ("dd/mm/yy hh:mm", [43861 + 14.5 / 24, 43862], [AFTERNOON, MIDNIGHT]),
        ("[h]:mm", [0.5, 26.5 / 24, 70.5, 350], [12, 26.5, 1692, 8400]),
    ]:
        with xlsxwriter.Workbook(tmp_path / "w.xlsx") as book:
            book.add_worksheet().write_column(
                0, 0, ["time", *serials], book.add_format({"num_format": shown})
            )
        assert column_of(tmp_path / "w.xlsx") == expected


@pytest.mark.parametrize(
    "cells",
    [
        ("22-03-14", "22-03-15", "22-03-16"),
        ("14-03-22", "15-03-22", "16-03-22"),
        ("14.03.22", "15.03.22", "16.03.22"),
        ("3/14/22", "3/15/22", "3/16/22"),
    ],
)
def test_a_two_digit_year_is_the_part_that_changes_least(cells):
    assert times(*cells) == [datetime(2022, 3, day) for day in (14, 15, 16)]


def test_an_inferred_year_is_shown_in_a_caution(caplog):
    times("22-03-14", "22-03-15", "22-03-16")
    assert "'22-03-14' is read as 14 March 2022" in caplog.text


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["22-03-14", "23-04-15"], "year first or last"),
        (["22/03/14", "22/03/15"], "year first or last"),
        (["01-JAN-66", "01-JAN-99"], "'01-JAN-66', whose year may be in either century"),
        ([*(f"{day}/01/2020" for day in range(1, 31)), "01/31/2020"], "'01/31/2020'"),
        ([*(f"{day} 08:00" for day in JANUARY), "2020-01-31 08:00Z"], "time zone"),
        ([*JANUARY, *["soon"] * 6], r"'soon'.*6 of 36.*Write all times"),
    ],
)
def test_an_ambiguous_cell_or_many_garbled_ones_refuse_the_column(cells, cause):
    with pytest.raises(ClefError, match=cause):
        times(*cells)


def test_a_few_garbled_times_are_null_with_a_caution(caplog):
    read = times("pending", "2020-02-30", "2020-01-05 25:00", *JANUARY)
    assert read == [None] * 3 + [datetime.fromisoformat(day) for day in JANUARY]
    assert "'pending'" in caplog.text and "3 of 33" in caplog.text


def test_any_number_of_partial_dates_are_null():
    partial = ["2015", "2021-11", "2020---15", "--03-15", "2020-03-UN", "UNUNK2020", "Mar 2020"]
    assert times(*partial, "2020-02-01") == [None] * 7 + [MIDNIGHT]


def test_a_monthly_series_starts_on_each_first_day():
    assert times("2020-01", "2020-02") == [datetime(2020, 1, 1), MIDNIGHT]


@pytest.mark.parametrize(
    "clocks",
    [
        ["14:30", None],
        ["2:30 PM", "12:00:00 am"],
        ["1430", "0000"],
        [1430, 0],
        [143000.0, 0.0],
        [time(14, 30), None],
        [timedelta(hours=14.5), None],
        [datetime(1960, 1, 1, 14, 30), None],
        ["2020-01-31 14:30:00", ""],
    ],
)
def test_a_date_and_a_time_of_day_become_one_timestamp(clocks):
    assert joined(["31JAN2020", "01FEB2020"], clocks) == [AFTERNOON, MIDNIGHT]


def test_the_hour_2400_is_the_end_of_its_day():
    assert joined(["31JAN2020"], ["2400"]) == [MIDNIGHT]


def test_a_garbled_time_of_day_is_not_taken_for_midnight():
    assert joined(JANUARY, ["morning", *["08:30"] * 29])[0] is None


def test_day_numbers_are_not_joined_to_times_of_day():
    with pytest.raises(ClefError, match="'date' of labs holds numbers"):
        joined([1, 2], ["08:30", "09:00"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (JANUARY, True),
        ([date(2020, 1, 1), None], True),
        ([*[MIDNIGHT] * 2000, AFTERNOON], False),
        ([0, 24], False),
    ],
)
def test_a_column_of_dates_is_told_from_one_with_times(cells, expected):
    assert holds_only_dates(pl.DataFrame({"time": cells}), "time") is expected
