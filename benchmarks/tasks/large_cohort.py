"""Time and memory from `prepare` to `predict`, on a simulated cohort and one ten times its size."""

from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table
from harness.timing import CLEF, time_command
from harness.workspace import Workspace

STEPS = 200


def measure(work: Workspace, sizes: tuple[int, ...] = (10_000, 100_000)) -> Records:
    for subjects in sizes:
        raw, data = (work.folder / f"{name}-{subjects}" for name in ("raw", "data"))
        run, forecasts = work.folder / "run", work.folder / "forecasts.parquet"
        time_command(CLEF, "simulate", "icu", "--subjects", subjects, "--out", raw)
        for truth in ("counterfactuals", "plans"):  # which no real cohort has
            (raw / f"{truth}.parquet").unlink()
        costs = {
            "`prepare table`": time_command(CLEF, "prepare", "table", raw, "--out", data),
            f"`fit --max-steps {STEPS}`": work.time_fit(data, max_steps=STEPS),
            "`evaluate`": time_command(CLEF, "evaluate", run),
            "`predict` on the dataset, at two times": time_command(
                CLEF, "predict", run, data, "--at", "+6,+24", "--out", forecasts
            ),
        }
        yield {"subjects": subjects, "costs": costs}


def show(records: list[dict]) -> Lines:
    for command in records[0]["costs"]:
        yield {"Command": command} | {
            f"{record['subjects']:,} subjects": formats.time_and_memory(record["costs"][command])
            for record in records
        }


ROWS = {"large-cohort": Row(measure, Suite.LONG)}
TABLES = {"large-cohort": Table(ROWS, show)}
