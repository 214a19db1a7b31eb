"""What if all these patients had received it? Rates in both arms, with intervals."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.study import CAVEAT
from clef.seqcf.cohort.table import HISTORY, Cohort
from clef.seqcf.models.conditionals import Mechanisms, Propagation
from clef.seqcf.models.effects import RARE, Estimate, Population, Regimen, Stage, fit_choice
from clef.seqcf.models.ratios import Z95
from clef.seqcf.questions.interventions import (
    Condition,
    Names,
    Where,
    conditions_of,
    selected,
    settings_of,
)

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
    crude: pl.DataFrame  # Eq. 4: unadjusted rates among those who had it, and those who did not
    on_path: list[str]  # the columns that the graph lets change
    settings: dict[str, int]
    patients: int
    changed: int  # those whose interventions the question alters
    without_comparable: int  # those of them for whom the answer is an extrapolation
    method: str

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

        return effects_figure(self)


def simulate(
    mechanisms: Mechanisms, cohort: Cohort, give: Names, withhold: Names, where: Where
) -> Simulation:
    design = mechanisms.design
    cohort.require_outcome()
    settings = {design.index[f.name]: v for f, v in settings_of(cohort, give, withhold).items()}
    conditions = conditions_of(cohort, where)
    chosen = selected(cohort, conditions)
    if not chosen.any():
        asked = " and ".join(condition.text for condition in conditions)
        raise ClefError(f"No patient of {cohort.label} has {asked}. Loosen --where.")
    question = _Question(mechanisms, cohort, chosen, settings, conditions)
    shown = [column for column, node in enumerate(design.nodes) if node.period > HISTORY]
    factual = question.values[:, shown].mean(0, dtype=float)
    changes, method, lonely = question.answer(shown) if question.differs.any() else ({}, "none", 0)
    # No rate can leave 0..1.
    limits = np.array([changes.get(column, (0.0, 0.0, 0.0)) for column in shown]).T
    difference, lower, upper = (
        np.clip(limits * (abs(limits) > ROUNDING), -factual, 1 - factual) + 0.0
    )
    names = [design.nodes[column].name for column in shown]
    columns = (names, factual, factual + difference, difference, lower, upper)
    return Simulation(
        table=pl.DataFrame(dict(zip(COLUMNS, columns, strict=True))),
        crude=_crude(names, question.values[:, shown], question.differs),
        on_path=[design.nodes[c].name for c in shown if c in {*question.moving, *settings}],
        settings={design.nodes[column].name: value for column, value in settings.items()},
        patients=int(chosen.sum()),
        changed=int(question.differs.sum()),
        without_comparable=lonely,
        method=method,
    )


class _Question:
    def __init__(
        self,
        mechanisms: Mechanisms,
        cohort: Cohort,
        chosen: np.ndarray,
        settings: dict[int, int],
        conditions: list[Condition],
    ) -> None:
        self.mechanisms, self.design = mechanisms, mechanisms.design
        self.settings, self.conditions = settings, conditions
        self.chosen = chosen
        self.is_fitted_cohort = cohort.frame.equals(self.design.cohort.frame)
        self.values = (self.design.values if self.is_fitted_cohort else self.design.encode(cohort))[
            chosen
        ]
        self.differs = (self.values[:, list(settings)] != list(settings.values())).any(1)
        self.moving = set().union(*(mechanisms.reach[c] for c in settings)) - set(settings)

    def answer(self, shown: list[int]) -> tuple[dict[int, Change], str, int]:
        """Each column's change, the method, and how many patients have nobody comparable."""
        for column, value in self.settings.items():
            if not (self.design.values[:, column] == value).any():
                raise ClefError(
                    f"Nobody in the fitted cohort has {self.design.nodes[column].name}={value}, "
                    "so its effect can't be learned. Try another period or intervention."
                )
        regimen = Regimen(self.design, self.settings, self.mechanisms.reach)
        first = regimen.stages[0]
        later = [
            condition.column
            for condition in self.conditions
            if self.design.index.get(condition.column) not in (None, *first.known, *first.settings)
        ]
        if later:
            log.warning(
                "%s comes after the intervention, so the answer rests on the shared-noise model "
                "and is not doubly robust.",
                " and ".join(later),
            )
            changes, method = self._propagated(), "propagation"
        else:
            changes, method = self._adjusted(regimen, shown), "doubly robust"
        for column, value in self.settings.items():
            changes[column] = (value - self.values[:, column].mean(dtype=float),) * 3
        chance = np.prod([stage.propensity.probability(self.values) for stage in regimen.stages], 0)
        return changes, method, int((self.differs & (chance < RARE)).sum())

    def _adjusted(self, regimen: Regimen, shown: list[int]) -> dict[int, Change]:
        population = self._population(regimen.stages[0])
        still = [c for c in shown if c not in self.moving and c not in self.settings]
        estimates: dict[int, Estimate] = dict(
            zip(still, regimen.screen(still, population), strict=True)
        )
        estimates |= {c: regimen.effect(c, population) for c in self.moving.intersection(shown)}
        return {column: (found.value, *found.interval()) for column, found in estimates.items()}

    def _population(self, first: Stage) -> Population:
        """The fitted cohort, weighted to stand for the selected patients."""
        design = self.design
        if not self.is_fitted_cohort:
            return Population(
                *map(self._resemblance, ([*first.known, *first.settings], first.known))
            )
        on_treatment = [c for c in self.conditions if design.index.get(c.column) in first.settings]
        if not on_treatment:
            return Population.of(self.chosen)
        treated = selected(design.cohort, on_treatment).astype(float)
        expected = fit_choice(design, design.values, treated, first.known).probability(
            design.values
        )
        expected *= selected(design.cohort, (c for c in self.conditions if c not in on_treatment))
        return Population(self.chosen / self.chosen.sum(), expected / expected.sum())

    def _resemblance(self, columns: list[int]) -> np.ndarray:
        """Each fitted patient's odds, by these columns, of being one of the selected instead."""
        ours = self.design.values
        selection = np.repeat([0.0, 1.0], [len(ours), len(self.values)])
        model = fit_choice(self.design, np.vstack([ours, self.values]), selection, columns)
        odds = np.exp(model.logit(ours))
        return odds / odds.sum()

    def _propagated(self) -> dict[int, Change]:
        """Play the settings out patient by patient, under many draws of the fitted models."""
        rng, rows = np.random.default_rng(0), np.arange(len(self.values))
        moving = self.mechanisms.in_order(self.moving)
        settings = {column: np.full(len(rows), value) for column, value in self.settings.items()}
        differences = np.zeros((MODEL_DRAWS, len(moving)))
        for draw in differences:
            models = {column: self.mechanisms.model(column).drawn(rng) for column in moving}
            propagation = Propagation(self.mechanisms, self.values, models)
            world = propagation.run(rows, settings, lambda _: rng.random((len(rows), 1)))
            draw[:] = [
                (world[c][:, 0] - self.values[:, c]).mean() if c in world else 0 for c in moving
            ]
        centres, margins = differences.mean(0), Z95 * differences.std(0, ddof=1)
        return dict(
            zip(
                moving, zip(centres, centres - margins, centres + margins, strict=True), strict=True
            )
        )


def _crude(names: list[str], values: np.ndarray, differs: np.ndarray) -> pl.DataFrame:
    def rates(group: np.ndarray) -> pl.Series:
        means = values[group].mean(0, dtype=float) if group.any() else [None] * len(names)
        return pl.Series(means, dtype=pl.Float64)

    return pl.DataFrame(
        {"feature": names, "crude_as_asked": rates(~differs), "crude_others": rates(differs)}
    )
