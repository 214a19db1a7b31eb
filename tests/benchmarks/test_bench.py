"""`make bench` keeps what it has measured, and judges it against the targets."""

import json
import os
import shutil

import pytest

import page
import result_tables
import run


def timed(scratch, ours, theirs):
    costs = {"clef": {"seconds": ours}, "peer": {"seconds": theirs}}
    yield {"data": "icu", "queries": 10, "through": "Python"} | costs


def crashing(scratch):
    os._exit(1)


def predict_result(ours, theirs):
    setting = {"date": "", "processor": "", "threads": 1, "memory_gb": 1, "versions": {}}
    return {"table": "predict", "setting": setting, "records": list(timed(None, ours, theirs))}


def test_a_row_that_crashes_loses_neither_other_rows_nor_earlier_figures(tmp_path, monkeypatch):
    shutil.copy(__file__, tmp_path / "toy_rows.py")
    monkeypatch.syspath_prepend(tmp_path)
    results = tmp_path / "results.json"
    results.write_text(json.dumps({"broken": predict_result(1, 9), "sound": predict_result(1, 9)}))
    rows = {
        "broken": run.Row("predict", "toy_rows:crashing"),
        "sound": run.Row("predict", "toy_rows:timed", (1, 3)),
    }
    assert run.run_rows(rows, {}, results) == ["broken"]
    saved = run.read_results(results)
    assert [saved[name]["records"][0]["peer"]["seconds"] for name in rows] == [9, 3]


def test_without_real_data_simulated_cohorts_stand_in(monkeypatch):
    monkeypatch.delenv("CLEF_TEST_DATA", raising=False)
    assert {"icu", "simulated-cells"} <= set(run.chosen_rows(full=False))
    monkeypatch.setenv("CLEF_TEST_DATA", "somewhere")
    assert "icu" not in run.chosen_rows(full=False)


@pytest.mark.parametrize(("theirs", "met"), [(2.0, "1 of 1 |  |"), (1.99, "0 of 1 | 10 on")])
def test_the_page_says_whether_a_target_was_met_and_keeps_its_prose(tmp_path, theirs, met):
    copy = tmp_path / "benchmarks.md"
    shutil.copy(page.PAGE, copy)
    page.write({"predict": predict_result(1.0, theirs)}, copy)
    text = copy.read_text()
    assert f"| 2 times LightGBM's speed | {met}" in text
    assert text.split("## Tumour")[1] == page.PAGE.read_text().split("## Tumour")[1]


def test_the_page_shows_the_saved_figures():
    text = page.PAGE.read_text()
    assert [name for name in result_tables.TABLES if f"<!-- {name} -->" not in text] == []
    saved = run.read_results(run.RESULTS)
    for table in result_tables.of(
        {name: saved[name] for name in run.ROWS if name in saved}
    ).values():
        assert table in text
