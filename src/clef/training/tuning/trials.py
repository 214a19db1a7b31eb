"""Running trials: each trains a forecaster on one device, and stops early if it falls behind."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass, replace

import optuna
from lightning import Callback, LightningModule, Trainer
from optuna.trial import Trial

from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware
from clef.training.learner import Diverged
from clef.training.progress import Reporter
from clef.training.stages import forecasting, quietly, save_weights, train
from clef.training.tuning.ledger import Ledger

log = logging.getLogger(__name__)


def run_trials(
    module: TrajectoryDataModule, ledger: Ledger, wanted: int, hardware: Hardware, feeders: int
) -> None:
    with quietly("optuna"), module.fed_by(feeders) as fed:
        for trial in ledger.trials(wanted):
            began = time.perf_counter()
            tried = fed.serving(options=replace(module.options, **trial.params))
            score, outcome = _attempt(tried, ledger, trial, hardware)
            ledger.finish(trial, score, time.perf_counter() - began)
            options = ", ".join(f"{name} {value:.3g}" for name, value in trial.params.items())
            log.info("Trial %d (%s): %s", trial.number, options, outcome)


def _attempt(
    module: TrajectoryDataModule, ledger: Ledger, trial: Trial, hardware: Hardware
) -> tuple[float | None, str]:
    learner = forecasting(module)
    reporter = Reporter("", ledger.log(trial.number), learner.steps, time.time(), speaks=False)
    try:
        with closing(reporter):
            train(learner, module, hardware, [reporter, _Pruning(ledger, trial)])
    except optuna.TrialPruned:
        return None, f"pruned at step {learner.global_step}, at {float(learner.best_score):.4f}"
    except Diverged:
        return None, "diverged"
    save_weights(learner.best, ledger.weights(trial.number))
    return float(learner.best_score), f"validation relative MAE {float(learner.best_score):.4f}"


@dataclass
class _Pruning(Callback):
    ledger: Ledger
    trial: Trial

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = float(pl_module.get_buffer("best_score"))
        is_behind = self.ledger.is_behind(self.trial, trainer.current_epoch + 1, score)
        if is_behind and trainer.global_step < trainer.max_steps:
            raise optuna.TrialPruned
