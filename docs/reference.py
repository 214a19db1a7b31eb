"""Write commands.md from the command line's own help: `make reference`."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import typer

from clef_cli.main import app

OPENING = """<!-- Written by `make reference`, from the commands' own help. -->

# Commands

`--help` on any command prints its options. An option marked `...` may be repeated. \
With `--json`, standard output holds one JSON document and all else goes to standard error. \
A mistake gives one message and a non-zero exit status."""


def page() -> str:
    every = dict(commands(typer.main.get_command(app), "clef"))
    index = [
        (f"[`{name}`](#{name.replace(' ', '-')})", " ".join(command.help.split("\n\n")[0].split()))
        for name, command in every.items()
    ]
    parts = [OPENING, table(["Command", "Does"], index)]
    for name, command in every.items():
        shown = [parameter for parameter in command.params if not parameter.hidden]
        rows = [(f"`{spelling(one)}`", default(one), one.help or "") for one in shown]
        parts += [f"## {name}", table(["Argument", "Default", "Meaning"], rows)]
    return "\n\n".join(parts) + "\n"


def commands(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in [header, *rows]]
    top, *body = (f"| {line} |" for line in lines)
    return "\n".join([top, "|" + "---|" * len(header), *body])


def spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    choices = type(parameter.default) if isinstance(parameter.default, Enum) else ()
    value = parameter.metavar or "|".join(choices)
    return " ".join(filter(None, [flags, value, "..." * parameter.multiple]))


def default(parameter: Any) -> str:
    value = parameter.default
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if isinstance(value, bool):
        return "on" * value
    return "" if value in (None, (), []) else f"`{value}`"


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page(), encoding="utf-8")
