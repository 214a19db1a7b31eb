"""A fitted study: its cohort and models, their folder, and the questions that they answer."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from polars.exceptions import PolarsError

from clef.errors import ClefError
from clef.outputs import check_folder, read_manifest, replacing_folder, write_manifest
from clef.seqcf.cohort.reading import CohortSource, read_cohort
from clef.seqcf.cohort.study import FORMAT_VERSION, KIND, STUDY_FILE, Study, StudySource, load_study
from clef.seqcf.cohort.subgroups import Where
from clef.seqcf.cohort.table import ID, UNCLASSIFIED, Cohort
from clef.seqcf.models.design import Design
from clef.seqcf.models.graph import Graph
from clef.seqcf.models.logistic import Logistic
from clef.seqcf.models.outcome_model import (
    Performance,
    fit_risk,
    predict_risk,
    require_both_outcomes,
)
from clef.seqcf.models.screening import screen_cohort
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.interventions import Names
from clef.seqcf.questions.plans import Explanation, explain
from clef.seqcf.questions.plausibility import Verdicts, changed_row, check_counterfactuals
from clef.seqcf.questions.simulation import Simulation, simulate
from clef.seqcf.trials.result import Trial
from clef.tables.reading import TableSource

if TYPE_CHECKING:
    from lightgbm import Booster
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

COHORT, GRAPH = "cohort.parquet", "graph.parquet"
CONDITIONALS, TREES, TRIALS = "conditionals.json", "risk.txt", "trials.json"


@dataclass(frozen=True, eq=False)
class FittedStudy:
    """Where a method takes a cohort, the default is the one that the study was fitted on."""

    cohort: Cohort  # as coded
    structural_model: StructuralModel
    performance: Performance
    trees: str  # the outcome model, in LightGBM's text format
    trials: tuple[Trial, ...] = ()  # results that were kept for the report

    @property
    def study(self) -> Study:
        return self.cohort.study

    @property
    def graph(self) -> Graph:
        return self.structural_model.graph

    @cached_property
    def risk_model(self) -> "Booster":
        import lightgbm

        return lightgbm.Booster(model_str=self.trees)

    def patients(self, cohort: CohortSource | None = None) -> Cohort:
        if cohort is None:
            return self.cohort
        return self.structural_model.design.align(read_cohort(cohort, self.study))

    def risk(self, cohort: CohortSource | None = None) -> pl.DataFrame:
        """`patient_id, risk`, by the outcome model."""
        patients = self.patients(cohort)
        values = self.structural_model.design.encode(patients.carried_forward())
        return patients.frame.select(ID, risk=predict_risk(self.risk_model, values))

    def explain(
        self,
        cohort: CohortSource | None = None,
        patients: Iterable[object] = (),
        *,
        plans: int = 3,
        most_interventions: int = 3,
    ) -> Explanation:
        """The best plausible plans for these patients, or for all."""
        chosen = self.patients(cohort).carried_forward()
        ids = [patients] if isinstance(patients, str | Integral) else patients
        if ids := list(dict.fromkeys(map(str, ids))):
            chosen = chosen.take(chosen.rows_of(pl.Series(ids), "--patient"))
        return explain(self.structural_model, self.risk_model, chosen, plans, most_interventions)

    def simulate(
        self,
        cohort: CohortSource | None = None,
        *,
        give: Names = (),
        withhold: Names = (),
        where: Where = (),
    ) -> Simulation:
        """Estimate each rate had these interventions been given to, or withheld from, everyone."""
        return simulate(
            self.structural_model, self.patients(cohort).carried_forward(), give, withhold, where
        )

    def check(self, counterfactuals: TableSource, cohort: CohortSource | None = None) -> Verdicts:
        """Check rows in cohort format against P1, P2 and P3."""
        return check_counterfactuals(self.structural_model, self.patients(cohort), counterfactuals)

    def check_change(
        self, patient: object, changes: Mapping[str, int], cohort: CohortSource | None = None
    ) -> Verdicts:
        """Check one patient with some features changed, such as `{"E11_last": 0}`."""
        patients = self.patients(cohort)
        return self.check(changed_row(patients, patient, changes), patients)

    def with_trial(self, trial: Trial) -> "FittedStudy":
        """The study with a trial's result too, in place of any earlier one of the same protocol."""
        others = [each for each in self.trials if not each.protocol.equals(trial.protocol)]
        return replace(self, trials=(*others, trial))

    def plot(self) -> "Figure":
        from clef.plots.study import calibration_figure

        return calibration_figure(pl.DataFrame(self.performance.calibration))

    def to_dict(self) -> dict[str, Any]:
        return {
            "study": self.study.name,
            "patients": len(self.cohort),
            "cases": int(self.cohort.frame["outcome"].sum()),
            "features": len(self.cohort.features),
            "covariates": list(self.cohort.covariates),
            "unclassified": self.cohort.unclassified,
            "edges": self.graph.counts(),
            **asdict(self.performance),
        }

    def save(self, out: str | Path) -> None:
        """Write a folder of JSON, Parquet and text. It holds the cohort's rows."""
        models = {
            column: [model.terms, model.weights.tolist(), model.covariance.tolist()]
            for column, model in self.structural_model.models.items()
        }
        check_folder(out, KIND, [self.cohort.label])
        with replacing_folder(out, KIND) as folder:
            (folder / STUDY_FILE).write_text(self.study.model_dump_json(indent=2), encoding="utf-8")
            (folder / CONDITIONALS).write_text(json.dumps(models), encoding="utf-8")
            (folder / TREES).write_bytes(self.trees.encode())
            trials = json.dumps([trial.to_dict() for trial in self.trials])
            (folder / TRIALS).write_text(trials, encoding="utf-8")
            self.cohort.frame.write_parquet(folder / COHORT)
            self.graph.edges.write_parquet(folder / GRAPH)
            content = {"performance": asdict(self.performance), "trees_length": len(self.trees)}
            write_manifest(folder, KIND, FORMAT_VERSION, content)

    @classmethod
    def load(cls, folder: str | Path) -> "FittedStudy":
        folder = Path(folder)
        manifest = read_manifest(folder, KIND, FORMAT_VERSION)
        try:
            cohort = read_cohort(folder / COHORT, load_study(folder))
            edges = pl.read_parquet(folder / GRAPH, glob=False)
            trees = (folder / TREES).read_bytes().decode()
            if len(trees) != manifest["trees_length"]:  # LightGBM would crash the process
                raise ValueError(f"{TREES} has changed")
            models = {
                int(column): Logistic(tuple(map(tuple, terms)), np.array(weights), np.array(spread))
                for column, (terms, weights, spread) in json.loads(
                    (folder / CONDITIONALS).read_bytes()
                ).items()
            }
            performance = Performance(**manifest["performance"])
            kept = (
                json.loads((folder / TRIALS).read_bytes()) if manifest["format_version"] > 1 else []
            )
            trials = tuple(map(Trial.from_dict, kept))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, PolarsError) as error:
            raise ClefError(
                f"The study in {folder} is damaged: {error}\nCopy it again, or fit it again."
            ) from None
        cohort = replace(cohort, label="the fitted cohort")
        design = Design.of(cohort.carried_forward())
        structural_model = StructuralModel(design, Graph(edges, design.nodes), models)
        return cls(cohort, structural_model, performance, trees, trials)


def fit(cohort: CohortSource, study: StudySource = None, *, seed: int = 0) -> FittedStudy:
    """Train the outcome model, the graph and a model of each changeable feature."""
    cohort = screen_cohort(read_cohort(cohort, study))
    if not 0 <= seed < 2**31:
        raise ClefError(f"--seed is {seed}. Give a whole number from 0 to {2**31 - 1}.")
    require_both_outcomes(cohort)
    if all(feature.role == UNCLASSIFIED for feature in cohort.features):
        log.warning(
            "No concept of %s is in the taxonomy of the study %r, so there will be nothing to "
            "explain or simulate. Give its own study with --study.",
            *(cohort.label, cohort.study.name),
        )
    log.info(
        "Learning the graph from %d patients and %d features", len(cohort), len(cohort.features)
    )
    structural_model = StructuralModel.learn(cohort)
    log.info("Training the outcome model")
    model, performance = fit_risk(structural_model.design, seed)
    for column in (
        *structural_model.descendants,
        *structural_model.modifiable,
        structural_model.design.outcome,
    ):
        structural_model.model(column)
    if performance.auroc_lower <= 0.5:
        log.warning("The outcome model does no better than chance on held-out patients.")
    return FittedStudy(cohort, structural_model, performance, model.model_to_string())


def load(folder: str | Path) -> FittedStudy:
    """Open a folder that `FittedStudy.save` or `clef seqcf fit` wrote."""
    return FittedStudy.load(folder)
