"""Fitting a run: the forecaster, its intervals, then the effects of conditions."""

import json
import logging
import shutil
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from safetensors.torch import load_model

from clef.datasets.dataset import Dataset
from clef.effects.estimate import estimate_effects
from clef.effects.recipients import Recipients
from clef.effects.records import Cohort
from clef.errors import ClefError
from clef.model.forecaster import Forecaster
from clef.options import FILES, Accelerator, Head, Mode, Options
from clef.outputs import check_folder, newest, replacing_folder
from clef.run import Run
from clef.training.calibration import calibrate
from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware, launched
from clef.training.stages import FORECASTER, quietly, train_forecaster
from clef.training.trained import Trained

log = logging.getLogger(__name__)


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
        module = open_data(data, _in_parts(chosen, hardware.processes), hardware)
        out = Path(out) if out else _unused_name(module.dataset, chosen)
        check_out(out, module)
        with replacing_folder(out, "run", keep_unfinished=True) as folder:
            write_run(module, scratch_for(folder, module), hardware)
        return Run.load(hardware.share(out))


def open_data(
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
    return module


def check_out(out: Path, module: TrajectoryDataModule) -> None:
    check_folder(out, "run", [module.path, *(getattr(module.options, name) for name in FILES)])


def describe_job(module: TrajectoryDataModule) -> str:
    """Alike for two fits only if they would give the same run."""
    dataset = module.dataset
    job = {"data": dataset.fingerprint, "warmup": dataset.warmup, **asdict(module.options)}
    return json.dumps(job)


def scratch_for(folder: Path, module: TrajectoryDataModule) -> Path:
    """The folder for checkpoints. What an interrupted fit left is kept only for the same job."""
    scratch, described = folder / "checkpoints", describe_job(module)
    record = scratch / "job.json"
    if record.exists() and record.read_text() == described:
        log.info("Resuming an interrupted fit.")
    else:
        shutil.rmtree(folder)
        scratch.mkdir(parents=True)
        record.write_text(described)
    return scratch


def write_run(module: TrajectoryDataModule, scratch: Path, hardware: Hardware) -> None:
    """Train what `scratch` still lacks, and write the run in the folder around it."""
    dataset, schema, options = module.dataset, module.schema, module.options
    module.held_out(options.mode)  # once, rather than in every process
    if not (scratch / FORECASTER).exists():
        hardware.run(partial(train_forecaster, module, scratch))
    modes = dict.fromkeys([options.mode, Mode.IMMEDIATE])
    held_out = [examples for mode in modes for examples in module.held_out(mode)]
    with quietly():
        forecaster = Forecaster(schema, options).eval()
    load_model(forecaster, scratch / FORECASTER)
    if schema.vocabulary.table.height:
        log.info("Estimating effects.")
    cohort = Cohort(dataset, schema)
    Trained(
        schema,
        options,
        forecaster,
        estimate_effects(cohort),
        calibrate(forecaster, held_out, len(schema.variables)),
        Recipients.of((records.histories for records in cohort), schema),
        dataset.path.resolve(),
        dataset.fingerprint,
    ).write(scratch.parent)
    shutil.rmtree(scratch)


def _in_parts(options: Options, processes: int) -> Options:
    parts = options.parts or processes
    if parts % processes:
        raise ClefError(f"--parts must be a multiple of the {processes} processes, not {parts}.")
    return replace(options, parts=parts)


def _unused_name(dataset: Dataset, options: Options) -> Path:
    parts = [dataset.path.resolve().name, options.encoder, options.mode]
    name = "-".join(parts + ["direct"] * (options.head is Head.DIRECT))
    paths = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())
