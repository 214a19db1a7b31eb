"""The reference pages say what the code does."""

import inspect
import re
import runpy
import tomllib
from fnmatch import fnmatch
from functools import reduce

import pytest

import clef
import clef_recipes
from clef import limits, seqcf
from clef.effects.table import EffectTable
from clef.evaluation.evaluate import Evaluation
from clef.inference.dose_finding import DoseChoice
from clef.inference.fates import Fates
from clef.inference.ranking import Ranking
from clef.inference.results import Edited, Prediction
from clef.inference.risks import Risk
from clef.outputs import read_manifest

from .checks import PROJECT
from .pages import ROOT, page

PACKAGES = {"clef": clef, "clef_recipes": clef_recipes, "seqcf": seqcf}
OWNERS = PACKAGES | {
    "dataset": clef.Dataset,
    "run": clef.Run,
    "forecast": Prediction,
    "edited": Edited,
    "choice": DoseChoice,
    "risk": Risk,
    "fates": Fates,
    "ranking": Ranking,
    "effects": EffectTable,
    "scores": Evaluation,
    "fitted": seqcf.FittedStudy,
}


def first_column(text):
    """What stands in backticks in the first column of each table."""
    cells = re.findall(r"^\| (.*?) \|", text, re.MULTILINE)
    return [span for cell in cells for span in re.findall("`(.*?)`", cell)]


def parameters(function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<\w+\.\w+: ('\w+')>", r"\1", str(inspect.Signature(bare)))


def test_the_commands_page_is_what_make_reference_writes():
    written = runpy.run_path(ROOT / "docs" / "reference.py")["page"]()
    assert page("commands.md").text == written, "Run make reference"


def test_the_python_page_has_every_public_name():
    listed = {".".join(re.split(r"[.(]", span)[:2]) for span in page("python.md").spans}
    public = {f"{name}.{member}" for name in PACKAGES for member in PACKAGES[name].__all__}
    public |= {f"run.{name}" for name in vars(clef.Run) if not name.startswith("_")}
    assert public - listed == {"run.load"}  # listed as clef.Run.load


def test_the_python_pages_names_exist_with_those_parameters():
    for span in first_column(page("python.md").text):
        name, is_call, _ = span.partition("(")
        owner, *path, member = name.split(".")
        holder = reduce(getattr, path, OWNERS[owner])
        if is_call:
            assert span == name + parameters(getattr(holder, member))
        else:
            assert hasattr(holder, member) or member in holder.__dataclass_fields__
            assert not inspect.isfunction(getattr(holder, member, None)), f"{name} is called"


@pytest.mark.parametrize(
    ("kind", "made"),
    [
        ("dataset", ["data/icu", "data/wot"]),
        ("run", ["runs/icu", "runs/tuned", "runs/moment", "runs/wot"]),
        ("tuning", ["runs/tuned.trials"]),
        ("study", ["study"]),
    ],
)
def test_the_formats_page_lists_exactly_a_folders_files(kind, made, props, room):
    listed, files = first_column(page("formats.md").section(kind.title())), set()
    for folder in (props[name] for name in made):
        read_manifest(folder, kind, version={"tuning": 1, "run": 3}.get(kind, 2))
        shown = (path for path in folder.rglob("[!.]*") if path.is_file())
        files |= {path.relative_to(folder).as_posix() for path in shown}
    assert [file for file in files if not any(fnmatch(file, name) for name in listed)] == []
    assert [name for name in listed if not any(fnmatch(file, name) for file in files)] == []


def test_the_formats_page_states_every_limit():
    stated = re.findall(r"\| (.*) \| ([\d,]+) \|", page("formats.md").section("Limits"))
    kept = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert stated == [(limit.counted, f"{limit.most:,}") for limit in kept]


def test_the_architecture_page_lists_the_layers_that_are_checked():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (checked,) = (
        one["layers"] for one in contracts["contracts"] if one.get("containers") == ["clef"]
    )
    listed = first_column(page("architecture.md").section("The library's layers"))
    assert listed == re.findall(r"\w+", " ".join(checked))


def test_the_install_page_lists_every_extra_for_users():
    listed = first_column(page("install.md").section("Extras"))
    assert set(listed) == PROJECT["optional-dependencies"].keys() - {"dev", "bench"}
