"""Wall time of the command line, of a default fit, and of edits with the run loaded."""

from functools import partial

import clef
from harness import formats
from harness.rows import Records, Row, Suite, Table
from harness.timing import CLEF, time_call, time_command
from harness.workspace import Workspace
from inputs import cohorts

TIMES = [f"+{hours}" for hours in range(3, 33, 3)]


def measure(work: Workspace, most_subjects: int = 10_000) -> Records:
    helps = [time_command(CLEF, "--help") for _ in range(9)]
    yield {"work": "`clef --help`"} | min(helps, key=lambda cost: cost["seconds"])
    name = cohorts.for_timing()
    dataset = work.cohort(name)
    yield {"work": f"`clef fit`, {cohorts.TITLES[name]}"} | work.time_fit(dataset.path)
    run = clef.Run.load(work.folder / "run")
    drug = clef.Give(run.codes.filter(run.codes["code"].str.ends_with("insulin"))["code"][0], "+0")

    def edit(tables: dict) -> object:
        return run.edit(at=TIMES, give=drug, **tables).table

    for subjects, repeats in [(1, 101), (most_subjects, 3)]:
        cost = time_call(partial(edit, cohorts.resampled(dataset, subjects)), repeats)
        yield {"work": f"`run.edit` at {len(TIMES)} times, for a cohort of {subjects:,}"} | cost


ROWS = {"commands": Row(measure, Suite.LONG)}
TABLES = {"commands": Table(ROWS, formats.costs)}
