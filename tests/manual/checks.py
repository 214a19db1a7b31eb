"""What can be known of a command without running it."""

import re
import subprocess
import tomllib
from functools import cache

import typer

from clef.extras import MOMENTFM
from clef_cli.main import app

from .pages import ROOT

CLEF = typer.main.get_command(app)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def options_in(words):
    return {word.split("=")[0] for word in words if re.match(r"--\w", word)}


def options_of(command):
    """With those of the commands under it."""
    own = {name for option in command.params for name in option.opts + option.secondary_opts}
    return own.union({"--help"}, *map(options_of, getattr(command, "commands", {}).values()))


def check_clef(words):
    command, rest = CLEF, list(words)
    while hasattr(command, "commands") and rest and re.fullmatch("[a-z]+", rest[0]):
        assert rest[0] in command.commands, f"clef has no command {' '.join(words)}"
        command = command.commands[rest.pop(0)]
    assert options_in(rest) <= options_of(command), f"clef {' '.join(words)}"


def check_pip(words):
    assert words[0] == "install"
    for wanted in (word for word in words[1:] if not word.startswith("-")):
        ours = re.fullmatch(r"\.(?:\[(.*)\])?", wanted)
        assert ours or wanted in (MOMENTFM, "constraints.txt"), f"Can't check {wanted}"
        if ours and ours[1]:
            assert set(ours[1].split(",")) <= PROJECT["optional-dependencies"].keys()


def check_script(words):
    """The script exists, and its source has each option, as a flag or as a Typer parameter."""
    source = (ROOT / words[0]).read_text(encoding="utf-8")
    for option in options_in(words) - {"--help"}:
        parameter = option.removeprefix("--").removeprefix("no-").replace("-", "_")
        assert option in source or f"{parameter}:" in source, f"{words[0]} has no {option}"


@cache
def recipe(*targets):
    """The shell lines that make would run in a fresh clone."""
    command = ["make", "--dry-run", "--always-make", "--no-print-directory", *targets]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
