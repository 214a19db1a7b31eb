"""A search on disk, which several processes can share and a kill cannot spoil.

Trials are rows in Optuna's SQLite storage. A process holds a file lock while it runs one, so a
running trial whose lock is free was killed, and is queued again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import optuna
import polars as pl
from filelock import FileLock, Timeout
from optuna.exceptions import StorageInternalError
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from clef.errors import ClefError
from clef.outputs import MANIFEST, read_manifest, write_manifest
from clef.training.tuning.spaces import Ranges

FORMAT_VERSION = 1
KIND = "tuning"
RANDOM_TRIALS = 6  # before the sampler models the scores
ROUNDS_BEFORE_PRUNING = 3
FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class Ledger:
    folder: Path
    name: str  # of the search: each dataset and choice of fixed options has its own
    ranges: Ranges
    seed: int

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, (self.folder, self.name, self.ranges, self.seed)  # with no connection

    def open(self, first: dict[str, Any] | None) -> None:
        """Start the search, with these options as its first trial, unless it is under way."""
        if self.folder.exists() and not self.folder.is_dir():
            raise ClefError(f"{self.folder} is a file, where the trials go. Choose another --out.")
        if any(self.folder.glob("[!.]*")):
            read_manifest(self.folder, KIND, FORMAT_VERSION)
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.turn():
            if not (self.folder / MANIFEST).exists():
                write_manifest(self.folder, KIND, FORMAT_VERSION, {})
            if first and not self._study.trials:
                self._study.enqueue_trial(first, {"defaults": True})

    @contextmanager
    def turn(self, at: str = "study") -> Iterator[None]:
        """One process at a time."""
        try:
            with FileLock(self.folder / f".{at}.lock"):
                yield
        except (SQLAlchemyError, StorageInternalError) as error:
            cause = getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)
            raise ClefError(
                f"Can't use the trials in {self.folder}: {cause}. If the disk is full, free some "
                "space. If the folder is damaged, remove it to start again."
            ) from error

    def trials(self, wanted: int) -> Iterator[Trial]:
        """Trials for this process to run, until all processes together have finished enough."""
        while True:
            with self.turn():
                running = self._requeue_the_killed()
                finished = len(self._study.get_trials(deepcopy=False, states=FINISHED))
                trial = self._ask() if finished + len(running) < wanted else None
                if trial:
                    held = self._lock(trial.number).acquire()
            if trial:
                with held:
                    yield trial
            elif running:  # another process has the last of them, and may yet be killed
                with self._lock(running[0].number):
                    pass
            else:
                return

    def is_behind(self, trial: Trial, round_number: int, score: float) -> bool:
        """Record the best validation score so far, and say whether to give the trial up."""
        with self.turn():
            trial.report(score, round_number)
            return trial.should_prune() and not trial.user_attrs.get("defaults")

    def finish(self, trial: Trial, score: float | None, seconds: float) -> None:
        """With no score, the trial was given up. Only the best trial's weights are kept."""
        with self.turn():
            trial.set_user_attr("seconds", round(seconds, 1))
            self._study.tell(trial, score, TrialState.PRUNED if score is None else None)
            completed = self._study.get_trials(states=[TrialState.COMPLETE])
            for worse in sorted(completed, key=_merit)[1:]:
                self.weights(worse.number).unlink(missing_ok=True)

    def best(self) -> FrozenTrial:
        completed = self._study.get_trials(states=[TrialState.COMPLETE])
        if not completed:
            raise ClefError("Every trial diverged. Ask for more --trials, or try clef fit.")
        return min(completed, key=_merit)

    def weights(self, number: int) -> Path:
        return self.folder / f"{self.name}-{number}.safetensors"

    def log(self, number: int) -> Path:
        return self.folder / f"{self.name}-{number}.csv"

    def table(self) -> pl.DataFrame:
        """`trial, state, relative_mae, rounds, seconds`, then the options, for finished trials."""
        rows = [
            {
                "trial": trial.number,
                "state": _outcome(trial),
                "relative_mae": min(trial.intermediate_values.values(), default=None),
                "rounds": len(trial.intermediate_values),
                "seconds": trial.user_attrs["seconds"],
                **{name: trial.params[name] for name in self.ranges},
            }
            for trial in self._study.get_trials(states=FINISHED)
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    @cached_property
    def _study(self) -> optuna.Study:
        return optuna.create_study(
            storage=f"sqlite:///{quote(str(self.folder.resolve()))}/trials.db",
            study_name=self.name,
            direction="minimize",
            # Against the completed trials alone, as a median pruner judges, hardly any survives.
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                ROUNDS_BEFORE_PRUNING, reduction_factor=2
            ),
            load_if_exists=True,
        )

    def _ask(self) -> Trial:
        # Seeded by the trial's place, or each process and each restart would draw the same ones.
        seed = (self.seed * 7919 + len(self._study.get_trials(deepcopy=False))) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        return self._study.ask(self.ranges)

    def _requeue_the_killed(self) -> list[FrozenTrial]:
        """Returns the trials that some process is still running."""
        alive = []
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            try:
                self._lock(trial.number).acquire(blocking=False).lock.release()
            except Timeout:
                alive.append(trial)
                continue
            options = trial.system_attrs.get("fixed_params", trial.params)
            self._study.enqueue_trial(options, trial.user_attrs)
            self._study.tell(trial.number, state=TrialState.FAIL)
            self.weights(trial.number).unlink(missing_ok=True)
        return alive

    def _lock(self, number: int) -> FileLock:
        return FileLock(self.folder / f".{self.name}-{number}.lock")


def _merit(trial: FrozenTrial) -> tuple[float | None, int]:
    return trial.value, trial.number


def _outcome(trial: FrozenTrial) -> str:
    if trial.user_attrs.get("defaults"):
        return "defaults"
    return "complete" if trial.state is TrialState.COMPLETE else "pruned"
