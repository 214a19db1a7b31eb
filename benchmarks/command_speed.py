"""Wall time of the command line, of a default fit, and of edits with the run loaded."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import clef
import cohorts
from timing import CLEF, time_call, time_command

TIMES = [f"+{hours}" for hours in range(3, 33, 3)]


def measure(scratch: Path) -> Iterator[dict]:
    helps = [time_command(CLEF, "--help") for _ in range(9)]
    yield {"work": "`clef --help`"} | min(helps, key=lambda cost: cost["seconds"])
    dataset = cohorts.prepared(cohorts.labs(), scratch / "data")
    fitting = time_command(CLEF, "fit", dataset.path, "--out", scratch / "run")
    yield {"work": f"`clef fit` on `{cohorts.labs()}`"} | fitting
    run = clef.Run.load(scratch / "run")
    drug = clef.Give(run.codes.filter(run.codes["code"].str.ends_with("insulin"))["code"][0], "+0")

    def edit(tables: dict) -> object:
        return run.edit(at=TIMES, give=drug, **tables).table

    for subjects, repeats in [(1, 101), (10_000, 3)]:
        cost = time_call(partial(edit, cohorts.resampled(dataset, subjects)), repeats)
        yield {"work": f"`run.edit` at {len(TIMES)} times, for a cohort of {subjects:,}"} | cost
