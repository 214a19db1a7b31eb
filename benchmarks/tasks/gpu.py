"""How fast a fit trains on a GPU, on a simulated ICU cohort."""

import polars as pl

from clef_recipes.simulators import icu
from harness import formats
from harness.rows import Lines, Need, Records, Row, Suite, Table
from harness.workspace import Workspace

STEPS = 1_000
SETTINGS = {
    "The defaults": {},
    "`--precision bf16`": {"precision": "bf16"},
    "`--batch-size 768`, the CPU's default": {"batch_size": 768},
}


def measure(work: Workspace, subjects: int = 50_000) -> Records:
    dataset = work.prepare(icu.simulate(subjects))
    for title, options in SETTINGS.items():
        run = work.fit(dataset, accelerator="cuda", max_steps=STEPS, **options)
        log = pl.read_csv(run.path / "logs" / "forecasts.csv")
        # From the first line to the last, so that start-up is left out.
        seconds, steps = (log[column][-1] - log[column][0] for column in ("seconds", "step"))
        yield {
            "settings": title,
            "batch_size": run.options.batch_size,
            "step_seconds": seconds / steps,
            "relative_mae": log["val_relative_mae"].min(),
        }


def show(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Settings": record["settings"],
            "Batch size": f"{record['batch_size']:,}",
            "One training step": formats.duration(record["step_seconds"]),
            "Validation relative MAE": f"{record['relative_mae']:.3f}",
        }


ROWS = {"gpu": Row(measure, Suite.LONG, Need.GPU)}
TABLES = {"gpu": Table(ROWS, show)}
