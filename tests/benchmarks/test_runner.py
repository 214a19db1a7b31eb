"""`make bench` keeps what it has measured, and judges it against the targets."""

import ast
import json
import pickle
from pathlib import Path
from pkgutil import iter_modules, resolve_name

import pytest

import run
import tasks
from harness import page
from harness.rows import Row, read_results

TOY_ROWS = """
import os

def crashing(work):
    os._exit(1)

def echoing(work):
    yield dict(work.options)
"""
BENCHMARKS = Path(run.__file__).parent


def predict_result(ours, theirs):
    setting = {"date": "", "commit": "", "hardware": "", "threads": 1}
    costs = {"clef": {"seconds": ours}, "peer": {"seconds": theirs}}
    record = {"data": "icu", "queries": 10, "through": "Python"} | costs
    return {"setting": setting, "records": [record]}


def test_a_row_that_crashes_loses_neither_other_rows_nor_earlier_figures(tmp_path, monkeypatch):
    (tmp_path / "toy_rows.py").write_text(TOY_ROWS)
    monkeypatch.syspath_prepend(tmp_path)
    results = tmp_path / "results.json"
    earlier = {"records": [{"seed": 0}]}
    results.write_text(json.dumps({"broken": earlier, "sound": earlier}))
    rows = {
        "broken": Row(resolve_name("toy_rows:crashing")),
        "sound": Row(resolve_name("toy_rows:echoing")),
    }
    assert run.run_rows(rows, {"seed": 1}, {}, results) == ["broken"]
    saved = read_results(results)
    assert [saved[name]["records"] for name in rows] == [[{"seed": 0}], [{"seed": 1}]]


def test_without_real_data_simulated_cohorts_stand_in(monkeypatch):
    monkeypatch.delenv("CLEF_TEST_DATA", raising=False)
    assert {"icu", "simulated-cells"} <= set(run.chosen_rows(full=False))
    monkeypatch.setenv("CLEF_TEST_DATA", "somewhere")
    assert "icu" not in run.chosen_rows(full=False)


@pytest.mark.parametrize(("theirs", "met"), [(2.0, "1 of 1"), (1.99, "**0 of 1**")])
def test_the_page_says_whether_a_target_was_met_and_keeps_its_prose(theirs, met):
    before = page.PAGE.read_text()
    after = page.filled(before, run.TABLES, {"predict": predict_result(1.0, theirs)})
    assert f"| Twice as fast as LightGBM | {met} |" in after
    assert page.filled(after, run.TABLES, run.saved_results()) == before


def test_the_runner_has_every_task_and_a_table_for_every_row():
    modules = {f"tasks.{module.name}" for module in iter_modules(tasks.__path__)}
    assert {task.__name__ for task in run.TASKS} == modules
    assert {row for table in run.TABLES.values() for row in table.rows} == set(run.ROWS)
    assert set(read_results()) <= set(run.ROWS)
    assert pickle.loads(pickle.dumps(run.ROWS)).keys() == run.ROWS.keys()  # each gets a process


def test_every_name_that_a_benchmark_imports_from_the_product_exists():
    """Rows are too slow to run here, and many import only when they measure."""
    for path in BENCHMARKS.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("clef"):
                for name in node.names:
                    resolve_name(f"{node.module}.{name.name}")
