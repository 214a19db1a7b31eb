"""Ranking factors, and the other questions about cells, on as many genes as the paper has."""

from functools import partial

import numpy as np

import clef
import clef_recipes
from clef_recipes.simulators import cells as simulator
from harness.rows import Lines, Records, Row, Suite, Table, Target
from harness.timing import CLEF, time_call, time_command
from harness.workspace import Workspace
from tasks.knockouts import QUICK

GENES, FACTORS, DAYS = 1_479, 1_000, 5
MOST_SECONDS, MOST_MEGABYTES = 60, 4_096


def measure(work: Workspace, sizes: tuple[int, ...] = (2_000, 20_000)) -> Records:
    for count in sizes:
        yield from _timed(work, count)


def _timed(work: Workspace, count: int) -> Records:
    data, file = _time_course(count), work.folder / "cells.h5ad"
    data.write_h5ad(file)
    listed = list(data.var_names[:FACTORS])
    path = work.fit(
        clef_recipes.prepare("wot", data, work.folder / "data", factors=listed), **QUICK
    ).path
    questions = {
        "`fates --rank`": ("fates", {"fate": "fate", "rank": "TFA1"}, "csv"),
        "`fates`": ("fates", {"fate": "fate"}, "csv"),
        "`edit --hold`": ("edit", {"at": "+1", "hold": "TFA1=0"}, "h5ad"),
    }
    for name, (command, options, suffix) in questions.items():
        call = partial(getattr(clef.Run.load(path), command), data, **options)
        flags = [f"--{option}={value}" for option, value in options.items()]
        cost = time_command(
            CLEF, command, path, file, *flags, "--out", work.folder / f"out.{suffix}"
        )
        yield {"work": name, "cells": count, "python": time_call(call)["seconds"]} | cost


def _time_course(count: int) -> object:
    """Each simulated cell is measured once, and its fate is its strongest master factor."""
    from anndata import AnnData

    rng = np.random.default_rng(0)
    grown = simulator.Network.draw(GENES, rng).grow(np.full((count, 3 * DAYS), -1), [0])
    day = np.arange(count) % DAYS
    values = grown[np.arange(count), 3 * day]
    fate = np.array(simulator.FACTORS)[simulator.MASTERS][values[:, simulator.MASTERS].argmax(1)]
    data = AnnData(values, {"day": day, "fate": fate})
    data.var_names = [*simulator.FACTORS, *map("G{}".format, range(GENES - len(simulator.FACTORS)))]
    return data


def show(records: list[dict]) -> Lines:
    for record in records:
        is_met = record["seconds"] < MOST_SECONDS and record["peak_mb"] < MOST_MEGABYTES
        yield {
            "Work": record["work"],
            "Cells": f"{record['cells']:,}",
            "In Python": f"{record['python']:.1f} s",
            "By command": f"{record['seconds']:.1f} s",
            "Peak memory": f"{record['peak_mb'] / 1024:.1f} GB",
            "Met": is_met if "rank" in record["work"] else "",
        }


ROWS = {"ranking": Row(measure, Suite.LONG)}
TABLES = {"ranking": Table(ROWS, show, Target("Ranking 1,000 factors", "Under a minute and 4 GB"))}
