import csv
import io
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from clef.datasets.sorting import condition_order, median_grid, number_steps
from clef.tables import blocks, streaming
from clef.tables.counts import count_by
from clef.tables.parallel import in_parallel

QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)
ROWS = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 300, 70_000]),
        st.sampled_from([-1.5, 0.0, 0.25, 1e9]),
        st.integers(0, 2),
        st.sampled_from([0.5, 1.0, 2.0, 64.0]),
    ),
    min_size=1,
    max_size=40,
)


def arrays(rows):
    subject, time, item, value = map(np.array, zip(*rows, strict=True))
    return subject, time, item, value.astype(np.float32)


@QUICK
@given(ROWS)
def test_steps_are_in_order_and_hold_the_median_of_their_rows(rows):
    subject, time, column, value = arrays(rows)
    step, firsts = number_steps(subject, time)
    steps = list(zip(subject[firsts], time[firsts], strict=True))
    assert steps == sorted({row[:2] for row in rows})
    cells = defaultdict(list)
    for row in rows:
        cells[steps.index(row[:2]), row[2]].append(row[3])
    grid = median_grid(step, column, value, (len(steps), 3))
    found = {cell: held for cell, held in np.ndenumerate(grid) if not np.isnan(held)}
    assert found == {cell: statistics.median(values) for cell, values in cells.items()}


@QUICK
@given(ROWS)
def test_conditions_have_one_order_whatever_order_they_came_in(rows):
    assert [rows[row] for row in condition_order(*arrays(rows))] == sorted(rows)


@QUICK
@given(st.lists(st.lists(st.text('a,"\n', max_size=4), min_size=2, max_size=2)), st.integers(1, 9))
def test_no_block_ends_inside_a_row(rows, size):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    text.seek(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", size)
        parts = list(blocks.blocks(text, '"', ""))
    assert [row for part in parts for row in csv.reader(io.StringIO(part))] == rows


@pytest.mark.parametrize(
    "ask",
    [
        lambda rows: rows,
        lambda rows: rows.select("code", "number"),
        lambda rows: rows.filter(code="b").head(7),
        lambda rows: rows.head(13).filter(pl.col("number") > 4),
        lambda rows: rows.select(pl.len()),
    ],
)
def test_a_stored_frame_answers_as_the_frame_in_memory_does(monkeypatch, ask):
    monkeypatch.setattr(streaming, "MEGABYTE", 50)
    codes = pl.Series(["a", "b", None] * 20, dtype=pl.Categorical)
    frame = pl.DataFrame({"number": range(60), "code": codes, "note": "long enough to be stored"})
    assert_frame_equal(ask(streaming.store_batches(frame.iter_slices(5))).collect(), ask(frame))


def test_counts_by_column_are_the_plain_counts():
    pairs = np.random.default_rng(0).integers(0, 9, (200, 2))
    ones = count_by(pl.LazyFrame(pairs, ["a", "b"]), ["a"])
    both = count_by(pl.LazyFrame(pairs, ["a", "b"]), ["a", "b"])
    assert dict(ones.rows()) == Counter(pairs[:, 0])
    assert {(a, b): rows for a, b, rows in both.rows()} == Counter(map(tuple, pairs))


def test_a_scratch_file_has_no_name_and_serves_several_scans_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr(streaming, "MEGABYTE", 0)
    monkeypatch.setattr(streaming, "BATCH_ROWS", 50)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    frame = pl.DataFrame({"*": range(1000), "^note$": "text"})
    stored = streaming.store_batches(frame.iter_slices(30))
    assert not list(tmp_path.iterdir())
    assert all(back.equals(frame) for back in in_parallel(pl.LazyFrame.collect, [stored] * 8))


def test_no_room_for_a_scratch_file_gets_a_message_that_names_the_fix():
    script = (
        "import resource, polars as pl; from clef.tables.streaming import store_batches;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000));"
        "store_batches([pl.DataFrame({'n': range(200_000)})])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ClefError: There is no room to write a scratch file" in result.stderr
    assert "TMPDIR" in result.stderr


def test_parallel_work_keeps_its_order_and_reads_only_a_few_items_ahead():
    items = iter(range(100))
    results = in_parallel(str, items)
    assert [next(results) for _ in range(3)] == ["0", "1", "2"]
    assert next(items) < 10
