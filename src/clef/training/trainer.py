"""The Lightning Trainer, as `fit` and `tune` set it up in every process."""

import logging
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from math import ceil
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from safetensors.torch import save_model
from torch import nn

from clef.errors import ClefError
from clef.outputs import replacing_file
from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware
from clef.training.module import ForecastModule
from clef.training.progress import EpochLog, progress_display
from clef.training.rounds import ROUND
from clef.training.trained import LOG

log = logging.getLogger(__name__)
SECONDS_A_CHECKPOINT = 10  # one after every round would take a tenth of the time
LIGHTNING = ("lightning.pytorch", "lightning.fabric")
FORECASTER = "forecaster.safetensors"


def train_forecaster(data: TrajectoryDataModule, checkpoints: Path, hardware: Hardware) -> None:
    """Leave the forecaster's weights in `checkpoints`, going on from any checkpoint there."""
    data.workers = hardware.loader_workers(data.options)
    model, callbacks = (
        ForecastModule(data),
        [EpochLog(checkpoints.parent / LOG), progress_display(data.scored_split)],
    )
    with quietly():
        train(model, data, hardware, callbacks, checkpoints / "forecasts.ckpt")
    if not hardware.rank:
        _say_score(model.best_score, data.scored_split)
        save_weights(model.forecaster, checkpoints / FORECASTER)


def train(
    model: ForecastModule,
    data: TrajectoryDataModule,
    hardware: Hardware,
    callbacks: Sequence[Callback] = (),
    checkpoint: Path | None = None,
) -> None:
    """With a `checkpoint`, go on from it if it exists, and write it every epoch."""
    assert model.options.max_steps
    settings = hardware.trainer_settings()
    settings["plugins"].append(_WholeCheckpoints())
    if checkpoint:
        callbacks = [*callbacks, _EachEpoch(checkpoint)]
    trainer = Trainer(
        max_steps=model.options.max_steps,
        max_epochs=ceil(model.options.max_steps / ROUND),
        reload_dataloaders_every_n_epochs=1,  # the last round may be short
        num_sanity_val_steps=0,
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=checkpoint is not None,
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
        use_distributed_sampler=False,
        **settings,
    )
    resume_from = checkpoint if checkpoint and checkpoint.exists() else None
    trainer.fit(model, datamodule=data, ckpt_path=resume_from, weights_only=True)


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
        warnings.filterwarnings("ignore", ".* is (an )?experimental")  # Optuna's heartbeat
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def _say_score(score: float, split: str) -> None:
    log.info("%s relative MAE: %.3f", split.capitalize(), score)
    if score > 1.05:
        log.warning("This run forecasts worse than the last value does. Try fit's defaults.")


class _EachEpoch(Checkpoint):
    """Saves just after an epoch begins. From an epoch's edge, Lightning would resume by repeating
    or skipping its validation.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step % ROUND == 1 and trainer.current_epoch and not trainer.is_last_batch:
            trainer.save_checkpoint(self.path, weights_only=False)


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
