"""A search from start to finish: trials on every device, then the best of them made a run."""

import hashlib
import logging
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from clef.datasets.dataset import Dataset
from clef.errors import ClefError
from clef.options import TRIALS, Accelerator, Options, Space
from clef.outputs import replacing_folder, write_table
from clef.run import TRIALS_TABLE, Run
from clef.training.datamodule import TrajectoryDataModule
from clef.training.fit import check_out, describe_job, open_data, scratch_for, write_run
from clef.training.hardware import Hardware
from clef.training.stages import FORECASTER, quietly
from clef.training.tuning.importance import importances
from clef.training.tuning.ledger import Ledger
from clef.training.tuning.spaces import ranges_of
from clef.training.tuning.trials import run_trials
from clef.workers import run_together

log = logging.getLogger(__name__)
MOST_UNASKED_CORES = 4  # each process holds its own shards


def tune(
    data: str | Path | Dataset | None = None,
    *,
    out: str | Path | None = None,
    trials: int = TRIALS,
    space: str = Space.DEFAULT,
    devices: int | None = None,
    accelerator: str = Accelerator.AUTO,
    precision: str | int = "32",
    **options: Any,
) -> Run:
    """Search for the options with the least validation error, and save the best run.

    The other keywords are fields of `clef.Options`, which then stay fixed. The trials are kept
    beside the run, so the same call resumes a search, extends it, or joins it from another process.
    """
    if trials < 1:
        raise ClefError(f"--trials must be 1 or more, not {trials}.")
    fixed = {name: value for name, value in options.items() if value is not None}
    chosen, ranges = Options.named(fixed), ranges_of(space, fixed)
    hardware = Hardware.chosen(accelerator, precision, devices)
    if devices is None and not hardware.on_gpu:
        hardware = replace(hardware, devices=min(hardware.devices, MOST_UNASKED_CORES))
    module = open_data(data, chosen, hardware)
    name = hashlib.sha256(f"{describe_job(module)} {space} {list(ranges)}".encode()).hexdigest()[:8]
    out = Path(out or Path("runs", f"{module.path.resolve().name}-tuned-{name}"))
    check_out(out, module)

    ledger = Ledger(Path(f"{out.resolve()}.trials"), name, ranges, chosen.seed)
    defaults = {option: getattr(module.options, option) for option in ranges}
    with quietly("optuna"):
        ledger.open(defaults if space == Space.DEFAULT else None)
        log.info("Searching %d trials on %d device(s), in %s.trials", trials, hardware.devices, out)
        _search(module, ledger, trials, hardware)
        with ledger.turn("run"):
            _write_best(module, ledger, out, replace(hardware, devices=1))
    return Run.load(out)


def _search(module: TrajectoryDataModule, ledger: Ledger, trials: int, hardware: Hardware) -> None:
    feeders = hardware.feeders * module.is_worth_feeding
    alone = (replace(hardware, devices=1, device=device) for device in range(hardware.devices))
    jobs = [partial(run_trials, module, ledger, trials, place, feeders) for place in alone][:trials]
    if len(jobs) == 1:
        jobs[0]()
    else:
        run_together(jobs, hardware.threads)


def _write_best(
    module: TrajectoryDataModule, ledger: Ledger, out: Path, hardware: Hardware
) -> None:
    # Other processes may go on searching, and would delete these weights on finding better.
    with ledger.turn():
        best, table = ledger.best(), ledger.table()
        written = out / TRIALS_TABLE
        if written.exists() and written.read_text() == table.write_csv():
            return
        weights = ledger.weights(best.number).read_bytes()
    log.info("Trial %d is best, at %.4f. Completing its run.", best.number, best.value)
    winner = module.serving(options=replace(module.options, **best.params))
    with replacing_folder(out, "run", keep_unfinished=True) as folder:
        scratch = scratch_for(folder, winner)
        (scratch / FORECASTER).write_bytes(weights)
        (folder / "logs").mkdir(exist_ok=True)
        shutil.copyfile(ledger.log(best.number), folder / "logs" / "forecasts.csv")
        write_run(winner, scratch, hardware)
        _write_results(folder / TRIALS_TABLE, table, importances(table, ledger.ranges))


def _write_results(csv: Path, table: pl.DataFrame, shares: dict[str, float]) -> None:
    from clef.plots.style import save
    from clef.plots.tuning import plot_history, plot_importance

    write_table(table, csv)
    save(plot_history(table), csv.with_name("history.png"))
    save(plot_importance(table, shares), csv.with_name("importance.png"))
