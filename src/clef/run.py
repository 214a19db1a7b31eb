"""The object that a user holds: a fitted run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.effects.table import EffectTable
from clef.errors import ClefError
from clef.evaluation.evaluate import Evaluation, evaluate
from clef.inference import questions
from clef.inference.by_shard import predict_by_shard
from clef.inference.cautions import log_cautions
from clef.inference.dose_finding import DoseChoice
from clef.inference.events import read_events
from clef.inference.fates import Fates
from clef.inference.plans import Give, Hold, Plan, Rule, Scale, Withhold, named_plans, shared_edits
from clef.inference.queries import QuerySource, TimeLike
from clef.inference.ranking import Ranking
from clef.inference.request import Request
from clef.inference.results import Edited, Prediction
from clef.inference.risks import Risk
from clef.inference.targets import Target, read_targets
from clef.options import Options
from clef.outputs import kind_of, newest
from clef.tables.reading import TableSource
from clef.training.trained import TRIALS_TABLE, Trained


@dataclass(frozen=True, repr=False)
class Run:
    path: Path
    trained: Trained

    @classmethod
    def load(cls, path: str | Path | None = None) -> "Run":
        """Open a run's folder, by default the newest in `runs/`."""
        folder = Path(path) if path else newest("runs", "run")
        return cls(folder, Trained.read(folder))

    @property
    def options(self) -> Options:
        return self.trained.options

    @property
    def variables(self) -> tuple[str, ...]:
        return self.trained.schema.variables

    @property
    def codes(self) -> pl.DataFrame:
        """`code, description, subjects, dose, unit`: training subjects, and their median dose.

        On a time course, `subjects` counts distinct cells.
        """
        table, atlas = self.trained.schema.vocabulary.table.drop("vector"), self.trained.atlas
        if atlas is None:
            return table
        cells = pl.col("code").replace_strict(atlas.evidence, default=0, return_dtype=pl.Int64)
        return table.with_columns(subjects=cells)

    def find_codes(self, *words: str) -> pl.DataFrame:
        """`code, description, recipients, dose, unit` of the codes with any of these words.

        A word may be part of a name or description, or a drug's brand or abbreviation. With no
        word, all codes are listed. The commonest come first.
        """
        counts = np.zeros(self.codes.height, dtype=np.int64)
        counts[: len(self.trained.recipients.count)] = self.trained.recipients.count
        dose = pl.col("dose").cast(pl.String).cast(pl.Float64)  # so that 8.6 stays 8.6
        table = self.codes.select(
            "code", "description", pl.Series("recipients", counts), dose, "unit"
        )
        found = table[self.trained.schema.vocabulary.search(words)] if words else table
        return found.sort("recipients", descending=True, maintain_order=True)

    def effects(
        self,
        code: str | Iterable[str] = (),
        variable: str | Iterable[str] = (),
        at: TimeLike | Iterable[TimeLike] | None = None,
    ) -> EffectTable:
        """What one usual dose of each code does to each variable, at these lags after it.

        With no code and no variable named, verdicts control the false discovery rate at 5%.
        """
        effects = questions.effects(self.trained, _listed(code), _listed(variable), at)
        log_cautions(effects.cautions)
        return effects

    def trials(self) -> pl.DataFrame:
        """For a tuned run: `trial, state, relative_mae, rounds, seconds`, then the options."""
        if not (self.path / TRIALS_TABLE).exists():
            raise ClefError(f"{self.path} has no trials, as it was not made by `clef tune`.")
        return pl.read_csv((self.path / TRIALS_TABLE).read_bytes(), infer_schema_length=None)

    def with_codes(self, codes: TableSource | None) -> "Run":
        """This run, able to take new codes with no retraining.

        `codes` is a FASTA file, or a table of `code` with a `sequence`, `description` or vector:
        whichever the run's embeddings were made from.
        """
        if codes is None:
            return self
        schema = self.trained.schema
        extended = replace(schema, vocabulary=schema.vocabulary.taking(codes))
        return replace(self, trained=replace(self.trained, schema=extended))

    def predict(
        self,
        events: TableSource,
        at: QuerySource,
        *,
        conditions: TableSource | None = None,
        subjects: TableSource | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> Prediction:
        """Forecast every variable at each query, from what came strictly before it.

        `at` is a table of `subject_id, time`, or times for every subject, such as `[24, "+6"]`.
        With `samples`, the table holds that many possible futures of each subject.
        """
        request = self._request(events, at, conditions, subjects)
        prediction = questions.predict(self.trained, request, samples, seed)
        log_cautions(prediction.cautions)
        return prediction

    def predict_dataset(
        self,
        data: str | Path | Dataset,
        at: QuerySource,
        out: str | Path,
        *,
        samples: int | None = None,
        seed: int = 0,
    ) -> int:
        """Write `predict`'s table for a prepared dataset of any size, and count its rows."""
        return predict_by_shard(self.trained, self.dataset(data), at, out, samples, seed)

    def edit(
        self,
        events: TableSource,
        at: QuerySource,
        *,
        conditions: TableSource | None = None,
        subjects: TableSource | None = None,
        give: Give | str | Iterable[Give | str] = (),
        withhold: Withhold | str | Iterable[Withhold | str] = (),
        scale: Scale | str | Iterable[Scale | str] = (),
        hold: Hold | str | Iterable[Hold | str] = (),
        rule: Rule | str | Iterable[Rule | str] = (),
        plans: Mapping[str, Plan] | Iterable[Plan] = (),
        only: str | Iterable[str] = (),
        rollout: bool = False,
        target: str | Iterable[str] = (),
        seed: int = 0,
    ) -> Edited:
        """Forecast with and without some edits.

        `plans` compares alternatives, and each of them includes the other edits.
        `only` confines the edits to some variables; `rollout` feeds samples back as history.
        Each `target`, such as `"potassium=4..5"`, is a range whose share of the time is reported.
        """
        shared = shared_edits(give=give, withhold=withhold, scale=scale, hold=hold, rule=rule)
        named, targets = named_plans(plans, shared), read_targets(target, self.variables)
        request = self._request(events, at, conditions, subjects)
        edited = questions.edit(self.trained, request, named, _listed(only), rollout, seed, targets)
        log_cautions(edited.cautions)
        return edited

    def risk(
        self,
        events: TableSource,
        at: QuerySource,
        *,
        event: str | Iterable[str],
        conditions: TableSource | None = None,
        subjects: TableSource | None = None,
        give: Give | str | Iterable[Give | str] = (),
        withhold: Withhold | str | Iterable[Withhold | str] = (),
        scale: Scale | str | Iterable[Scale | str] = (),
        hold: Hold | str | Iterable[Hold | str] = (),
        rule: Rule | str | Iterable[Rule | str] = (),
        plans: Mapping[str, Plan] | Iterable[Plan] = (),
        only: str | Iterable[str] = (),
        rollout: bool = False,
        seed: int = 0,
    ) -> Risk:
        """The chance of each `event`, such as `"potassium<3.5"`, at each query and by then.

        It is for usual care. With the edits of `edit`, it is given with and without them.
        """
        asked = read_events(event, self.variables)
        shared = shared_edits(give=give, withhold=withhold, scale=scale, hold=hold, rule=rule)
        named = named_plans(plans, shared) if shared or plans else {}
        request = self._request(events, at, conditions, subjects)
        risk = questions.risk(self.trained, request, asked, named, _listed(only), rollout, seed)
        log_cautions(risk.cautions)
        return risk

    def dose(
        self,
        events: TableSource,
        at: QuerySource,
        *,
        code: str,
        target: str,
        conditions: TableSource | None = None,
        subjects: TableSource | None = None,
    ) -> DoseChoice:
        """The chance of a `target` range, such as `"potassium=4..5"`, at each dose of a code.

        The doses are those that the training data supports, and the best may be none.
        """
        wanted = Target.parse(target, self.variables)
        request = self._request(events, at, conditions, subjects)
        choice = questions.dose(self.trained, request, code, wanted)
        log_cautions(choice.cautions)
        return choice

    @overload
    def fates(self, cells: Any, *, fate: str, rank: None = None, **edits: Any) -> Fates: ...
    @overload
    def fates(self, cells: Any, *, fate: str, rank: str, **edits: Any) -> Ranking: ...
    def fates(  # type: ignore[misc]
        self,
        cells: Any,
        *,
        fate: str,
        rank: str | None = None,
        knock_out: bool = False,
        give: Give | str | Iterable[Give | str] = (),
        withhold: Withhold | str | Iterable[Withhold | str] = (),
        scale: Scale | str | Iterable[Scale | str] = (),
        hold: Hold | str | Iterable[Hold | str] = (),
        plans: Mapping[str, Plan] | Iterable[Plan] = (),
        seed: int = 0,
    ) -> Fates | Ranking:
        """Each cell's chance of each fate, as the column `fate` of obs labels the last day's cells.

        With `rank`, factors are ordered by how far they move cells towards that fate, when held
        high or, with `knock_out`, at 0.
        """
        shared = shared_edits(give=give, withhold=withhold, scale=scale, hold=hold)
        if rank is None and knock_out:
            raise ClefError("--knock-out belongs to --rank. For one gene, write --hold GENE=0.")
        if rank is not None and plans:
            raise ClefError("--rank tries a plan for each factor. Leave out --plan.")
        if rank is None:
            named = named_plans(plans, shared) if shared or plans else {}
            result: Fates | Ranking = questions.fates(self.trained, cells, fate, named)
        else:
            result = questions.rank(self.trained, cells, fate, rank, shared, knock_out, seed)
        log_cautions(result.cautions)
        return result

    def evaluate(
        self,
        split: str = "test",
        *,
        warmup: int | None = None,
        data: str | Path | Dataset | None = None,
        event: str | Iterable[str] = (),
        by: str | None = None,
    ) -> Evaluation:
        """Score against last value and VAR, on the run's own dataset or on `data`.

        Each `event` has its chances scored. `by` names a static feature, to score its subgroups.
        """
        events = read_events(event, self.variables)
        scores = evaluate(self.trained, self.dataset(data), split, warmup, events, by)
        log_cautions(scores.cautions)
        return scores

    def report(
        self, out: str | Path, split: str | None = None, *, data: str | Path | Dataset | None = None
    ) -> None:
        """Write one self-contained HTML page, on the test split or else on val."""
        from clef.report.run import run_report

        run_report(self.trained, self.path, self.dataset(data), split, out)

    def dataset(self, data: str | Path | Dataset | None = None) -> Dataset:
        """The dataset named, or else the one trained on, if it is still the same."""
        if data is not None:
            return data if isinstance(data, Dataset) else Dataset.open(data)
        path = self.trained.dataset
        if kind_of(path) is None:
            raise ClefError(
                f"The dataset of {self.path} is no longer at {path}. Name one with --data."
            )
        dataset = Dataset.open(path)
        if dataset.fingerprint != self.trained.fingerprint:
            raise ClefError(
                f"{path} has changed since {self.path} was fitted, so its test subjects may have "
                f"been trained on. Fit again, or pass --data {path} to score it all the same."
            )
        return dataset

    def _request(
        self,
        events: TableSource,
        at: QuerySource,
        conditions: TableSource | None,
        subjects: TableSource | None,
    ) -> Request:
        return Request.read(
            self.trained.schema, events, at, conditions, subjects, self.trained.atlas
        )

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}: {self.options.encoder}, {self.options.mode})"


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
