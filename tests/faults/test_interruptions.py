"""Kills, full disks and rival commands, against real processes."""

import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from clef import outputs

# Each writes over what the `made` fixture left in the folder of its kind.
WRITERS = {
    "prepare": ("dataset", "prepare table {made}/raw --seed 1"),
    "fit": ("run", "fit {made}/dataset {{tiny}} --seed 1"),
    "tune": ("run", "tune {made}/dataset --trials 1 --devices 1 --max-steps 2 --seed 1"),
    "seqcf fit": ("study", "seqcf fit {made}/cohort.csv --seed 1"),
}
TIMED = ("logs/", "tuning/trials.csv", ".clef-files.json")  # these record how long the work took


@dataclass
class Writer:
    kind: str
    line: str
    made: Path
    contents: object
    old: dict = None
    new: dict = None
    changes: list = None

    def place(self, folder):
        """A folder with the old output in it, and in that a file of the user's."""
        shutil.copytree(self.made / self.kind, folder / "out")
        (folder / "out" / "notes.txt").write_text("mine")
        return folder

    def output(self, folder):
        """What the next command finds there, once it has checked every file."""
        outputs.read_manifest(folder / "out", self.kind, 99)
        files = self.contents(folder / "out")
        return {name: None if name.startswith(TIMED) else files[name] for name in files}


@pytest.fixture(scope="module", params=WRITERS)
def writer(request, clef, made, contents, tmp_path_factory):
    kind, line = WRITERS[request.param]
    writer = Writer(kind, line.format(made=made) + " --out out", made, contents)
    folder = writer.place(tmp_path_factory.mktemp("unharmed"))
    writer.old = writer.output(folder)
    writer.changes = clef.succeed(folder, writer.line).changes
    writer.new = writer.output(folder)
    assert writer.old != writer.new
    assert writer.new["notes.txt"] == b"mine"
    return writer


def test_a_kill_at_any_stage_leaves_the_old_output_or_the_new(writer, clef, tmp_path):
    swap = next(n for n, change in enumerate(writer.changes) if change.endswith("-previous"))
    points = [*np.linspace(0, swap, 4, dtype=int)[1:].tolist(), swap + 1, swap + 4]
    for point in points:
        folder = writer.place(tmp_path / str(point))
        assert clef(folder, writer.line, kill_at=point).code == -signal.SIGKILL
        assert writer.output(folder) == (writer.new if point > swap + 1 else writer.old), point
    clef.succeed(folder := tmp_path / str(points[1]), writer.line)
    assert writer.output(folder) == writer.new


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_output(writer, clef, tmp_path):
    folder = writer.place(tmp_path)
    assert clef(folder, writer.line, room=3_000, fatal=True).code == -signal.SIGXFSZ
    assert writer.output(folder) == writer.old


def test_a_full_disk_gives_one_message_and_costs_nothing(writer, clef, tmp_path):
    folder = writer.place(tmp_path)
    largest = max(len(content or "") for content in writer.new.values())
    for room in (0, largest - 1):
        message = clef(folder, writer.line, room=room).refusal()
        assert "out" in message and "space" in message
        assert writer.output(folder) == writer.old
    clef.succeed(folder, writer.line)
    assert writer.output(folder) == writer.new


def test_a_folder_that_is_being_written_is_refused_to_a_second_command(writer, clef, tmp_path):
    folder = writer.place(tmp_path)
    with pytest.raises(KeyError), outputs.replacing_folder(folder / "out", writer.kind) as staging:
        (staging / "part").write_text("the first command's")
        assert "Another Clef command" in clef(folder, writer.line).refusal()
        assert [file.name for file in staging.iterdir()] == ["part"]
        raise KeyError
    assert writer.output(folder) == writer.old


def test_commands_that_race_for_one_folder_leave_the_whole_work_of_one(clef, work, contents):
    lines = [f"prepare table raw --seed {seed} --out {{}}" for seed in range(3)]
    for seed, line in enumerate(lines):
        clef.succeed(work, line.format(f"alone{seed}"))
    results = clef.together(work, [line.format("dataset") for line in lines])
    winners = [contents(work / f"alone{n}") for n, result in enumerate(results) if not result.code]
    assert contents(work / "dataset") in winners
    assert all("Another Clef" in result.refusal() for result in results if result.code)


@pytest.mark.parametrize(
    "line",
    [
        "simulate icu --subjects 30 --out raw",
        "predict run raw/events.parquet --at +6 --out old.csv",
        "edit run raw/events.parquet --at +6 --scale glucose=2 --out old.parquet",
        "predict run raw/events.parquet --at +6 --out old.h5ad",
        "seqcf graph cohort.csv --out old.graphml",
        "seqcf audit cohort.csv --plot old.png",
        "seqcf audit cohort.csv --plot old.pdf",
        "seqcf build records --out old.parquet",
        "seqcf build coded.csv --out old.parquet",
    ],
)
def test_a_full_disk_keeps_the_old_file_whichever_library_writes(line, clef, work, contents):
    if not (out := work / line.split()[-1]).exists():
        out.write_text("old")
    pl.read_parquet(work / "records" / "conditions.parquet").write_csv(work / "coded.csv")
    before = contents(work)
    assert "no room" in clef(work, line, room=500).refusal()
    assert contents(work) == before


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_is_explained_at_whichever_byte_the_room_runs_out(suffix, clef, work):
    line = f"seqcf audit cohort.csv --out new{suffix}"
    clef.succeed(work, line)
    size = (work / f"new{suffix}").stat().st_size
    for room in (size // 3, size - 40, size - 1):
        assert "no room" in clef(work, line, room=room).refusal()
        assert (work / f"new{suffix}").stat().st_size == size


@pytest.mark.parametrize("rate", ["1e30", "300"])
def test_a_diverged_fit_fails_and_keeps_the_old_run(rate, clef, work, contents):
    before = contents(work / "run")
    line = f"fit dataset {{tiny}} --max-steps 25 --learning-rate {rate} --out run"
    assert "diverged" in clef(work, line).refusal()
    assert contents(work / "run") == before
