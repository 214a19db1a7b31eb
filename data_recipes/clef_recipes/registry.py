"""Every source and simulator, by name.

An entry's module is imported only when it is used, so that `clef --help` needs no polars.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from clef.errors import ClefError

if TYPE_CHECKING:
    from clef.tables.standard import Tables


@dataclass(frozen=True)
class Source:
    """A module whose `recipe(raw, ...)` returns `Tables`.

    The module may also define `DEMO`, and `RAW_HELP` to say what `raw` should be. For
    `seqcf build` to read the source, it defines `FOLDER_MARKERS` and `cohort_tables(raw, labs)`.
    """

    module: str  # under clef_recipes.sources
    help: str
    named_after_input: bool = False  # the default dataset takes the input's name, not the source's

    def load(self) -> ModuleType:
        return import_module(f"clef_recipes.sources.{self.module}")


@dataclass(frozen=True)
class Demo:
    """An open sample of a source, which `--demo` downloads."""

    url: str  # of the folder that holds SHA256SUMS.txt
    tables: tuple[str, ...]  # lower-case paths within it, without .csv.gz


@dataclass(frozen=True)
class Simulator:
    """A module whose `simulate(...)`, or other `function`, returns `Tables`."""

    module: str  # under clef_recipes.simulators
    help: str
    next_command: str = "prepare table"  # the command that reads its tables
    function: str = "simulate"

    def load(self) -> ModuleType:
        return import_module(f"clef_recipes.simulators.{self.module}")

    def load_function(self) -> Callable[..., "Tables"]:
        function: Callable[..., Tables] = getattr(self.load(), self.function)
        return function


SOURCES = {
    "eicu": Source("eicu", "The eICU database: one subject for each unit stay."),
    "mimic": Source("mimic", "MIMIC-IV: one subject for each hospital admission."),
    "omop": Source("omop", "The OMOP Common Data Model, 5.3 or 5.4: one subject for each person."),
    "meds": Source("meds", "Any dataset in MEDS, the Medical Event Data Standard."),
    "physionet2012": Source(
        "physionet2012", "The PhysioNet Challenge 2012: one subject for each intensive-care stay."
    ),
    "wot": Source("wot", "A single-cell time course, joined into trajectories by Waddington-OT."),
    "table": Source(
        "table",
        "Your own tables, long or wide, as CSV, TSV, Excel or Parquet.",
        named_after_input=True,
    ),
}
SIMULATORS = {
    "icu": Simulator(
        "icu", "Intensive-care stays with irregular labs, and drugs whose effects are known."
    ),
    "tumour": Simulator(
        "tumour", "The tumour-growth benchmark: daily volumes under chemotherapy and radiotherapy."
    ),
    "cells": Simulator(
        "cells",
        "Cells choosing among four fates, under induced transcription factors.",
        next_command="prepare table --warmup 1",
    ),
    "longcovid": Simulator(
        "longcovid",
        "Coded records of heart failure after COVID-19, with each drug's true effect.",
        next_command="seqcf build",
        function="simulate_with_truth",
    ),
}


def find_source(name: str) -> Source:
    if name not in SOURCES:
        raise ClefError(f"There is no source {name!r}. Use one of: {', '.join(SOURCES)}.")
    return SOURCES[name]
