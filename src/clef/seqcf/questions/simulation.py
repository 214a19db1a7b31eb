"""A group's rates of each feature with and without an intervention, with intervals."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.study import CAVEAT, split_feature
from clef.seqcf.cohort.subgroups import Criterion, Where, parse_criteria, selected
from clef.seqcf.cohort.table import HISTORY, Cohort
from clef.seqcf.models.doubly_robust import MIN_PROPENSITY, Estimate, Population, Regimen
from clef.seqcf.models.propagation import Propagation
from clef.seqcf.models.propensity import TreatmentStage, fit_propensity
from clef.seqcf.models.relative_risk import Z95
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.interventions import Names, parse_interventions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

COLUMNS = ("feature", "factual", "counterfactual", "difference", "lower", "upper")
MODEL_DRAWS = 60
ROUNDING = 1e-6  # of the single-precision design
Change = tuple[float, float, float]  # a difference and its interval


@dataclass(frozen=True, eq=False)
class Simulation:
    table: pl.DataFrame  # COLUMNS, for each Past and Last column and the outcome
    crude: pl.DataFrame  # unadjusted rates in those treated as asked, and in the rest (Eq. 4)
    on_path: list[str]  # the columns that the graph lets change
    settings: dict[str, int]
    patients: int
    changed: int  # those whose interventions the question alters
    without_comparable: int  # those of them for whom the answer is an extrapolation
    method: str

    @property
    def question(self) -> str:
        """In words, such as `give Insulin_history`."""
        asked = (f"{'give' if on else 'withhold'} {name}" for name, on in self.settings.items())
        return ", ".join(asked) or "change nothing"

    def detailed(self) -> pl.DataFrame:
        """The rows that may change, with the crude figures beside them."""
        joined = self.table.join(self.crude, on="feature", maintain_order="left")
        return joined.filter(pl.col("feature").is_in(self.on_path))

    def to_dict(self) -> dict[str, Any]:
        rows = self.table.join(self.crude, on="feature", maintain_order="left").to_dicts()
        summary = {k: v for k, v in vars(self).items() if not isinstance(v, pl.DataFrame)}
        return summary | {"features": rows, "caveat": CAVEAT}

    def plot(self) -> "Figure":
        from clef.plots.study import effects_figure

        drugs = {key[0] for name in self.settings if (key := split_feature(name))}
        # Later use of the same drug changes most, and would dwarf the effects of interest.
        same_drug = [name for name in self.on_path if (split_feature(name) or [name])[0] in drugs]
        crude = pl.col("crude_as_asked") - pl.col("crude_others")
        rows = self.detailed().filter(~pl.col("feature").is_in(same_drug))
        rows = rows.with_columns(crude_difference=crude * (self.changed / self.patients))
        return effects_figure(rows, f"What if we {self.question}?", self.patients)


def simulate(
    structural_model: StructuralModel, cohort: Cohort, give: Names, withhold: Names, where: Where
) -> Simulation:
    design = structural_model.design
    cohort.require_outcome()
    settings = {
        design.index[f.name]: v for f, v in parse_interventions(cohort, give, withhold).items()
    }
    criteria = parse_criteria(cohort, where)
    chosen = selected(cohort, criteria)
    if not chosen.any():
        asked = " and ".join(criterion.text for criterion in criteria)
        raise ClefError(f"No patient of {cohort.label} has {asked}. Change --where.")
    scenario = _Scenario(structural_model, cohort, chosen, settings, criteria)
    shown = [column for column, node in enumerate(design.nodes) if node.period > HISTORY]
    factual = scenario.values[:, shown].mean(0, dtype=float)
    changes, method, without_comparable = (
        scenario.answer(shown) if scenario.differs.any() else ({}, "none", 0)
    )
    # No rate can leave 0..1.
    limits = np.array([changes.get(column, (0.0, 0.0, 0.0)) for column in shown]).T
    difference, lower, upper = (
        np.clip(limits * (abs(limits) > ROUNDING), -factual, 1 - factual) + 0.0
    )
    names = [design.nodes[column].name for column in shown]
    columns = (names, factual, factual + difference, difference, lower, upper)
    return Simulation(
        table=pl.DataFrame(dict(zip(COLUMNS, columns, strict=True))),
        crude=_crude(names, scenario.values[:, shown], scenario.differs),
        on_path=[design.nodes[c].name for c in shown if c in {*scenario.affected, *settings}],
        settings={design.nodes[column].name: value for column, value in settings.items()},
        patients=int(chosen.sum()),
        changed=int(scenario.differs.sum()),
        without_comparable=without_comparable,
        method=method,
    )


class _Scenario:
    def __init__(
        self,
        structural_model: StructuralModel,
        cohort: Cohort,
        chosen: np.ndarray,
        settings: dict[int, int],
        criteria: list[Criterion],
    ) -> None:
        self.structural_model, self.design = structural_model, structural_model.design
        self.settings, self.criteria = settings, criteria
        self.chosen = chosen
        self.is_fitted_cohort = cohort.frame.equals(self.design.cohort.frame)
        self.values = (self.design.values if self.is_fitted_cohort else self.design.encode(cohort))[
            chosen
        ]
        self.differs = (self.values[:, list(settings)] != list(settings.values())).any(1)
        self.affected = set().union(*(structural_model.descendants[c] for c in settings)) - set(
            settings
        )

    def answer(self, shown: list[int]) -> tuple[dict[int, Change], str, int]:
        """Each column's change, the method, and the number of patients with no comparable one."""
        for column, value in self.settings.items():
            if not (self.design.values[:, column] == value).any():
                raise ClefError(
                    f"Nobody in the fitted cohort has {self.design.nodes[column].name}={value}, "
                    "so its effect can't be learned. Try another period or intervention."
                )
        regimen = Regimen(self.design, self.settings, self.structural_model.descendants)
        first = regimen.stages[0]
        later = [
            criterion.column
            for criterion in self.criteria
            if self.design.index.get(criterion.column)
            not in (None, *first.confounders, *first.settings)
        ]
        if later:
            log.warning(
                "%s comes after the intervention, so the answer relies on the fitted models of "
                "each feature being right, and is not doubly robust.",
                " and ".join(later),
            )
            changes, method = self._propagated(), "propagation"
        else:
            changes, method = self._adjusted(regimen, shown), "doubly robust"
        for column, value in self.settings.items():
            changes[column] = (value - self.values[:, column].mean(dtype=float),) * 3
        propensity = np.prod(
            [stage.propensity_model.probability(self.values) for stage in regimen.stages], 0
        )
        return changes, method, int((self.differs & (propensity < MIN_PROPENSITY)).sum())

    def _adjusted(self, regimen: Regimen, shown: list[int]) -> dict[int, Change]:
        population = self._population(regimen.stages[0])
        unaffected = [c for c in shown if c not in self.affected and c not in self.settings]
        estimates: dict[int, Estimate] = dict(
            zip(unaffected, regimen.null_effects(unaffected, population), strict=True)
        )
        estimates |= {c: regimen.effect(c, population) for c in self.affected.intersection(shown)}
        return {column: (found.value, *found.interval()) for column, found in estimates.items()}

    def _population(self, first: TreatmentStage) -> Population:
        """The fitted cohort, weighted to stand for the selected patients."""
        design = self.design
        if not self.is_fitted_cohort:
            return Population(
                *map(
                    self._transport_weights,
                    ([*first.confounders, *first.settings], first.confounders),
                )
            )
        on_treatment = [c for c in self.criteria if design.index.get(c.column) in first.settings]
        if not on_treatment:
            return Population.of(self.chosen)
        treated = selected(design.cohort, on_treatment).astype(float)
        expected = fit_propensity(design, design.values, treated, first.confounders).probability(
            design.values
        )
        expected *= selected(design.cohort, (c for c in self.criteria if c not in on_treatment))
        return Population(self.chosen / self.chosen.sum(), expected / expected.sum())

    def _transport_weights(self, columns: list[int]) -> np.ndarray:
        """Odds weights that make the fitted cohort resemble the selected one in these columns."""
        fitted = self.design.values
        selection = np.repeat([0.0, 1.0], [len(fitted), len(self.values)])
        model = fit_propensity(self.design, np.vstack([fitted, self.values]), selection, columns)
        odds = np.exp(model.logit(fitted))
        return odds / odds.sum()

    def _propagated(self) -> dict[int, Change]:
        """Propagate the settings patient by patient, under many draws of the fitted models."""
        rng, rows = np.random.default_rng(0), np.arange(len(self.values))
        affected = self.structural_model.in_order(self.affected)
        settings = {column: np.full(len(rows), value) for column, value in self.settings.items()}
        differences = np.zeros((MODEL_DRAWS, len(affected)))
        for draw in differences:
            models = {
                column: self.structural_model.model(column).sampled(rng) for column in affected
            }
            propagation = Propagation(self.structural_model, self.values, models)
            world = propagation.run(rows, settings, lambda _: rng.random((len(rows), 1)))
            draw[:] = [
                (world[c][:, 0] - self.values[:, c]).mean() if c in world else 0 for c in affected
            ]
        centres, margins = differences.mean(0), Z95 * differences.std(0, ddof=1)
        return dict(
            zip(
                affected,
                zip(centres, centres - margins, centres + margins, strict=True),
                strict=True,
            )
        )


def _crude(names: list[str], values: np.ndarray, differs: np.ndarray) -> pl.DataFrame:
    def rates(group: np.ndarray) -> pl.Series:
        means = values[group].mean(0, dtype=float) if group.any() else [None] * len(names)
        return pl.Series(means, dtype=pl.Float64)

    return pl.DataFrame(
        {"feature": names, "crude_as_asked": rates(~differs), "crude_others": rates(differs)}
    )
