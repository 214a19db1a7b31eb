"""A fit's progress: a bar on a terminal, plain lines in a log, and a row a round in a CSV file."""

import logging
import time
from pathlib import Path
from typing import Any

import polars as pl
import torch
from lightning import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import Progress

from clef.outputs import write_table

log = logging.getLogger(__name__)
ROUNDS_A_LINE = 4


class Reporter(Callback):
    def __init__(self, title: str, csv: Path, steps: int, began: float, speaks: bool) -> None:
        """Seconds count from the time `began`, and go on from an interrupted fit's."""
        self.title, self.csv, self.steps = title, csv, steps
        self.began, self.speaks = began, speaks
        self.rows: list[dict[str, float]] = []
        console = Console(stderr=True)
        self.bar = Progress(
            console=console, transient=True, disable=not (speaks and console.is_terminal)
        )
        self.task = self.bar.add_task(title, total=steps)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.bar.disable:
            self.bar.start()
        self.on_train_epoch_start(trainer, pl_module)  # which Lightning skips on resuming

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.round_began = self.last_step = time.perf_counter()
        self.waited = 0.0
        self.losses: list[float] = []

    def on_train_batch_start(self, *_: Any) -> None:
        self.waited += time.perf_counter() - self.last_step

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        self.bar.update(self.task, completed=trainer.global_step)
        self.losses.append(float(outputs["loss"]))
        self.last_step = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = trainer.strategy.reduce(torch.tensor(self.losses, device=pl_module.device).mean())
        if not trainer.is_global_zero:
            return
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        timing = {
            "seconds": round(time.time() - self.began, 3),
            # Everything between one step and the next: drawing a batch and moving it to the device.
            "waiting": round(self.waited / (self.last_step - self.round_began), 4),
        }
        self.rows.append({"step": trainer.global_step, "loss": float(loss), **metrics, **timing})
        write_table(pl.DataFrame(self.rows), self.csv)
        score = metrics.get("val_relative_mae")
        status = self.title + (f", validation relative MAE {score:.3f}" if score else "")
        self.bar.update(self.task, description=status)
        if self.speaks and self.bar.disable and len(self.rows) % ROUNDS_A_LINE == 0:
            log.info("Step %d of at most %d: %s", trainer.global_step, self.steps, status)

    def close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
        self.began -= self.rows[-1]["seconds"]
