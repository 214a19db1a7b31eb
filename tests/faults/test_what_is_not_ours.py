"""No command harms a folder that it did not make, a user's file, or one of its own inputs."""

import os
import shutil
import stat

import polars as pl
import pytest

from clef import outputs, seqcf
from clef.errors import ClefError

FOLDER_WRITERS = [
    "simulate icu --subjects 9",
    "simulate longcovid --subjects 9",
    "simulate cells --subjects 9",
    "prepare table raw",
    "fit dataset {tiny}",
    "tune dataset --trials 1",
    "seqcf fit cohort.csv",
]
PREDICT = "run events.csv --at queries.csv --conditions raw/conditions.parquet"


@pytest.fixture
def work(work):
    pl.read_parquet(work / "raw" / "events.parquet").write_csv(work / "events.csv")
    (work / "queries.csv").write_text("subject_id,time\n1,500\n")
    (work / "thesis").mkdir()
    (work / "thesis" / "manifest.json").write_text('{"kind": "run", "format_version": 1}')
    (work / "link.csv").symlink_to("cohort.csv")
    (work / "hard.csv").hardlink_to(work / "cohort.csv")
    (work / "page.html").symlink_to("run/manifest.json")
    (work / "picture.png").symlink_to("dataset/codes.parquet")
    (work / "alias").symlink_to("study")
    (work / "linked").mkdir()
    (work / "linked" / "events.csv").symlink_to("../events.csv")
    (work / "linked" / "subjects.parquet").symlink_to("../dataset/subjects.parquet")
    (work / "eicu").mkdir()
    (work / "eicu" / "patient.csv").write_text("patientunitstayid\n1\n")
    return work


@pytest.mark.parametrize("line", FOLDER_WRITERS)
def test_a_folder_that_the_command_did_not_make_is_left_alone(line, clef, work, contents):
    before = contents(work)
    assert "left alone" in clef(work, f"{line} --out thesis").refusal()
    assert contents(work) == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prepare table raw --out raw", "--out"),
        ("prepare table raw --out run", "left alone"),
        ("prepare table raw --out .", "working directory"),
        ("prepare table raw --out events.csv", "is a file"),
        ("prepare table raw --out events.csv/dataset", "is a file"),
        ("prepare table events.csv --subjects dataset/subjects.parquet --out dataset", "inputs"),
        ("prepare table linked --out dataset", "inputs"),
        ("fit dataset --out dataset", "inputs"),
        ("fit dataset --moment-model run/logs --out run", "inputs"),
        ("tune dataset --out ./dataset/", "inputs"),
        (f"predict {PREDICT} --out thesis/../events.csv", "inputs"),
        (f"predict {PREDICT} --out raw/conditions.parquet", "inputs"),
        (f"predict {PREDICT} --out run/codes.parquet", "inputs"),
        (f"predict {PREDICT} --out dataset/test/00000.parquet", "a part of"),
        ("predict run dataset --at +6 --out dataset/subjects.parquet", "inputs"),
        (f"edit {PREDICT} --out queries.csv", "inputs"),
        (f"edit {PREDICT} --out new.csv --plot picture.png", "a part of"),
        ("report run --data dataset --out page.html", "inputs"),
        ("report study --out page.html", "a part of"),
        ("spectra dataset --plot picture.png", "a part of"),
        ("seqcf build records --out records/events.parquet", "inputs"),
        ("seqcf build eicu --out eicu/patient.csv", "inputs"),
        ("seqcf build records --study study --out study/cohort.parquet", "a part of"),
        ("seqcf audit cohort.csv --out link.csv", "inputs"),
        ("seqcf audit study/cohort.parquet --counterfactuals link.csv --out cohort.csv", "inputs"),
        ("seqcf cascade link.csv --out hard.csv", "inputs"),
        ("seqcf graph cohort.csv --out ./cohort.csv", "inputs"),
        ("seqcf fit study/cohort.parquet --out alias", "inputs"),
        ("seqcf fit cohort.csv --study alias --out study", "inputs"),
        ("seqcf explain alias --out study/graph.parquet", "inputs"),
        ("seqcf simulate study cohort.csv --give Insulin --out link.csv", "inputs"),
    ],
)
def test_an_input_or_a_stored_file_is_never_the_output(line, cause, clef, work, contents):
    before = contents(work)
    assert cause in clef(work, line).refusal()
    assert contents(work) == before


def test_python_protects_its_inputs_as_the_commands_do(work, contents):
    before = contents(work)
    with pytest.raises(ClefError, match="inputs"):
        seqcf.graph(work / "cohort.csv").save(work / "link.csv")
    with pytest.raises(ClefError, match="inputs"):
        seqcf.fit(work / "study" / "cohort.parquet").save(work / "alias")
    with pytest.raises(ClefError, match="a part of"):
        outputs.write_table(pl.DataFrame({"a": [1]}), work / "run" / "codes.parquet")
    assert contents(work) == before


def test_whatever_a_user_put_in_a_folder_survives_its_replacement(clef, work, contents):
    dataset = work / "dataset"
    (dataset / "empty").mkdir()
    (dataset / "private").mkdir(0o700)
    (dataset / "private" / "ids.csv").write_text("mine")
    (dataset / "train" / "notes.txt").write_text("mine too")
    (dataset / "to_thesis").symlink_to("../thesis")
    (dataset / "dangling").symlink_to("nowhere")
    (dataset / "codes.parquet").write_text("edited")
    shutil.copytree(work / "run", dataset / "run")
    dataset.chmod(0o750)
    thesis, run = contents(work / "thesis"), contents(work / "run")

    clef.succeed(work, "prepare table raw --seed 1 --out dataset")
    kept = {"private/ids.csv": b"mine", "train/notes.txt": b"mine too"}
    assert contents(dataset).items() >= (kept | {"codes.parquet.kept": b"edited"}).items()
    assert (contents(dataset / "to_thesis"), contents(dataset / "run")) == (thesis, run)
    assert (dataset / "empty").is_dir() and (dataset / "dangling").is_symlink()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (dataset, dataset / "private")]
    assert modes == [0o750, 0o700]


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "out.csv")
    with pytest.raises(ClefError, match="Name a file"):
        outputs.write_table(pl.DataFrame({"a": [1]}), pipe)
    assert pipe.is_fifo()
