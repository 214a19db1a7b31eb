"""Run Clef and its peers on the same work, and write the figures into docs/benchmarks.md.

    python benchmarks/run.py [ROW]... [--full] [--threads N] [--print-only]

Real cohorts are read from the folder in CLEF_TEST_DATA. Each row's figures replace that row's in
benchmarks/results.json as soon as it ends, and the other rows' are kept.
"""

import argparse
import json
import logging
import os
import platform
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cohorts
import page
import result_tables
from clef.outputs import replacing_file
from scenarios import FORECASTING

RESULTS = Path(__file__).with_name("results.json")
PACKAGES = (
    *("clef-trajectories", "torch", "lightning", "polars", "numpy"),
    *("lightgbm", "neuralforecast", "pandas", "dice-ml", "doubleml"),
)


class Row(NamedTuple):
    table: str  # which of the page's tables its records go to
    function: str  # yields the records, given a scratch folder and the arguments
    arguments: tuple = ()
    data: str | None = None  # the cohort without which it is skipped


def accuracy_on(name: str) -> Row:
    return Row("accuracy", "accuracy:measure", (name,), data=name)


SHORT = {
    "predict": Row("predict", "predict_speed:measure", (10_000, 100_000)),
    "prepare": Row("prepare", "prepare_speed:against_pandas", (4_000_000,)),
    "explain": Row("explain", "seqcf_dice:measure"),
    "eicu-labs": accuracy_on("eicu-labs"),
    "mimic-iv-demo": accuracy_on("mimic-iv-demo"),
    "cells-mesc": accuracy_on("cells-mesc"),
    "cells-myoblast": accuracy_on("cells-myoblast"),
    "trials": Row("trials", "real_effects:trials", data="trials"),
    "textbook": Row("textbook", "real_effects:mimic", data="mimic-iv-demo"),
    "planted": Row("planted", "planted:measure", data="physionet-2012"),
    "glucose-monitor": Row("glucose", "real_effects:glucose_monitor", data="glucose-monitor"),
    "inhibitors": Row("inhibitors", "real_effects:inhibitors", data="inhibitors"),
    "effects": Row("effects", "effects:measure"),
    "doubleml": Row("doubleml", "effects_speed:against_doubleml", data="eicu-labs"),
}
STAND_INS = {"icu": accuracy_on("icu"), "simulated-cells": accuracy_on("simulated-cells")}
LONG = {
    "prepare-large": Row("scale", "prepare_speed:at_scale", (4_000_000, 40_000_000)),
    "predict-large": Row("predict", "predict_speed:measure", (1_000_000,)),
    "commands": Row("commands", "command_speed:measure"),
    "scenarios": Row("scenarios", "accuracy:measure", tuple(FORECASTING)),
    "effects-large": Row("effects-scale", "effects_speed:at_scale", (10_000, 100_000), "eicu-labs"),
    "tumour": Row("tumour", "tumour:measure"),
}
ROWS = SHORT | STAND_INS | LONG


def chosen_rows(full: bool) -> list[str]:
    if full:
        return list(ROWS)
    return [*SHORT] if cohorts.is_available("eicu-labs") else [*SHORT, *STAND_INS]


def run_rows(rows: dict[str, Row], setting: dict, results: Path | None) -> list[str]:
    """Measure, save and print each row in turn. Returns those that failed."""
    failed = []
    for name, row in rows.items():
        print(f"Measuring {name}.", flush=True)
        began = time.perf_counter()
        try:
            # In a process of its own, so that no row inherits another's caches or its crash.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                records = process.submit(_measure, row).result()
            seconds = round(time.perf_counter() - began)
            result = {"table": row.table, "seconds": seconds, "setting": setting}
            measured = {name: result | {"records": records}}
            if results:
                merged = read_results(results) | measured
                with replacing_file(results) as file:
                    file.write_text(json.dumps(merged, indent=1) + "\n")
            print(*result_tables.of(measured).values(), f"Took {seconds} s.\n", sep="\n\n")
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
    return failed


def read_results(path: Path) -> dict[str, dict]:
    return json.loads(path.read_text()) if path.exists() else {}


def _measure(row: Row) -> list[dict]:
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as scratch:
        records = list(resolve_name(row.function)(Path(scratch), *row.arguments))
    return json.loads(json.dumps(records), parse_float=lambda text: float(f"{float(text):.5g}"))


def _setting() -> dict[str, object]:
    import cpuinfo

    return {
        "date": date.today().isoformat(),
        "processor": cpuinfo.get_cpu_info()["brand_raw"],
        "threads": int(os.environ["OMP_NUM_THREADS"]),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "versions": {"Python": platform.python_version()}
        | {package: metadata.version(package) for package in PACKAGES},
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--full", action="store_true", help="run every row")
    parser.add_argument("--threads", type=int, default=2, help="for each side of a timing")
    parser.add_argument("--print-only", action="store_true", help="change no file")
    parser.add_argument("--page-only", action="store_true", help="write the saved figures again")
    return parser


def main() -> None:
    parser = _parser()
    asked = parser.parse_args()
    if unknown := set(asked.rows) - set(ROWS):
        parser.error(f"no row is named {min(unknown)}; choose from {', '.join(ROWS)}")
    threads = dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS"], str(asked.threads))
    os.environ.update(threads, CUDA_VISIBLE_DEVICES="")
    names = [] if asked.page_only else asked.rows or chosen_rows(asked.full)
    skipped = [
        name for name in names if (data := ROWS[name].data) and not cohorts.is_available(data)
    ]
    rows = {name: ROWS[name] for name in names if name not in skipped}
    failed = run_rows(rows, _setting(), None if asked.print_only else RESULTS)
    if not asked.print_only:
        saved = read_results(RESULTS)
        page.write({name: saved[name] for name in ROWS if name in saved})
    if skipped:
        print(f"Skipped, as CLEF_TEST_DATA is not set: {', '.join(skipped)}.")
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
