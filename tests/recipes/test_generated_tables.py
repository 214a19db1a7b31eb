"""Generated tables, saved in generated ways, against answers worked out in plain Python."""

import csv
import gzip
import io
import statistics
from collections import defaultdict
from datetime import datetime, timedelta

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from clef.datasets import writing
from clef.errors import ClefError
from clef.tables import blocks, csv_and_excel, streaming
from clef_recipes import prepare

QUICK = settings(
    max_examples=50, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
)
START = datetime(2024, 1, 20, 9, 30)  # after the 12th, so that no date is ambiguous
ROWS = st.lists(
    st.tuples(
        st.sampled_from(["007", "7", "p 1", "é", "a,b", "x;y"]),
        st.integers(0, 8),
        st.sampled_from(["ph", "Na+", "^a$", "*", 'size "x"', "µ, free"]),
        st.integers(-8000, 8000).map(lambda n: n / 4),
    ),
    min_size=1,
    max_size=25,
)
WAYS = st.fixed_dictionaries(
    {
        "wide": st.booleans(),
        "separator": st.sampled_from(",;\t"),
        "line_end": st.sampled_from(["\n", "\r\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "title": st.sampled_from([[], [["Ward 4"], []]]),
        "keys": st.sampled_from([["subject_id", "time"], ["Subject ID", " TIME"]]),
        "missing": st.sampled_from(["", "NA", "NULL"]),
        "dates": st.sampled_from([None, "%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"]),
        "gzip": st.booleans(),
        "streamed": st.booleans(),
    }
)


def time_of(step, way):
    return START + timedelta(hours=13 * step) if way["dates"] else step / 2


def save(rows, way, folder):
    def cell(value):
        if isinstance(value, datetime):
            return value.strftime(way["dates"])
        return str(value).replace(".", "," if way["separator"] == ";" else ".")

    names = sorted({row[2] for row in rows})
    lines = [*way["title"], way["keys"] + (names if way["wide"] else ["variable", "value"])]
    for subject, step, name, value in rows:
        spread = [cell(value) if name == column else way["missing"] for column in names]
        rest = spread if way["wide"] else [name, cell(value)]
        lines.append([subject, cell(time_of(step, way)), *rest])
    text = io.StringIO()
    csv.writer(text, delimiter=way["separator"], lineterminator=way["line_end"]).writerows(lines)
    content = text.getvalue().encode(way["encoding"])
    path = folder / ("e.csv.gz" if way["gzip"] else "e.csv")
    path.write_bytes(gzip.compress(content) if way["gzip"] else content)
    return path


@QUICK
@given(ROWS, WAYS)
def test_any_sound_table_comes_back_with_repeats_as_medians(tmp_path_factory, rows, way):
    folder = tmp_path_factory.mktemp("sound")
    cells = defaultdict(list)
    for subject, step, name, value in rows:
        cells[subject, time_of(step, way), name].append(value)
    with pytest.MonkeyPatch.context() as patch:
        if way["streamed"]:
            patch.setattr(blocks, "BLOCK_BYTES", 100)
            patch.setattr(csv_and_excel, "_BLOCK_BYTES_A_COLUMN", 0)
            patch.setattr(csv_and_excel, "_SAMPLE_ROWS", 10)
            patch.setattr(streaming, "MEGABYTE", 1)
            patch.setattr(streaming, "BATCH_ROWS", 20)
            patch.setattr(writing, "BUCKET_ROWS", 5)
        dataset = prepare("table", save(rows, way, folder), folder / "d")
    events = dataset.tables().events.collect()
    found = {(str(subject), time, name): value for subject, time, name, value in events.rows()}
    assert found == {key: statistics.median(values) for key, values in cells.items()}


EVENTS = "subject_id,time,variable,value\n1,0,ph,7.4\n1,1,ph,7.3\n2,0,na,140"
NAMES = ["subject_id", "time", "variable", "value", "Time", "split", "group", "code", "*", "", "x"]
CELLS = ["1", "2", "1", "2", "007", "", "NA", "1,5", "1e999", "2024-01-31", '"', "train", "é", "\0"]


@settings(QUICK, max_examples=150)
@given(
    header=st.lists(st.sampled_from(NAMES), max_size=3),
    rows=st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=5), max_size=4),
    role=st.sampled_from(["events", "events", "conditions", "subjects"]),
)
def test_any_text_gives_a_dataset_or_a_clear_error(tmp_path_factory, header, rows, role):
    folder = tmp_path_factory.mktemp("any")
    (folder / "events.csv").write_text(EVENTS)
    lines = [["subject_id", "time", *header], *rows]
    (folder / f"{role}.csv").write_text("\n".join(map(",".join, lines)), encoding="utf-8")
    try:
        dataset = prepare("table", folder, folder / "d")
    except ClefError:
        assert not (folder / "d").exists()
    else:
        assert dataset.shards("train")[0].load().steps.times.size > 0
