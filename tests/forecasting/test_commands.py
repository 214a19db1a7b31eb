import json
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal


@pytest.fixture
def files(ward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ward.events.write_csv("events.csv")
    ward.conditions.write_csv("conditions.csv")
    return tmp_path


def test_help_imports_no_heavy_library():
    script = "import sys, clef_cli.main; print({'torch', 'polars', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_evaluate_prints_one_json_document_with_the_headline_on_top(run, command):
    document = json.loads(command("evaluate", run.path, "--json").out)
    assert document["relative_mae"] == pytest.approx(run.evaluate().relative_mae)
    assert [model["model"] for model in document["models"]] == ["clef", "last value", "VAR"]


def test_evaluate_ends_with_the_table_of_models(run, command):
    assert "VAR" in command("evaluate", run.path).out.splitlines()[-2]


def test_predict_writes_what_python_returns(run, ward, command, files):
    options = ["--conditions", "conditions.csv", "--at", "3,+6", "--out", "out.parquet"]
    assert command("predict", run.path, "events.csv", *options).status == 0
    expected = run.predict(ward.events, [3, "+6"], conditions=ward.conditions).table
    assert_frame_equal(pl.read_parquet("out.parquet"), expected)


def test_edit_writes_what_python_returns(run, ward, command, files):
    edits = ["--give", "insulin@+1=20", "--scale", "balance@+0=2", "--rollout"]
    done = command(
        "edit",
        run.path,
        "events.csv",
        "--at",
        "+2",
        "--at",
        "+6",
        "--out",
        "out.csv",
        *edits,
        "--json",
    )
    expected = run.edit(
        ward.events, ["+2", "+6"], give="insulin@+1=20", scale="balance@+0=2", rollout=True
    )
    assert_frame_equal(pl.read_csv("out.csv"), expected.table)
    assert_frame_equal(
        pl.DataFrame(json.loads(done.out)["summary"]), expected.summary, check_dtypes=False
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "bad.csv"),
        ("subject_id,when,variable,value\n1,0,glucose,99\n", "no column 'time'"),
        ("subject_id,time,variable,value\n1,0,glucose,high\n", "'high'"),
        ("subject_id,time,variable,value\n1,0,glucos,99\n", "'glucos'"),
        ("subject_id,time,variable,value\n", "bad.csv has no"),
    ],
)
def test_a_bad_events_file_gets_one_message_and_leaves_the_output(
    run, command, files, content, message
):
    if content:
        (files / "bad.csv").write_text(content)
    (files / "out.csv").write_text("earlier")
    done = command("predict", run.path, "bad.csv", "--at", "+1", "--out", "out.csv")
    assert done.status == 1
    assert done.err.count("Error:") == 1
    assert message in done.err
    assert (files / "out.csv").read_text() == "earlier"


def test_an_output_that_is_an_input_is_refused(run, command, files):
    done = command("predict", run.path, "events.csv", "--at", "+1", "--out", "events.csv")
    assert "one of this command's inputs" in done.err


def test_fit_refuses_to_write_over_its_dataset(ward_data, command):
    assert "inputs" in command("fit", ward_data.path, "--out", ward_data.path).err
