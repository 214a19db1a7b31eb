"""Installs into new environments outside the checkout. They download: `make test-installs`."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pytest

pytestmark = pytest.mark.clean_install
ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ASKED = "run raw/events.parquet --conditions raw/conditions.parquet --at +2,+6"
WORK = f"""
    simulate icu --subjects 100 --out raw
    prepare table raw --out data/icu
    fit --encoder xlstm --mode delayed --max-steps 20 --out run
    tune --trials 2 --max-steps 5 --out tuned
    predict {ASKED} --out forecast.csv
    edit {ASKED} --give insulin@+0 --out edited.csv --plot edited.png
    report run --out run.html
    prepare table raw.xlsx --out data/sheet
    simulate longcovid --subjects 2000 --out covid
    seqcf build covid --out cohort.parquet
    seqcf audit cohort.parquet
    seqcf graph cohort.parquet --out graph.graphml
    seqcf fit cohort.parquet --out study
    seqcf explain study cohort.parquet --out plans.csv
    seqcf simulate study cohort.parquet --give Insulin --out effects.csv
    report study --out study.html
"""


def wheel(folder):
    build = ["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT]
    subprocess.run([sys.executable, *build], check=True)
    return [*folder.glob("*.whl")]


def git_url(_):
    """What is committed."""
    return [f"git+{ROOT.as_uri()}"]


def oldest_dependencies(folder):
    """Each at its lower bound, but for torch, which constraints.txt fixes."""
    lines = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["lab"]
    pins = [line.replace(">=", "==") for line in lines if not line.startswith("torch>")]
    return wheel(folder) + pins


class Environment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        subprocess.run([sys.executable, "-m", "venv", self.bin.parent], check=True)
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def start(self, program, *words):
        return subprocess.Popen(
            [self.bin / program, *words],
            cwd=self.folder,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, program, *words):
        with self.start(program, *words) as process:
            printed = process.stdout.read()
        assert process.returncode == 0, printed
        return printed


def fetched_from_the_lab(environment, paths):
    """Each path's content, after following the lab's own advice if it lacks its extra."""
    with environment.start("clef", "lab", "run", "study", "--port", "0") as lab:
        try:
            for line in lab.stdout:
                if "Add it with: " in line:
                    environment.run(*shlex.split(line.split("Add it with: ")[1]))
                    return fetched_from_the_lab(environment, paths)
                if address := re.search(r"http://\S+/", line):
                    direct = build_opener(ProxyHandler({}))
                    return [direct.open(address[0] + path, timeout=120).read() for path in paths]
                print(line)
        finally:
            lab.terminate()
    pytest.fail("The lab did not start")


@pytest.mark.parametrize("source", [wheel, git_url, oldest_dependencies])
def test_a_clean_install_does_the_whole_job(source, tmp_path):
    clean = Environment(tmp_path)
    pins = ["--constraint", ROOT / "constraints.txt"]
    clean.run("pip", "install", "--quiet", "--no-compile", *pins, *source(tmp_path / "dist"))
    installed = {row["name"] for row in json.loads(clean.run("pip", "list", "--format=json"))}
    assert not installed & {"pandas", "transformers", "anndata"}
    for package in ("clef", "clef_recipes"):
        assert any(tmp_path.glob(f"venv/lib/*/site-packages/{package}/py.typed"))
    assert clean.run("clef", "--version") == f"clef {PROJECT['version']}\n"

    labs = pl.select(subject_id=pl.int_range(60) // 6, time=pl.int_range(60), na=pl.int_range(60))
    labs.write_excel(tmp_path / "raw.xlsx")
    for line in WORK.strip().splitlines():
        clean.run("clef", *line.split())
    for table in ("forecast", "edited", "plans", "effects"):
        assert pl.read_csv(tmp_path / f"{table}.csv").height
    page, script, charts = fetched_from_the_lab(clean, ["", "main.js", "runs/trajectory.js"])
    assert b"main.js" in page and script and charts
