import json
import os
import signal
import subprocess
import sys

import polars as pl
import pytest

from clef import outputs
from clef.errors import ClefError

# Kills itself at the nth call that changes the file system, as a power cut or `kill -9` would.
KILLED_WRITER = """
import itertools, os, signal, sys
from clef.outputs import replacing_folder, write_manifest

def attempt(out, nth):
    calls = itertools.count(1)
    def hook(event, _):
        changes = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod")
        if event in changes and next(calls) == nth:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)
    with replacing_folder(out, "run") as folder:
        (folder / "weights").write_text("new")
        write_manifest(folder, "run", 1, {"text": "new"})

for nth, out in enumerate(sys.argv[1:], 1):
    if (child := os.fork()) == 0:
        attempt(out, nth)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def make(out, text, kind="run", version=1):
    with outputs.replacing_folder(out, kind) as folder:
        (folder / "weights").write_text(text)
        outputs.write_manifest(folder, kind, version, {"text": text})


def text_of(out):
    text = outputs.read_manifest(out, "run", 1)["text"]
    assert (out / "weights").read_text() == text
    return text


def test_a_kill_at_any_point_leaves_the_old_output_or_the_new_and_the_users_files(tmp_path):
    outs = [tmp_path / f"run{nth}" for nth in range(25)]
    for out in outs:
        make(out, "old")
        (out / "notes.txt").write_text("mine")
    exits = subprocess.check_output([sys.executable, "-c", KILLED_WRITER, *outs], text=True).split()
    assert (int(exits[0]), int(exits[-1])) == (-signal.SIGKILL, 0)

    found = [text_of(out) for out in outs]
    assert found == sorted(found, reverse=True)
    assert set(found) == {"old", "new"}
    for out in outs:
        assert (out / "notes.txt").read_text() == "mine"
        make(out, "next")
        assert text_of(out) == "next"
    assert not [path for path in tmp_path.glob(".*") if path.is_dir()]


def test_an_error_leaves_the_old_output_and_no_staging_folder(tmp_path):
    make(tmp_path / "run", "old")
    with pytest.raises(KeyError), outputs.replacing_folder(tmp_path / "run", "run") as folder:
        (folder / "weights").write_text("half")
        raise KeyError
    assert text_of(tmp_path / "run") == "old"
    assert not folder.exists()


def test_unfinished_work_is_offered_again_when_asked(tmp_path):
    with (
        pytest.raises(KeyboardInterrupt),
        outputs.replacing_folder(tmp_path / "r", "run", True) as f,
    ):
        (f / "checkpoint").write_text("step 50")
        (f / ".checkpoint.clef-0a1b2c3d").write_text("as a kill in the next save leaves")
        raise KeyboardInterrupt
    with outputs.replacing_folder(tmp_path / "r", "run", keep_unfinished=True) as again:
        assert (again / "checkpoint").read_text() == "step 50"
        assert len(list(again.iterdir())) == 1


def test_a_second_writer_is_refused_and_disturbs_nothing(tmp_path):
    with outputs.replacing_folder(tmp_path / "run", "run") as folder:
        (folder / "weights").write_text("first")
        with pytest.raises(ClefError, match="Another Clef command"):
            make(tmp_path / "run", "second")
    assert (tmp_path / "run" / "weights").read_text() == "first"


def test_a_folder_that_clef_did_not_make_as_that_kind_is_left_alone(tmp_path):
    make(tmp_path / "data", "x", kind="dataset")
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "manifest.json").write_text("{}")
    for name in ("data", "thesis"):
        before = sorted((tmp_path / name).iterdir())
        with pytest.raises(ClefError, match="left alone"):
            make(tmp_path / name, "new")
        assert sorted((tmp_path / name).iterdir()) == before


def test_a_file_that_the_user_edited_is_kept_beside_the_new_one(tmp_path):
    make(tmp_path / "run", "old")
    (tmp_path / "run" / "weights").write_text("own")
    make(tmp_path / "run", "new")
    assert (tmp_path / "run" / "weights.kept").read_text() == "own"


def test_the_working_directory_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ClefError, match="working directory"):
        make(".", "new")


def test_missing_truncated_newer_and_other_folders_each_get_their_own_refusal(tmp_path):
    make(tmp_path / "newer", "x", version=2)
    make(tmp_path / "other", "x", kind="dataset")
    make(tmp_path / "cut", "x")
    (tmp_path / "cut" / "manifest.json").write_text(json.dumps({"kind": "run"})[:9])
    causes = {"newer": "Upgrade", "other": "is a dataset", "cut": "cut short", "none": "no run"}
    for name, cause in causes.items():
        with pytest.raises(ClefError, match=cause):
            outputs.read_manifest(tmp_path / name, "run", 1)


def test_the_newest_folder_of_the_kind_is_taken(tmp_path):
    for age, (name, kind) in enumerate([("c", "dataset"), ("a", "run"), ("b", "run")]):
        make(tmp_path / name, "x", kind)
        os.utime(tmp_path / name / "manifest.json", (1000 - age, 1000 - age))
    assert outputs.newest(tmp_path, "run") == tmp_path / "a"
    with pytest.raises(ClefError, match="no study"):
        outputs.newest(tmp_path, "study")


def test_an_input_or_an_unknown_suffix_is_refused_as_output(tmp_path):
    (tmp_path / "events.csv").write_text("x")
    (tmp_path / "link.csv").symlink_to(tmp_path / "events.csv")
    with pytest.raises(ClefError, match="inputs"):
        outputs.check_output(tmp_path / "link.csv", [None, "24", tmp_path / "events.csv"])
    with pytest.raises(ClefError, match=r"\.csv or \.tsv or \.parquet"):
        outputs.check_output(tmp_path / "out.doc")


@pytest.mark.parametrize("form", [pl.DataFrame, pl.LazyFrame])
def test_text_is_never_written_as_a_spreadsheet_formula(form, tmp_path):
    live, plain = ["=1+1", "+SUM(A1)", "-1+1", "-2*A1", "@x"], ["-5", "-1e-3", "+24h", "007", "-"]
    outputs.write_table(form({"=id": live + plain, "value": -1.5}), tmp_path / "out.tsv")
    written = pl.read_csv(tmp_path / "out.tsv", separator="\t").to_dict(as_series=False)
    assert written == {"'=id": [f"'{text}" for text in live] + plain, "value": [-1.5] * 10}


def test_what_a_killed_command_left_of_a_file_goes_when_it_is_next_written(tmp_path):
    out = tmp_path / "forecast [1].csv"
    script = (
        "import os, sys\nfrom clef.outputs import replacing_file\n"
        "with replacing_file(sys.argv[1]) as scratch:\n"
        "    scratch.write_text('private')\n    os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, out], check=False)
    [left] = tmp_path.iterdir()
    with outputs.replacing_file(out) as under_way:
        under_way.write_text("another command's")
        outputs.check_output(out)
        assert under_way.exists() and not left.exists()


def test_a_folder_is_written_where_pathlib_cannot_tell_a_mount(tmp_path, monkeypatch):
    monkeypatch.delattr("pathlib.Path.is_mount")  # it raises on Windows before Python 3.12
    with outputs.replacing_folder(tmp_path / "out", "run") as folder:
        (folder / "part").write_text("whole")
    assert (tmp_path / "out" / "part").read_text() == "whole"
