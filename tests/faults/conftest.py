import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

TINY = "--max-steps 2 --members 1 --width 16 --layers 1 --batch-size 64"
MAKE = [
    "simulate icu --subjects 24 --out raw",
    "simulate longcovid --subjects 200 --out records",
    "prepare table raw --out dataset",
    "fit dataset {tiny} --out run",
    "seqcf build records --out cohort.csv",
    "seqcf fit cohort.csv --out study",
]


@dataclass
class Result:
    code: int
    stderr: str
    changes: list[str]

    def refusal(self):
        """The one message of a command that failed as it should."""
        assert (self.code, self.stderr.count("Error: ")) == (1, 1), self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self.stderr.partition("Error: ")[2]


@dataclass
class Commands:
    forker: subprocess.Popen

    def __call__(self, cwd, line, **fault):
        return self.together(cwd, [line], **fault)[0]

    def together(self, cwd, lines, **fault):
        words = [line.format(tiny=TINY).split() for line in lines]
        jobs = [{"cwd": str(cwd), "words": each, **fault} for each in words]
        print(json.dumps(jobs), file=self.forker.stdin, flush=True)
        return [Result(**result) for result in json.loads(self.forker.stdout.readline())]

    def succeed(self, cwd, line):
        result = self(cwd, line)
        assert result.code == 0, result.stderr
        return result


@pytest.fixture(scope="session")
def clef():
    if sys.platform != "linux":
        pytest.skip("forking after the imports is safe only on Linux")
    script, quiet = Path(__file__).with_name("forker.py"), os.environ | {"OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], env=quiet, **pipes) as forker:
        yield Commands(forker)


@pytest.fixture(scope="session")
def made(clef, tmp_path_factory):
    """One of everything, each under the name of its kind."""
    folder = tmp_path_factory.mktemp("made")
    for line in MAKE:
        clef.succeed(folder, line)
    return folder


@pytest.fixture
def work(made, tmp_path):
    return shutil.copytree(made, tmp_path / "work")


@pytest.fixture(scope="session")
def contents():
    def read(folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        return {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in files
            if not path.name.endswith("lock")
        }

    return read
