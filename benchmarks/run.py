"""Measure Clef and its peers on the same work, and write the figures into docs/benchmarks.md.

Real cohorts are read from the folder in CLEF_TEST_DATA. Each row's figures replace that row's in
benchmarks/results.json as soon as it ends, and the other rows' are kept.
"""

import argparse
import json
import logging
import os
import platform
import subprocess
import time
import traceback
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from clef.outputs import replacing_file
from harness import page
from harness.rows import RESULTS, Need, Row, Suite, browser, read_results
from harness.workspace import Workspace
from inputs import cohorts
from tasks import (
    accuracy,
    cell_counterfactuals,
    cells_speed,
    command_speed,
    coverage,
    effects_speed,
    encoders,
    events,
    explain,
    fates_speed,
    features_speed,
    g_formula,
    glucose_monitor,
    gpu,
    inhibitors,
    knockouts,
    lab,
    large_cohort,
    mimic_effects,
    peer_settings,
    physionet,
    planted_drugs,
    predict_speed,
    prepare_memory,
    prepare_speed,
    protocols,
    risk_speed,
    rule_speed,
    seqcf_accuracy,
    seqcf_coverage,
    seqcf_real,
    seqcf_speed,
    simulated_drugs,
    time_courses,
    transfer,
    trial_speed,
    trials,
    tumour,
    tuning,
)

# In the order of the page.
TASKS = (
    accuracy,
    peer_settings,
    encoders,
    tuning,
    physionet,
    events,
    coverage,
    transfer,
    trials,
    mimic_effects,
    planted_drugs,
    glucose_monitor,
    inhibitors,
    simulated_drugs,
    tumour,
    protocols,
    g_formula,
    knockouts,
    time_courses,
    cell_counterfactuals,
    seqcf_accuracy,
    seqcf_coverage,
    seqcf_real,
    explain,
    features_speed,
    prepare_speed,
    prepare_memory,
    predict_speed,
    risk_speed,
    rule_speed,
    fates_speed,
    command_speed,
    effects_speed,
    large_cohort,
    cells_speed,
    seqcf_speed,
    trial_speed,
    lab,
    gpu,
)
ROWS = {name: row for task in TASKS for name, row in task.ROWS.items()}
TABLES = {name: table for task in TASKS for name, table in task.TABLES.items()}
PACKAGES = (
    *("clef-trajectories", "torch", "lightning", "polars", "numpy"),
    *("lightgbm", "neuralforecast", "pandas", "dice-ml", "doubleml"),
)


def chosen_rows(full: bool) -> list[str]:
    suites = {Suite.SHORT} if cohorts.has_real_data() else {Suite.SHORT, Suite.STAND_IN}
    return [name for name, row in ROWS.items() if full or row.suite in suites]


def run_rows(
    rows: dict[str, Row],
    options: Mapping[str, object],
    setting: dict,
    results: Path | None,
    shared: Path | None = None,
) -> list[str]:
    """Measure, save and print each row in turn. Returns those that failed."""
    failed = []
    for name, row in rows.items():
        print(f"Measuring {name}.", flush=True)
        began = time.perf_counter()
        try:
            # In a process of its own, so that no row inherits another's caches or its crash.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                records = process.submit(_measure, row, options, shared).result()
            seconds = round(time.perf_counter() - began)
            measured = {name: {"seconds": seconds, "setting": setting, "records": records}}
            if results:
                merged = read_results(results) | measured
                with replacing_file(results) as file:
                    file.write_text(json.dumps(merged, indent=1) + "\n")
            print(*page.as_markdown(TABLES, measured).values(), f"Took {seconds} s.\n", sep="\n\n")
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
    return failed


def saved_results() -> dict[str, dict]:
    saved = read_results()
    return {name: saved[name] for name in ROWS if name in saved}


def _measure(row: Row, options: Mapping[str, object], shared: Path | None) -> list[dict]:
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as scratch:
        records = list(row.measure(Workspace(Path(scratch), options, shared)))
    return json.loads(json.dumps(records), parse_float=lambda text: float(f"{float(text):.5g}"))


def _setting(threads: int, gpu: bool) -> dict[str, object]:
    import cpuinfo

    memory_gb = round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30)
    hardware = f"{cpuinfo.get_cpu_info()['brand_raw']}, {memory_gb} GB"
    if gpu:
        import torch

        hardware += f", {torch.cuda.get_device_name()}"
    git = ["git", "rev-parse", "--short", "HEAD"]
    commit = subprocess.run(git, cwd=RESULTS.parent, capture_output=True, text=True).stdout
    return {
        "date": date.today().isoformat(),
        "commit": commit.strip() or "unknown",
        "hardware": hardware,
        "threads": threads,
        "versions": {"Python": platform.python_version()}
        | {package: metadata.version(package) for package in PACKAGES},
    }


def _option(text: str) -> tuple[str, object]:
    import yaml

    name, value = text.split("=", 1)
    return name, yaml.safe_load(value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--full", action="store_true", help="run every row")
    parser.add_argument("--threads", type=int, default=2, help="for Clef and for each peer")
    parser.add_argument("--gpu", action="store_true", help="let fits use a GPU")
    parser.add_argument(
        "--option",
        type=_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option of every fit, such as encoder=xlstm; implies --print-only",
    )
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="keep the fits and peers' scores that rows share here, and reuse those it has",
    )
    parser.add_argument("--print-only", action="store_true", help="change no file")
    parser.add_argument("--page-only", action="store_true", help="write the saved figures again")
    return parser


def main() -> None:
    parser = _parser()
    asked = parser.parse_args()
    if unknown := set(asked.rows) - set(ROWS):
        parser.error(f"no row is named {min(unknown)}; choose from {', '.join(ROWS)}")
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS"], str(asked.threads)))
    if not asked.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    met = {Need.REAL_DATA: cohorts.has_real_data(), Need.BROWSER: browser(), Need.GPU: asked.gpu}
    names = [] if asked.page_only else asked.rows or chosen_rows(asked.full)
    skipped = {name: need for name in names if (need := ROWS[name].needs) and not met[need]}
    rows = {name: ROWS[name] for name in names if name not in skipped}
    results = None if asked.print_only or asked.option else RESULTS
    with TemporaryDirectory() as scratch:
        shared = (asked.keep or Path(scratch)).resolve()
        shared.mkdir(parents=True, exist_ok=True)
        setting = _setting(asked.threads, asked.gpu)
        failed = run_rows(rows, dict(asked.option), setting, results, shared)
    if results:
        page.write(TABLES, saved_results())
    for name, need in skipped.items():
        print(f"Skipped {name}: {need}.")
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
