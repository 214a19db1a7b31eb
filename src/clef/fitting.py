"""The ways to get a `Run` from a dataset: `fit`, `tune`, and a Lightning Trainer of your own."""

import logging
from dataclasses import replace
from functools import partial
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from clef.cells.programmes import could_be_genes
from clef.datasets.dataset import Dataset
from clef.errors import ClefError
from clef.options import TRIALS, Accelerator, Head, Options, Space
from clef.outputs import newest, replacing_folder
from clef.run import Run
from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware, launched
from clef.training.module import ForecastModule
from clef.training.saving import check_out, checkpoints_for, finish_run, write_run
from clef.training.trainer import FORECASTER, train_forecaster

log = logging.getLogger(__name__)
MOST_UNASKED_CORES = 4  # for a search: each process holds its own shards


def fit(
    data: str | Path | Dataset | None = None,
    *,
    out: str | Path | None = None,
    devices: int | None = None,
    num_nodes: int | None = None,
    accelerator: str = Accelerator.AUTO,
    precision: str | int = "32",
    **options: Any,
) -> Run:
    """Train on a prepared dataset, by default the newest in `data/`, and save the run.

    The other keywords are the fields of `clef.Options`. A fit that was interrupted resumes when
    it is started again with the same data, options and `out`.
    """
    chosen = Options.named(options)
    with launched(accelerator, precision, devices, num_nodes) as hardware:
        if hardware.rank:  # the first process does all but the training itself
            hardware.share()(hardware)
            return Run.load(hardware.share())
        module = _open(data, _in_parts(chosen, hardware.processes), hardware)
        out = Path(out) if out else _unused_name(module.dataset, chosen)
        check_out(out, module)
        with replacing_folder(out, "run", keep_unfinished=True) as folder:
            checkpoints = checkpoints_for(folder, module)
            if not (checkpoints / FORECASTER).exists():
                module.held_out()  # once, rather than in every process
                hardware.run(partial(train_forecaster, module, checkpoints))
            finish_run(module, checkpoints)
        return Run.load(hardware.share(out))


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
    from clef.training.tuning.search import search
    from clef.training.tuning.spaces import ranges_of

    if trials < 1:
        raise ClefError(f"--trials must be 1 or more, not {trials}.")
    fixed = {name: value for name, value in options.items() if value is not None}
    chosen, ranges = Options.named(fixed), ranges_of(space, fixed)
    hardware = Hardware.chosen(accelerator, precision, devices)
    if devices is None and not hardware.on_gpu:
        hardware = replace(hardware, devices=min(hardware.devices, MOST_UNASKED_CORES))
    return Run.load(search(_open(data, chosen, hardware), space, ranges, trials, hardware, out))


def save_run(model: ForecastModule, data: TrajectoryDataModule, out: str | Path) -> Run:
    """After `Trainer.fit(model, data)`: calibrate the intervals, estimate effects, and save."""
    check_out(Path(out), data)
    with replacing_folder(out, "run") as folder:
        write_run(data.with_options(model.options), model.forecaster.state_dict(), folder)
    return Run.load(out)


def _open(
    data: str | Path | Dataset | None, options: Options, hardware: Hardware
) -> TrajectoryDataModule:
    if not isinstance(data, str | PathLike | Dataset | None):
        raise ClefError(
            f"A fit needs a prepared dataset, not a {type(data).__name__}. Make one with "
            'clef_recipes.prepare("table", events), and pass that.'
        )
    path = data.path if isinstance(data, Dataset) else data or newest("data", "dataset")
    module = TrajectoryDataModule(path, options, hardware.on_gpu)
    if unmeasured := sorted(set(module.dataset.variables) - set(module.schema.variables)):
        log.warning("Left out, as no training subject has them: %s", ", ".join(unmeasured))
    if module.transfer:
        log.info("Starting from %s. %s", module.options.from_run, module.transfer.describe())
    if (
        options.programmes is None
        and not module.options.programmes
        and could_be_genes(module.schema)
    ):
        log.info("If these variables are genes, add --programmes to use the gene model.")
    return module


def _in_parts(options: Options, processes: int) -> Options:
    parts = options.parts or processes
    if parts % processes:
        raise ClefError(f"--parts must be a multiple of the {processes} processes, not {parts}.")
    return replace(options, parts=parts)


def _unused_name(dataset: Dataset, options: Options) -> Path:
    parts = [dataset.path.resolve().name, options.encoder, options.mode]
    name = "-".join(parts + [options.head] * (options.head is not Head.CLEF))
    paths = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())
