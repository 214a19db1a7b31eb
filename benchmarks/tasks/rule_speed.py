"""Time and memory of `edit` with a rule that makes eight decisions."""

from functools import partial

from harness import formats
from harness.rows import Lines, Records, Row, Table, Target
from harness.timing import CLEF, time_call, time_command
from harness.workspace import Workspace
from inputs import cohorts

RULE, TIMES = "give insulin when glucose>160 every 3", "+3,+6,+9,+12,+15,+18,+21,+24"
MOST_SECONDS = {(1, "Python"): 0.2, (1000, "Python"): 20, (1000, "command line"): 20}


def measure(work: Workspace) -> Records:
    dataset = work.cohort("icu")
    run, _ = work.default_fit(dataset)

    def edit(tables: cohorts.Frames) -> object:
        return run.edit(at=TIMES, rule=RULE, **tables).summary

    for subjects, repeats in [(1, 21), (1000, 1), (4000, 0)]:
        tables, case = cohorts.resampled(dataset, subjects), {"subjects": subjects}
        if repeats:
            yield case | {"through": "Python"} | time_call(partial(edit, tables), repeats)
        files = {name: work.folder / f"{name}.parquet" for name in tables}
        for name, table in tables.items():
            table.write_parquet(files[name])
        options = files | {"rule": RULE, "at": TIMES, "out": work.folder / "edited.parquet"}
        words = [options.pop("events"), *(f"--{name}={value}" for name, value in options.items())]
        yield case | {"through": "command line"} | time_command(CLEF, "edit", run.path, *words)


def show(records: list[dict]) -> Lines:
    for record in records:
        limit = MOST_SECONDS.get((record["subjects"], record["through"]))
        yield {
            "Subjects": f"{record['subjects']:,}",
            "Called from": record["through"],
            "Time": formats.duration(record["seconds"]),
            "CPU time": formats.duration(record["cpu_seconds"]),
            "Peak memory": formats.memory(record) if "peak_mb" in record else "",
            "Met": record["seconds"] < limit if limit else "",
        }


ROWS = {"rule": Row(measure)}
TARGET = Target("A rule with 8 decisions", "Under 200 ms for one subject, and 20 s for 1,000")
TABLES = {"rule": Table(ROWS, show, TARGET)}
