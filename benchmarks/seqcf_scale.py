"""Time and peak memory of `clef seqcf audit` and `build`, each as a whole command.

python benchmarks/seqcf_scale.py [--events 50000000] [--patients 1000000] [--csv]
"""

import argparse
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from clef import seqcf
from clef_recipes.simulators import longcovid
from timing import CLEF, time_command

EVENTS_PER_PATIENT, BATCH = 100, 2_000_000
CODES = pl.Series(
    ["U07.1"] * 20
    + ["I50.9"] * 5
    + ["E11.9", "I10", "N18.3", "N17.9", "glucose", "creatinine", "insulin", "lisinopril"] * 60
    + [f"Z{index}" for index in range(495)]
)


def write_events(path, count):
    """Rows in no order. Half of them belong to a concept of the default study."""

    def batches(*_):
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

    events = register_io_source(batches, schema=next(batches()).schema)
    events.sink_csv(path) if path.suffix == ".csv" else events.sink_parquet(path)


def write_cohorts(folder, patients):
    tables = longcovid.simulate(2_723)
    small = seqcf.build([tables.events, tables.conditions], tables.subjects).cohort
    large = small.sample(patients, with_replacement=True, seed=0)
    large = large.with_columns(patient_id=pl.int_range(pl.len()))
    for name, cohort in (("small", small), ("large", large)):
        cohort.write_parquet(folder / f"{name}.parquet")
        cohort.write_csv(folder / f"{name}.csv")


def measure(title, *arguments):
    cost = time_command(CLEF, "seqcf", *arguments)
    print(
        f"{title:38} {cost['seconds']:6.2f} s, {cost['cpu_seconds']:6.2f} s "
        f"of CPU, {cost['peak_mb'] / 1024:.2f} GB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000_000)
    parser.add_argument("--patients", type=int, default=1_000_000)
    parser.add_argument("--csv", action="store_true", help="give build its events as CSV")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        events = folder / f"events.{'csv' if options.csv else 'parquet'}"
        write_cohorts(folder, options.patients)
        write_events(events, options.events)
        for name, patients in (("small", 2_723), ("large", options.patients)):
            for suffix in ("parquet", "csv"):
                measure(
                    f"audit, {patients:,} patients, {suffix}", "audit", folder / f"{name}.{suffix}"
                )
        title = f"build, {options.events:,} events, {events.suffix[1:]}"
        measure(title, "build", events, "--out", folder / "cohort.parquet")


if __name__ == "__main__":
    main()
