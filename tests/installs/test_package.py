"""What the package declares, and what its command does before any work begins."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from clef import ClefError, extras

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
ON_PATH = {**os.environ, "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def output(*command, cwd=None, **env):
    return subprocess.run(
        command, env=ON_PATH | env, cwd=cwd, capture_output=True, text=True, check=True
    ).stdout


@pytest.fixture(scope="module")
def providers():
    found = packages_distributions()
    return {module: set(map(canonicalize_name, found[module])) for module in found}


def test_the_dependencies_are_exactly_what_the_code_imports(providers):
    ours = {"clef", "clef_cli", "clef_recipes"}
    graph = grimp.build_graph(
        *ours, include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
    modules = {name.split(".")[0] for name in graph.modules} - ours - sys.stdlib_module_names
    imported = set().union(*(providers[name] for name in modules - extras.EXTRA_OF.keys()))
    part_of_pydantic, used_through_others = {"pydantic-core"}, {"psutil", "pyarrow", "tqdm"}
    assert imported - part_of_pydantic | used_through_others == names(PROJECT["dependencies"])


def test_every_requirement_has_a_lower_bound():
    listed = [lines for extra, lines in EXTRAS.items() if extra != "dev"]
    for lines in [PROJECT["dependencies"], *listed]:
        assert [line for line in lines if ">=" not in line] == []


def test_every_extra_for_users_is_offered_when_it_is_missed():
    assert set(extras.EXTRA_OF.values()) == EXTRAS.keys() - {"dev", "bench"}


@pytest.mark.parametrize("module", extras.EXTRA_OF)
def test_a_missing_package_gets_the_command_that_adds_it_here(module, providers, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ClefError, match=f"This needs the package {module}") as refusal:
        extras.require(module, "This")
    steps = [shlex.split(step) for step in str(refusal.value).split("with: ")[1].split(" && ")]
    assert all(sys.executable in step for step in steps)
    asked = [word for step in steps for word in step if ">=" in word or "==" in word]
    assert set(asked) >= set(EXTRAS[extras.EXTRA_OF[module]])
    assert providers[module] & names(asked)
    assert not names(asked) & {PROJECT["name"], *names(PROJECT["dependencies"])}


def test_an_environment_without_pip_is_told_to_use_uv(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    assert extras.install_command("lab").startswith("uv pip install --python")


def test_the_version_is_the_projects():
    assert output("clef", "--version") == f"clef {PROJECT['version']}\n"


def test_help_loads_no_numerical_library():
    script = (
        "import sys; from clef_cli.main import app; app(['--help'], standalone_mode=False);"
        "print(*sys.modules)"
    )
    loaded = set(output(sys.executable, "-c", script).split())
    assert "clef_cli.fit" in loaded
    assert not loaded & {"torch", "lightning", "polars", "numpy", "scipy", "matplotlib"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("clef pre", {"prepare", "predict"}),
        ("clef seqcf cas", {"cascade"}),
        ("clef fit --enc", {"--encoder"}),
        ("clef fit --encoder x", {"xlstm"}),
    ],
)
def test_the_completion_script_completes_in_bash(typed, offered):
    session = f"""
        eval "$(clef --show-completion)"
        COMP_WORDS=({typed}); COMP_CWORD={len(typed.split()) - 1}
        completer=$(complete -p clef | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        $completer clef; printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    assert set(output("bash", "-c", session).split()) == offered
