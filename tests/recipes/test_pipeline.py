import polars as pl
import pytest

from clef.tables.summary import Summary, drop_unless, note

VALUE = pl.col("value")
ROWS = pl.LazyFrame({"value": [None, -2, -1, 1, 2, 200] * 5, "ward": "a"})


def lines(summary):
    return summary.lines()[0].filter(pl.col("rows") > 0).drop("table").collect().rows()


def test_a_row_counts_under_its_first_reason_and_lines_follow_the_steps(small_batches):
    def clean(rows):
        return (
            rows.pipe(drop_unless, VALUE < 100, "too high or missing")
            .pipe(note, VALUE % 2 == 0, "even")
            .pipe(drop_unless, VALUE.is_between(0, 100), "out of range")
        )

    summary = Summary()
    kept = summary.apply("labs", ROWS, clean, columns=["value"])
    assert kept.collect().to_dict(as_series=False) == {"value": [1, 2] * 5}
    assert lines(summary) == [
        ("read", 30),
        ("dropped: too high or missing", 10),
        ("even", 10),
        ("dropped: out of range", 10),
        ("kept", 10),
    ]


def test_plain_polars_can_give_the_reason_and_the_next_pipeline_never_sees_the_row():
    def mark(rows):
        return rows.with_columns(dropped=pl.when(VALUE > 100).then("ward " + pl.col("ward")))

    summary = Summary()
    kept = summary.apply("labs", ROWS, mark, lambda rows: rows.with_columns(top=VALUE.max()))
    assert set(kept.collect()["top"]) == {2}
    assert lines(summary) == [("read", 30), ("dropped: ward a", 5), ("kept", 25)]


def test_a_pipeline_that_loses_its_reasons_is_refused():
    with pytest.raises(ValueError, match="must keep the column 'dropped'"):
        Summary().apply("labs", ROWS, lambda rows: drop_unless(rows, VALUE > 0, "x").select(VALUE))
