"""What `clef tune` costs with no options, and what it gains over a default fit."""

import time

import clef
from harness import formats
from harness.rows import Lines, Need, Records, Row, Suite, Table
from harness.workspace import Workspace


def measure(work: Workspace, **search: object) -> Records:
    dataset, began = work.cohort("eicu-labs"), time.perf_counter()
    tuned = clef.tune(dataset, out=work.folder / "tuned", **search, **work.options)
    seconds = time.perf_counter() - began
    yield {"seconds": seconds} | {
        name: {split: run.evaluate(split).relative_mae for split in ("val", "test")}
        for name, run in [("tuned", tuned), ("default", work.fit(dataset))]
    }


def show(records: list[dict]) -> Lines:
    for record in records:
        yield {"Time to tune": formats.duration(record["seconds"])} | {
            f"{title}: {name}": f"{record[name][split]:.3f}"
            for split, title in [("val", "Validation"), ("test", "Test")]
            for name in ("default", "tuned")
        }


ROWS = {"tune": Row(measure, Suite.LONG, Need.REAL_DATA)}
TABLES = {"tune": Table(ROWS, show)}
