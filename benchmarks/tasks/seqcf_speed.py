"""CPU time and peak memory of `clef seqcf audit` and `build`, each as a whole command."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table
from harness.timing import CLEF, time_command
from harness.workspace import Workspace
from inputs import cohorts

EVENTS_PER_PATIENT, BATCH = 100, 2_000_000
CODES = pl.Series(
    ["U07.1"] * 20
    + ["I50.9"] * 5
    + ["E11.9", "I10", "N18.3", "N17.9", "glucose", "creatinine", "insulin", "lisinopril"] * 60
    + [f"Z{index}" for index in range(495)]
)
FORMATS = {"parquet": "From Parquet", "csv": "From CSV"}


def measure(work: Workspace, patients: int = 1_000_000, events: int = 50_000_000) -> Records:
    def costs(rows: pl.LazyFrame, command: str, *options: object) -> dict[str, dict]:
        files = {suffix: work.folder / f"input.{suffix}" for suffix in FORMATS}
        rows.sink_parquet(files["parquet"])
        rows.sink_csv(files["csv"])
        return {s: time_command(CLEF, "seqcf", command, files[s], *options) for s in FORMATS}

    small = cohorts.long_covid(2_723)
    large = small.sample(patients, with_replacement=True, seed=0)
    for cohort in (small, large.with_columns(patient_id=pl.int_range(pl.len()))):
        yield {"work": f"`audit` of {len(cohort):,} patients"} | costs(cohort.lazy(), "audit")
    built = costs(random_events(events), "build", "--out", work.folder / "cohort.parquet")
    yield {"work": f"`build` from {events:,} events"} | built


def random_events(count: int) -> pl.LazyFrame:
    """Rows in no order. Half of them belong to a concept of the default study."""

    def batches(*_: object) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(0)
        for start in range(0, count, BATCH):
            size = min(BATCH, count - start)
            yield pl.DataFrame(
                {
                    "subject_id": rng.integers(0, count // EVENTS_PER_PATIENT, size),
                    "time": rng.integers(0, 1500 * 1440, size),
                    "code": CODES.gather(rng.integers(0, len(CODES), size)),
                    "value": rng.integers(1, 200, size).astype(float),
                }
            ).with_columns(time=pl.lit(datetime(2019, 1, 1)) + pl.duration(minutes="time"))

    return register_io_source(batches, schema=next(batches()).schema)


def show(records: list[dict]) -> Lines:
    def cell(cost: dict[str, float]) -> str:
        return f"{formats.duration(cost['cpu_seconds'])}, {formats.gigabytes(cost)}"

    for record in records:
        yield {"Work": record["work"]} | {title: cell(record[s]) for s, title in FORMATS.items()}


ROWS = {"seqcf-large": Row(measure, Suite.LONG)}
TABLES = {"seqcf-large": Table(ROWS, show)}
