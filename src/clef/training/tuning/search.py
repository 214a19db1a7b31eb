"""A search from start to finish: trials on every device, then the best of them made a run."""

import hashlib
import logging
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from clef.options import Space
from clef.outputs import replacing_folder, write_table
from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware
from clef.training.saving import check_out, checkpoints_for, describe_job, finish_run
from clef.training.trained import LOG, TRIALS_TABLE
from clef.training.trainer import FORECASTER, quietly
from clef.training.tuning.importance import importances
from clef.training.tuning.spaces import Ranges
from clef.training.tuning.storage import TrialStore
from clef.training.tuning.trials import run_trials
from clef.workers import run_together

log = logging.getLogger(__name__)


def search(
    data: TrajectoryDataModule,
    space: str,
    ranges: Ranges,
    trials: int,
    hardware: Hardware,
    out: str | Path | None,
) -> Path:
    """Returns the folder of the best run."""
    name = hashlib.sha256(f"{describe_job(data)} {space} {list(ranges)}".encode()).hexdigest()[:8]
    out = Path(out or Path("runs", f"{data.path.resolve().name}-tuned-{name}"))
    check_out(out, data)
    store = TrialStore(Path(f"{out.resolve()}.trials"), name, ranges, data.options.seed)
    defaults = {option: getattr(data.options, option) for option in ranges}
    with quietly("optuna"):
        store.open(defaults if space == Space.DEFAULT else None)
        log.info("Searching %d trials on %d device(s), in %s.trials", trials, hardware.devices, out)
        _run_on_every_device(data, store, trials, hardware)
        with store.locked("run"):
            _write_best(data, store, out)
    return out


def _run_on_every_device(
    data: TrajectoryDataModule, store: TrialStore, trials: int, hardware: Hardware
) -> None:
    data.workers = hardware.loader_workers(data.options)
    alone = (replace(hardware, devices=1, device=device) for device in range(hardware.devices))
    jobs = [partial(run_trials, data, store, trials, place) for place in alone][:trials]
    if len(jobs) == 1:
        jobs[0]()
    else:
        run_together(jobs, hardware.threads)


def _write_best(data: TrajectoryDataModule, store: TrialStore, out: Path) -> None:
    # Other processes may go on searching, and would delete these weights on finding better.
    with store.locked():
        best, table = store.best(), store.table()
        written = out / TRIALS_TABLE
        if written.exists() and written.read_text() == table.write_csv():
            return
        weights = store.weights(best.number).read_bytes()
    log.info("Trial %d is best, at %.4f. Completing its run.", best.number, best.value)
    winner = data.with_options(replace(data.options, **best.params))
    with replacing_folder(out, "run", keep_unfinished=True) as folder:
        checkpoints = checkpoints_for(folder, winner)
        (checkpoints / FORECASTER).write_bytes(weights)
        (folder / LOG).parent.mkdir(exist_ok=True)
        shutil.copyfile(store.log(best.number), folder / LOG)
        finish_run(winner, checkpoints)
        _write_results(folder / TRIALS_TABLE, table, importances(table, store.ranges))


def _write_results(csv: Path, table: pl.DataFrame, shares: dict[str, float]) -> None:
    from clef.plots.style import save
    from clef.plots.tuning import plot_history, plot_importance

    write_table(table, csv)
    save(plot_history(table), csv.with_name("history.png"))
    save(plot_importance(table, shares), csv.with_name("importance.png"))
