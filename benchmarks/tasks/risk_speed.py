"""Wall time of `risk`, with the run loaded and as a whole command."""

from functools import partial

from harness import formats
from harness.rows import Lines, Records, Row, Table, Target
from harness.timing import CLEF, time_call, time_command
from harness.workspace import Workspace
from inputs import cohorts
from tasks.command_speed import TIMES

EVENT = "potassium<3.5 or creatinine>=last+0.3"
MOST_SECONDS = {(1, "Python"): 0.05, (10_000, "Python"): 15, (10_000, "command line"): 15}


def measure(work: Workspace) -> Records:
    dataset = work.cohort(cohorts.for_timing())
    run, _ = work.default_fit(dataset)

    def risk(tables: cohorts.Frames) -> object:
        return run.risk(at=TIMES, event=[EVENT], **tables).table

    for subjects, repeats in [(1, 101), (10_000, 2)]:
        tables = cohorts.resampled(dataset, subjects)
        case = {"data": cohorts.for_timing(), "subjects": subjects}
        yield case | {"through": "Python"} | time_call(partial(risk, tables), repeats)

        files = {name: work.folder / f"{name}.parquet" for name in tables}
        for name, table in tables.items():
            table.write_parquet(files[name])
        options = {"event": EVENT, "at": ",".join(TIMES), "out": work.folder / "risk.parquet"}
        events = files.pop("events")
        flags = (f"--{name}={value}" for name, value in (files | options).items())
        yield (
            case
            | {"through": "command line"}
            | time_command(CLEF, "risk", run.path, events, *flags)
        )


def show(records: list[dict]) -> Lines:
    for record in records:
        limit = MOST_SECONDS.get((record["subjects"], record["through"]))
        yield {
            "Subjects": f"{record['subjects']:,}",
            "Data": cohorts.TITLES[record["data"]],
            "Called from": record["through"],
            "Time": formats.duration(record["seconds"]),
            "Met": record["seconds"] < limit if limit else "",
        }


ROWS = {"risk": Row(measure)}
TABLES = {
    "risk": Table(ROWS, show, Target("`risk`", "Under 50 ms for one subject, and 15 s for 10,000"))
}
