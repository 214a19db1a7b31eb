"""A fit's progress: Lightning's bar on a terminal, or else plain lines, and a CSV row an epoch."""

import logging
import sys
import time
from pathlib import Path
from typing import Any

import polars as pl
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar

from clef.outputs import write_table
from clef.training.module import SCORE

log = logging.getLogger(__name__)
EPOCHS_A_LINE = 4


def progress_display(split: str) -> Callback:
    if sys.stderr.isatty():
        return RichProgressBar(console_kwargs={"stderr": True}, leave=False)
    return _PlainLines(split)


class _PlainLines(Callback):
    def __init__(self, split: str) -> None:
        self.split = split

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and (trainer.current_epoch + 1) % EPOCHS_A_LINE == 0:
            log.info(
                "Step %d of at most %d: %s relative MAE %.3f",
                *(trainer.global_step, trainer.max_steps),
                *(self.split, trainer.callback_metrics[SCORE]),
            )


class EpochLog(Callback):
    """Unlike Lightning's CSVLogger, it keeps its rows when a fit resumes."""

    def __init__(self, csv: Path) -> None:
        self.csv, self.began = csv, time.time()
        self.rows: list[dict[str, float]] = []
        self.losses: list[float] = []  # of this epoch

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        self.losses.append(float(outputs["loss"]))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = trainer.strategy.reduce(torch.tensor(self.losses, device=pl_module.device).mean())
        self.losses = []
        self.rows.append(
            {
                "step": trainer.global_step,
                "loss": float(loss),
                SCORE: float(trainer.callback_metrics[SCORE]),
                "seconds": round(time.time() - self.began, 3),
            }
        )
        if trainer.is_global_zero:
            write_table(pl.DataFrame(self.rows), self.csv)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "losses": self.losses, "seconds": time.time() - self.began}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows, self.losses = state_dict["rows"], state_dict["losses"]
        self.began -= state_dict["seconds"]
