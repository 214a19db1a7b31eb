"""Running trials: each trains a forecaster on one device, and stops early if it falls behind."""

import logging
import time
from dataclasses import dataclass, replace
from functools import partial

import optuna
from lightning import Callback, LightningModule, Trainer
from optuna.trial import FrozenTrial, Trial, TrialState

from clef.training.datamodule import TrajectoryDataModule
from clef.training.hardware import Hardware
from clef.training.module import Diverged, ForecastModule
from clef.training.progress import EpochLog
from clef.training.trainer import quietly, save_weights, train
from clef.training.tuning.storage import TrialStore

log = logging.getLogger(__name__)


def run_trials(
    data: TrajectoryDataModule, store: TrialStore, wanted: int, hardware: Hardware
) -> None:
    with quietly("optuna"):
        while trial := store.run_one(partial(_score, data, store, hardware), wanted):
            options = ", ".join(f"{name} {value:.3g}" for name, value in trial.params.items())
            log.info("Trial %d (%s): %s", trial.number, options, _outcome(trial))


def _score(
    data: TrajectoryDataModule, store: TrialStore, hardware: Hardware, trial: Trial
) -> float:
    began, data = time.perf_counter(), data.with_options(replace(data.options, **trial.params))
    model = ForecastModule(data)
    try:
        train(model, data, hardware, [EpochLog(store.log(trial.number)), _Pruning(trial)])
    except Diverged:
        trial.set_user_attr("diverged", True)
        raise optuna.TrialPruned from None
    finally:
        trial.set_user_attr("seconds", round(time.perf_counter() - began, 1))
    save_weights(model.forecaster, store.weights(trial.number))
    return model.best_score


def _outcome(trial: FrozenTrial) -> str:
    if trial.state is TrialState.COMPLETE:
        return f"validation relative MAE {trial.value:.4f}"
    if "diverged" in trial.user_attrs:
        return "diverged"
    return (
        f"pruned after {trial.last_step} rounds, at {min(trial.intermediate_values.values()):.4f}"
    )


@dataclass
class _Pruning(Callback):
    trial: Trial

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, ForecastModule)
        self.trial.report(pl_module.best_score, trainer.current_epoch + 1)
        is_behind = self.trial.should_prune() and not self.trial.user_attrs.get("defaults")
        if is_behind and trainer.global_step < trainer.max_steps:
            raise optuna.TrialPruned
