"""Someone who types a page's blocks in order, in a folder of their own."""

import ast
import re
import runpy
import shlex
import sys
from contextlib import redirect_stdout
from itertools import dropwhile, groupby, pairwise
from pathlib import Path
from unittest.mock import patch

import clef
from clef import seqcf
from clef_cli.main import main

from .checks import check_clef, check_pip, check_script, recipe
from .pages import ROOT
from .props import VARIABLES

LAUNCHERS = ("torchrun", "srun")
# Setting up an environment, and the checks that are running this test.
NOT_OURS = ("touch", "ruff", "mypy", "pytest", "lint-imports")


class Reader:
    def __init__(self, props):
        self.props, self.names, self.last_run = props, {}, "runs/icu"

    def follow(self, block):
        ways = {"sh": self.shell, "python": self.python, "toml": self.study, "text": str}
        assert block.language in ways, f"Mark the block at {block.place} as one of {[*ways]}"
        try:
            ways[block.language](block.text)
        except Exception as error:
            error.add_note(f"in the block at {block.place}")
            raise

    def furnish(self, name):
        self.props.furnish(name, Path.cwd())

    def study(self, text):
        """Save it under the name in its first line's comment, if it has one."""
        named = re.match(r"# (\S+\.toml)\n", text)
        path = Path(named[1] if named else "page.toml")
        path.write_text(text, encoding="utf-8")
        seqcf.load_study(path)

    def python(self, text):
        nodes = list(ast.walk(ast.parse(text)))
        outputs = {n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "out"}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in outputs:
                self.furnish(str(node.value))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        defined = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        for name in {name.id for name in names} - defined - self.names.keys():
            if name == "run":
                self.furnish(self.last_run)
                self.names[name] = clef.Run.load(self.last_run)
            elif name in VARIABLES:
                self.names[name] = VARIABLES[name](self.props)
        exec(text, self.names)

    def shell(self, text):
        for line in text.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            for joins, command in groupby(words, lambda word: word == "&&"):
                if not joins:
                    print("$", line)
                    self.command(*dropwhile(lambda word: re.match(r"[A-Z_]+=", word), command))

    def command(self, program, *words):
        program = Path(program).name or program
        if ">" in words:
            with Path(words[-1]).open("w", encoding="utf-8") as file, redirect_stdout(file):
                self.command(program, *words[:-2])
            return
        match program, words:
            case "clef", ("simulate", world, *_) if "--subjects" not in words:
                self.command(
                    program, *words, "--subjects", "3000" if world == "longcovid" else "200"
                )
            case "clef", _:
                self.execute("clef", main, words)
            case "make", _:
                self.shell(recipe(*words))
            case "pip", _:
                check_pip(words)
            case "python", (script, *options) if script.startswith("examples/"):
                self.execute(
                    script, lambda: runpy.run_path(ROOT / script, None, "__main__"), options
                )
            case "python", (script, *_) if script.endswith(".py"):
                check_script(words)
            case _, ("-m", "venv", _):
                pass
            case ".", (".venv/bin/activate",):
                pass
            case "sbatch", (script, *_):
                self.shell((ROOT / script).read_text(encoding="utf-8"))
            case _ if program in LAUNCHERS:
                start = next(at for at, word in enumerate(words) if word in ("clef", "clef_cli"))
                check_clef(words[start + 1 :])
            case _:
                assert program in NOT_OURS, f"The manual's tests can't run or check {program}"

    def execute(self, program, start, words):
        for before, word in pairwise(["", *words]):
            if before != "--out":
                self.furnish(word)
            if word.startswith("runs/"):
                self.last_run = word
        if words[0] in ("fit", "tune", "spectra") and not Path("data").is_dir():
            self.furnish("data/icu")  # DATA was left out, and means the newest
        with patch.object(sys, "argv", [program, *words]):
            try:
                start()
            except SystemExit as stopped:
                assert not stopped.code, f"{program} {shlex.join(words)} failed: {stopped.code}"
