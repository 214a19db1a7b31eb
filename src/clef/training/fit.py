"""Fitting a run: the forecaster, its intervals, then the effects of conditions."""

import json
import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import load_model, save_model

from clef.data.datamodule import ROUND, TrajectoryDataModule
from clef.data.dataset import Dataset
from clef.data.treatments import draw_effect_examples
from clef.editing.support import Recipients
from clef.model.effects import Effects
from clef.model.forecaster import Forecaster
from clef.options import Head, Mode, Options
from clef.outputs import newest, replacing_file, replacing_folder
from clef.run import Run
from clef.training.calibration import calibrate
from clef.training.estimation import Estimation
from clef.training.forecasting import Forecasting
from clef.training.learner import Learner
from clef.training.progress import Reporter
from clef.training.trained import Trained

log = logging.getLogger(__name__)
MOST_EFFECT_STEPS = 1200


def fit(
    data: str | Path | Dataset | None = None, *, out: str | Path | None = None, **options: Any
) -> Run:
    """Train on a prepared dataset, by default the newest in `data/`, and save the run.

    The keyword options are the fields of `clef.Options`. A fit that was interrupted resumes when
    it is started again with the same data, options and `out`.
    """
    chosen = Options(**options)
    path = data.path if isinstance(data, Dataset) else data or newest("data", "dataset")
    module = TrajectoryDataModule(path, chosen)
    dataset, schema = module.dataset, module.schema
    if unmeasured := sorted(set(dataset.variables) - set(schema.variables)):
        log.warning("Left out, as no training subject has them: %s", ", ".join(unmeasured))
    out = Path(out) if out else _unused_name(dataset, chosen)
    with replacing_folder(out, "run", keep_unfinished=True) as folder, _quietly():
        job = {"data": dataset.fingerprint, "warmup": dataset.warmup, **asdict(module.options)}
        scratch = _scratch_for(folder, job)
        forecaster = _fit_forecaster(module, scratch)
        modes = dict.fromkeys([chosen.mode, Mode.IMMEDIATE])
        held_out = [examples for mode in modes for examples in module.held_out(mode)]
        trained = Trained(
            schema,
            module.options,
            forecaster,
            _fit_effects(module, forecaster, scratch),
            calibrate(forecaster, held_out, len(schema.variables)),
            Recipients.of(map(module.histories, dataset.shards("train")), schema),
            dataset.path.resolve(),
            dataset.fingerprint,
        )
        trained.write(folder)
        shutil.rmtree(scratch)
    return Run.load(out)


def _fit_forecaster(module: TrajectoryDataModule, scratch: Path) -> Forecaster:
    torch.manual_seed(module.options.seed)
    learner = Forecasting(module.schema, module.options, module.batches_a_pass)
    finished = scratch / "forecaster.safetensors"
    if finished.exists():
        log.info("Resuming an interrupted fit, whose forecaster was finished.")
        load_model(learner.best, finished)
        return learner.best
    _train(learner, module, "forecasts", scratch)
    log.info("Validation relative MAE: %.3f", learner.best_score)
    with replacing_file(finished) as file:
        save_model(learner.best.cpu(), str(file))
    return learner.best


def _fit_effects(module: TrajectoryDataModule, forecaster: Forecaster, scratch: Path) -> Effects:
    options = module.options
    assert options.max_steps
    torch.manual_seed(options.seed)
    steps = min(options.max_steps * 2 // 3 + 1, MOST_EFFECT_STEPS)
    if not module.schema.vocabulary.slot_count:
        return Effects(module.schema, options.width)
    learner = Estimation(module.schema, options, forecaster, steps, module.batches_a_pass)
    _train(learner, module.serving(draw_effect_examples), "effects", scratch)
    forecaster.cpu()
    return learner.average.cpu()


def _train(learner: Learner, module: TrajectoryDataModule, stage: str, scratch: Path) -> None:
    checkpoint = scratch / f"{stage}.ckpt"
    if checkpoint.exists():
        log.info("Resuming an interrupted fit from its last checkpoint.")
    saver = ModelCheckpoint(
        scratch, stage, enable_version_counter=False, save_on_train_epoch_end=True
    )
    csv = scratch.parent / "logs" / f"{stage}.csv"
    with closing(Reporter(f"learning {stage}", csv, learner.steps)) as reporter:
        trainer = Trainer(
            accelerator="cuda" if torch.cuda.is_available() else "cpu",
            devices=1,
            max_steps=learner.steps,
            max_epochs=-1,
            check_val_every_n_epoch=1,
            num_sanity_val_steps=0,
            callbacks=[reporter, saver],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        resume_from = checkpoint if checkpoint.exists() else None
        trainer.fit(learner, datamodule=module, ckpt_path=resume_from, weights_only=True)
        if trainer.enable_validation and trainer.global_step % ROUND:  # the last round was short
            trainer.validate(learner, datamodule=module, verbose=False)


def _scratch_for(folder: Path, job: dict[str, Any]) -> Path:
    """The folder for checkpoints. What an interrupted fit left is kept only for the same job."""
    scratch, described = folder / "checkpoints", json.dumps(job)
    record = scratch / "job.json"
    if not record.exists() or record.read_text() != described:
        shutil.rmtree(folder)
        scratch.mkdir(parents=True)
        record.write_text(described)
    return scratch


def _unused_name(dataset: Dataset, options: Options) -> Path:
    parts = [dataset.path.resolve().name, options.encoder, options.mode]
    name = "-".join(parts + ["direct"] * (options.head is Head.DIRECT))
    paths = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


@contextmanager
def _quietly() -> Iterator[None]:
    """Leave the caller's random state alone, and Lightning's advice to developers unsaid."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.filterwarnings("ignore", module="lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
