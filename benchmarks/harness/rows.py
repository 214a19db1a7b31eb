"""A row is one measurement that the runner can make, and a table shows some rows' records."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.workspace import Workspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RESULTS = Path(__file__).parents[1] / "results.json"

Records = Iterator[dict]
Lines = Iterator[dict[str, object]]  # of a table, each from a column's heading to its cell
Results = dict[str, dict]  # from a row's name to its `seconds`, `setting` and `records`


def browser() -> str | None:
    return shutil.which(os.environ.get("CLEF_BROWSER", "chromium"))


class Need(StrEnum):
    """What a row can't run without. The value tells the user why it was skipped."""

    REAL_DATA = "CLEF_TEST_DATA is not set"
    BROWSER = "chromium is not installed, and CLEF_BROWSER names no other"
    GPU = "--gpu was not given"


class Suite(Enum):
    SHORT = auto()  # make bench
    STAND_IN = auto()  # make bench, where there is no real data
    LONG = auto()  # make bench-full, which runs the others too


class Row(NamedTuple):
    measure: Callable[[Workspace], Iterable[dict]]
    suite: Suite = Suite.SHORT
    needs: Need | None = None


class Target(NamedTuple):
    """A table with a target has a column `Met`, which is empty on lines that are not judged."""

    work: str
    goal: str


class Table(NamedTuple):
    rows: Iterable[str]
    show: Callable[[list[dict]], Lines]
    target: Target | None = None
    plot: "Callable[[list[dict]], Figure] | None" = None

    def records(self, results: Results) -> list[dict]:
        return [record for row in self.rows if row in results for record in results[row]["records"]]

    def lines(self, results: Results) -> list[dict[str, object]]:
        records = self.records(results)
        return list(self.show(records)) if records else []


def read_results(path: Path = RESULTS) -> Results:
    return json.loads(path.read_text()) if path.exists() else {}
