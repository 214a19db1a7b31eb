"""A search on disk, which several processes can share and a kill cannot spoil.

Trials are rows in Optuna's SQLite storage. One whose heartbeat stops is queued again.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import optuna
import polars as pl
from filelock import FileLock
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.storages import RDBStorage, RetryHeartbeatStaleTrialCallback, fail_stale_trials
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from clef.errors import ClefError
from clef.outputs import MANIFEST, read_manifest, write_manifest
from clef.training.tuning.spaces import Ranges, suggest

FORMAT_VERSION = 1
KIND = "tuning"
RANDOM_TRIALS = 6  # before the sampler models the scores
ROUNDS_BEFORE_PRUNING = 3
HEARTBEAT_SECONDS, GRACE_SECONDS = 1, 5
FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)

Objective = Callable[[Trial], float]


@dataclass(frozen=True)
class TrialStore:
    folder: Path
    name: str  # of the search: each dataset and choice of fixed options has its own
    ranges: Ranges
    seed: int

    def __reduce__(self) -> tuple[Any, ...]:
        return TrialStore, (self.folder, self.name, self.ranges, self.seed)  # with no connection

    def open(self, defaults: dict[str, Any] | None) -> None:
        """Start the search if it is not under way, and queue the `defaults` if it lacks them."""
        if self.folder.exists() and not self.folder.is_dir():
            raise ClefError(f"{self.folder} is a file, where the trials go. Choose another --out.")
        if any(self.folder.glob("[!.]*")):
            read_manifest(self.folder, KIND, FORMAT_VERSION)
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.locked():
            if not (self.folder / MANIFEST).exists():
                write_manifest(self.folder, KIND, FORMAT_VERSION, {})
            alive = self._trials(*FINISHED, TrialState.RUNNING, TrialState.WAITING)
            if defaults and not any(trial.user_attrs.get("defaults") for trial in alive):
                self._study.enqueue_trial(defaults, {"defaults": True})

    @contextmanager
    def locked(self, what: str = "study") -> Iterator[None]:
        """One process at a time."""
        with self._explained(), FileLock(self.folder / f".{what}.lock"):
            yield

    def run_one(self, objective: Objective, wanted: int) -> FrozenTrial | None:
        """The next trial, or None once all processes together have finished enough."""
        while True:
            # The lock is held until the trial is claimed, or two processes would both add one.
            with self._explained(), ExitStack() as lock:
                lock.enter_context(self.locked())
                self._requeue_the_killed()
                running = self._trials(TrialState.RUNNING)
                if len(running) + len(self._trials(*FINISHED)) < wanted:
                    if trial := self._optimise(objective, release=lock.close):
                        return trial
                elif not running:
                    return None
            time.sleep(HEARTBEAT_SECONDS / 4)  # others have the last trials, and may yet be killed

    def best(self) -> FrozenTrial:
        if not (completed := self._trials(TrialState.COMPLETE)):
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
            for trial in self._trials(*FINISHED)
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    @cached_property
    def _study(self) -> optuna.Study:
        # SQLAlchemy's versions disagree on how a path is quoted in a URL, so it gets none.
        file = self.folder.resolve() / "trials.db"
        storage = RDBStorage(
            "sqlite:///trials.db",
            {"creator": partial(sqlite3.connect, file, timeout=60, check_same_thread=False)},
            heartbeat_interval=HEARTBEAT_SECONDS,
            grace_period=GRACE_SECONDS,
            heartbeat_stale_trial_callback=RetryHeartbeatStaleTrialCallback(),
        )
        return optuna.create_study(
            storage=storage,
            study_name=self.name,
            direction="minimize",
            # Against the completed trials alone, as a median pruner judges, hardly any survives.
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                ROUNDS_BEFORE_PRUNING, reduction_factor=2
            ),
            load_if_exists=True,
        )

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)

    def _optimise(self, objective: Objective, release: Callable[[], None]) -> FrozenTrial | None:
        """None if this process stalled for so long that another took its trial."""
        # Seeded by the trial's place, or each process and each restart would draw the same ones.
        seed = (self.seed * 7919 + len(self._trials())) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        ended: list[FrozenTrial] = []
        with suppress(UpdateFinishedTrialError):
            claimed = partial(self._claim_and_run, objective, release)
            self._study.optimize(claimed, 1, callbacks=[lambda _, trial: ended.append(trial)])
        with self.locked():  # only the best trial's weights are kept
            worse = sorted(self._trials(TrialState.COMPLETE), key=_merit)[1:]
            for trial in worse + self._trials(TrialState.FAIL):
                self.weights(trial.number).unlink(missing_ok=True)
        return ended[0] if ended else None

    def _claim_and_run(
        self, objective: Objective, release: Callable[[], None], trial: Trial
    ) -> float:
        suggest(trial, self.ranges)
        trial.set_user_attr("claimed", trial.number)
        release()
        return objective(trial)

    def _requeue_the_killed(self) -> None:
        fail_stale_trials(self._study)
        # Optuna never finds a trial stale that died before its first heartbeat.
        for trial in self._trials(TrialState.RUNNING):
            if trial.user_attrs.get("claimed") != trial.number:
                RetryHeartbeatStaleTrialCallback()(self._study, trial)
                self._study.tell(trial.number, state=TrialState.FAIL)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, StorageInternalError) as error:
            cause = getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)
            raise ClefError(
                f"Can't use the trials in {self.folder}: {cause}. If the disk is full, free some "
                "space. If the folder is damaged, remove it to start again."
            ) from error


def _merit(trial: FrozenTrial) -> tuple[float | None, int]:
    return trial.value, trial.number


def _outcome(trial: FrozenTrial) -> str:
    if trial.user_attrs.get("defaults"):
        return "defaults"
    return "complete" if trial.state is TrialState.COMPLETE else "pruned"
