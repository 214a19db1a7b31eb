"""Training the forecaster, as every process runs it."""

import logging
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from io import BytesIO
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from safetensors.torch import save_model
from torch import nn

from clef.errors import ClefError
from clef.model.memory import reuse_freed_memory
from clef.outputs import replacing_file
from clef.training.datamodule import TrajectoryDataModule
from clef.training.forecasting import Forecasting
from clef.training.hardware import Hardware
from clef.training.learner import Learner
from clef.training.progress import Reporter

log = logging.getLogger(__name__)
SECONDS_A_CHECKPOINT = 10  # one after every round would take a tenth of the time
LIGHTNING = ("lightning.pytorch", "lightning.fabric")
FORECASTER = "forecaster.safetensors"


def train_forecaster(module: TrajectoryDataModule, scratch: Path, hardware: Hardware) -> None:
    """Leave the forecaster's weights in `scratch`, going on from any checkpoint there."""
    with quietly(), module.fed_by(hardware.feeders * module.is_worth_feeding) as fed:
        learner, csv = forecasting(fed), scratch.parent / "logs" / "forecasts.csv"
        reporter = Reporter("learning forecasts", csv, learner.steps, fed.opened, not hardware.rank)
        with closing(reporter):
            train(learner, fed, hardware, [reporter], scratch / "forecasts.ckpt")
        if not hardware.rank:
            _say_score(float(learner.best_score))
            save_weights(learner.best, scratch / FORECASTER)


def forecasting(module: TrajectoryDataModule) -> Forecasting:
    torch.manual_seed(module.options.seed)
    return Forecasting(module.schema, module.options, module.batches_a_pass)


def train(
    learner: Learner,
    module: TrajectoryDataModule,
    hardware: Hardware,
    callbacks: Sequence[Callback] = (),
    checkpoint: Path | None = None,
) -> None:
    """With a `checkpoint`, go on from it if it exists, and write it between rounds."""
    reuse_freed_memory()
    settings = hardware.trainer_settings()
    settings["plugins"].append(_WholeCheckpoints())
    if checkpoint:
        saver = ModelCheckpoint(
            checkpoint.parent,
            checkpoint.stem,
            enable_version_counter=False,
            save_on_train_epoch_end=True,
        )
        callbacks = [*callbacks, saver]
    trainer = Trainer(
        max_steps=learner.steps,
        max_epochs=-1,
        reload_dataloaders_every_n_epochs=1,  # the last round may be short
        num_sanity_val_steps=0,
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=checkpoint is not None,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        **settings,
    )
    resume_from = checkpoint if checkpoint and checkpoint.exists() else None
    trainer.fit(learner, datamodule=module, ckpt_path=resume_from, weights_only=True)


def save_weights(network: nn.Module, path: Path) -> None:
    with replacing_file(path) as file:
        save_model(network.cpu(), str(file))


@contextmanager
def quietly(*libraries: str) -> Iterator[None]:
    """Leave the caller's random state alone, and Lightning's advice to developers unsaid."""
    loggers = [logging.getLogger(name) for name in (*LIGHTNING, *libraries)]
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


def _say_score(score: float) -> None:
    log.info("Validation relative MAE: %.3f", score)
    if score > 1.05:
        log.warning("This run forecasts worse than the last value does. Try fit's defaults.")


class _WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own are copied in from the temporary folder, which a kill can cut short."""

    _due = 0.0

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + SECONDS_A_CHECKPOINT
        torch.save(checkpoint, buffer := BytesIO())  # on a file, torch would hide a full disk
        with replacing_file(path) as scratch:
            scratch.write_bytes(buffer.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            return dict(torch.load(path, map_location="cpu", weights_only=True))
        except (UnpicklingError, RuntimeError, EOFError, OSError) as error:
            raise ClefError(
                f"The checkpoint {path} is damaged. Remove it and fit again."
            ) from error
