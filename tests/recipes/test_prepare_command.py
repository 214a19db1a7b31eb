import json
import resource
import subprocess
import sys

import pytest

from clef.datasets.dataset import Dataset
from clef_recipes import prepare

EVENTS = "subject_id,time,variable,value\n" + "".join(
    f"{subject},{time},ph,{7 + (subject + time) % 5 / 10}\n"
    for subject in range(20)
    for time in range(6)
)
MAIN = """
import atexit, sys
from clef_cli.main import main
atexit.register(lambda: "torch" in sys.modules and print("torch was imported"))
main()
"""


@pytest.fixture
def clef(tmp_path):
    def run(*arguments, **options):
        command = [sys.executable, "-c", MAIN, "prepare", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)

    return run


def test_json_is_all_that_is_printed_and_torch_is_never_imported(clef, raw, tmp_path):
    result = clef("table", raw({"labs.csv": EVENTS}) / "labs.csv", "--json")
    report = json.loads(result.stdout)
    assert report["splits"]["train"] == {"subjects": 14, "steps": 84}
    assert Dataset.open(tmp_path / "data" / "labs").fingerprint == report["fingerprint"]


def test_without_files_it_says_where_they_go_and_offers_the_demo(clef):
    result = clef("eicu")
    assert result.returncode == 1
    assert "data/raw/eicu" in result.stderr
    assert "--demo" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_mistake_or_a_full_disk_gives_one_message_and_spares_the_old_dataset(clef, raw, tmp_path):
    folder = raw({"good.csv": EVENTS, "bad.csv": EVENTS + "1,9,ph,high\n" * 20})
    old = prepare("table", folder / "good.csv", tmp_path / "d", seed=1)

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    mistaken = clef("table", folder / "bad.csv", "--out", "d")
    cramped = clef("table", folder / "good.csv", "--out", "d", preexec_fn=little_room)
    for result, cause in ((mistaken, "holds 'high'"), (cramped, "too large")):
        assert result.returncode == 1
        assert cause in result.stderr
        assert len(result.stderr.splitlines()) == 1
    assert Dataset.open(old.path).tables().subjects.collect().equals(old.subjects)
