"""What `predict` and `edit` return: tables, cautions and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.cells.annotated import annotated_like, as_anndata, with_notes
from clef.effects.verdicts import DETECTED, Verdict, verdicts
from clef.features.doses import Doses
from clef.inference.cautions import OutOfRange
from clef.inference.forecast import Forecast
from clef.inference.intervals import Interval
from clef.inference.request import Request
from clef.inference.schedule import Schedule
from clef.inference.usage import PlanUsage

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Prediction:
    request: Request
    forecast: Forecast
    out_of_range: OutOfRange
    samples: np.ndarray | None = None  # [Q, V, S]
    sampling_cautions: Sequence[str] = ()

    @cached_property
    def cautions(self) -> list[str]:
        own = self.sampling_cautions or self.out_of_range.cautions(self.request.schema)
        return [*self.request.cautions, *own]

    @cached_property
    def table(self) -> pl.DataFrame:
        """`subject_id, time, variable, value, lower, upper, concept, mean`, with a 90% interval.

        With samples it is `subject_id, time, variable, sample, value`.
        """
        if self.samples is None:
            return self.request.table(value=self.forecast.value, **self._layers)
        rows, count = self.request.table(), self.samples.shape[2]
        row, sample = np.divmod(np.arange(self.samples.size), count)
        table = rows[row].with_columns(
            sample=sample, value=pl.Series(self.samples.ravel(), dtype=pl.Float64, nan_to_null=True)
        )
        return table.select(pl.exclude("unit"), pl.col("^unit$"))

    @property
    def _layers(self) -> dict[str, np.ndarray]:
        found = self.forecast
        concept = self.request.schema.scaling.concepts(found.value, found.anchor)
        return {"lower": found.lower, "upper": found.upper, "concept": concept, "mean": found.mean}

    def to_anndata(self) -> Any:
        """A row a query: X is the median, with the layers `lower`, `upper`, `concept` and `mean`.

        With samples, there is a row for each query and sample, and no layer.
        """
        keys, query = self.request.keys, np.arange(len(self.request.time))
        if self.samples is None:
            layers = {"X": self.forecast.value, **self._layers}
        else:
            query, sample = np.divmod(
                np.arange(len(query) * self.samples.shape[2]), self.samples.shape[2]
            )
            keys = keys[query].with_columns(sample=sample)
            layers = {"X": self.samples.swapaxes(1, 2).reshape(len(query), -1)}
        return with_notes(_anndata(self.request, keys, query, layers), self.cautions)

    def plot_paths(self) -> "Figure":
        """Mean forecast paths over an embedding of the measured cells."""
        from clef.inference.cell_figures import paths_figure

        return paths_figure(self.request, {"forecast": self.forecast})

    def plot(self, subject: int | str | None = None, variables: Sequence[str] = ()) -> "Figure":
        """One subject's history and forecast, by default the first subject's."""
        return self.plot_subject(subject, variables)

    def plot_subject(
        self, subject: int | str | None, variables: Sequence[str] = (), **extras: Any
    ) -> "Figure":
        """The extras are the `outcomes` and `units` of `subject_figure`."""
        from clef.inference.figures import subject_figure

        return subject_figure(
            self.request, self.forecast, {}, {}, subject, variables, samples=self.samples, **extras
        )

    def __repr__(self) -> str:
        return repr(self.table)


@dataclass(frozen=True, repr=False)
class Edited:
    request: Request
    factual: Forecast
    arms: dict[str, Forecast]  # by plan
    intervals: dict[str, Interval]
    schedules: dict[str, Schedule]
    usage: PlanUsage  # the doses that each plan gives
    time_in_range: pl.DataFrame  # plan, range, factual, edited
    editable: np.ndarray  # [V] false for a variable that `only` keeps at the factual
    cautions: list[str]
    counted: dict[str, np.ndarray | None]  # by plan, any queries [Q] that its means are kept to

    @cached_property
    def table(self) -> pl.DataFrame:
        """`subject_id, time, variable, factual, edited, difference, concept`, then 90% intervals.

        Those are `factual_lower, factual_upper, edited_lower, edited_upper`.
        With several plans, a last column `plan` names each.
        """
        tables = [
            self.request.table(
                factual=self.factual.value,
                edited=arm.value,
                difference=arm.value - self.factual.value,
                concept=self._concepts(arm),
                factual_lower=self.factual.lower,
                factual_upper=self.factual.upper,
                edited_lower=arm.lower,
                edited_upper=arm.upper,
            ).with_columns(plan=pl.lit(name, pl.String))
            for name, arm in self.arms.items()
        ]
        return pl.concat(tables) if len(tables) > 1 else tables[0].drop("plan")

    def _concepts(self, arm: Forecast) -> np.ndarray:
        return self.request.schema.scaling.concepts(arm.value, arm.anchor)

    @cached_property
    def summary(self) -> pl.DataFrame:
        """`plan, at, variable, subjects, factual, edited, difference, lower, upper, verdict`.

        These are means over the subjects, with the 95% interval of the difference.
        """
        groups, variables = self.request.groups, pl.Series(self.request.schema.variables)
        group, variable = np.divmod(np.arange(len(groups.labels) * len(variables)), len(variables))
        tables = []
        for name, arm in self.arms.items():
            counted = self.counted[name]
            factual = groups.means(self.factual.value, counted).ravel()
            difference = groups.means(arm.value - self.factual.value, counted).ravel()
            lower, upper = (bound.ravel() for bound in self.intervals[name])
            verdict = verdicts(difference, lower, upper)
            columns = {
                "plan": name,
                "at": groups.labels.gather(group),
                "variable": variables.gather(variable),
                "subjects": np.bincount(groups.of_query, counted).astype(int)[group],
                "factual": factual,
                "edited": factual + difference,
                "difference": difference,
                # A value that stops at its floor has moved less than the effect would take it.
                "lower": np.minimum(lower, difference),
                "upper": np.maximum(upper, difference),
                "verdict": verdict,
            }
            tables.append(pl.DataFrame(columns))
        return self.request.with_units(pl.concat(tables).fill_nan(None))

    def to_anndata(self) -> Any:
        """A row a plan and query: X is edited, and `table`'s other columns are layers."""
        request, arms = self.request, self.arms.values()
        edited, lower, upper = (
            np.concatenate(ends) for ends in zip(*(arm[:3] for arm in arms), strict=True)
        )
        factual, low, high = (np.tile(end, (len(arms), 1)) for end in self.factual[:3])
        layers = {"X": edited, "factual": factual, "difference": edited - factual}
        layers["concept"] = np.concatenate([self._concepts(arm) for arm in arms])
        layers |= {
            "factual_lower": low,
            "factual_upper": high,
            "edited_lower": lower,
            "edited_upper": upper,
        }
        rows = pl.concat(request.keys.with_columns(plan=pl.lit(n, pl.String)) for n in self.arms)
        data = _anndata(request, rows, np.tile(np.arange(len(request.time)), len(arms)), layers)
        return with_notes(data, self.cautions, summary=self.summary)

    def plot_paths(self, by: str | None = None) -> "Figure":
        """Mean paths over an embedding of the measured cells, and where each plan shifts them.

        The shifts are the means of neighbouring cells, or of each level of a column `by` of obs.
        """
        from clef.inference.cell_figures import paths_figure

        return paths_figure(self.request, {"factual": self.factual, **self.arms}, by)

    @cached_property
    def most_affected(self) -> list[str]:
        """The variables that the plans may move.

        Those with a detected or guessed change come first, by its size in standard deviations.
        The others' changes are noise, so they follow in the run's order.
        """
        schema, shape = self.request.schema, (-1, len(self.editable))
        verdict, factual, edited = (
            self.summary[name].to_numpy().reshape(shape)
            for name in ("verdict", "factual", "edited")
        )
        sizes = np.abs(schema.scaling.to_levels(edited) - schema.scaling.to_levels(factual))
        sizes = np.where(np.isin(verdict, [*DETECTED, Verdict.GUESS]), sizes, 0).mean(0)
        is_unknown = (verdict == Verdict.CANNOT_BE_ESTIMATED).all(0)
        return [schema.variables[i] for i in np.lexsort((is_unknown, -sizes)) if self.editable[i]]

    def plot(self, subject: int | str | None = None, variables: Sequence[str] = ()) -> "Figure":
        """A subject's factual and edited futures or, for a cohort, the mean differences."""
        from clef.inference.figures import cohort_figure

        variables = variables or self.most_affected[:4]
        if subject is None and len(self.request.ids) > 1:
            return cohort_figure(self.request, self.summary, variables)
        return self.plot_subject(subject, variables)

    def plot_subject(
        self, subject: int | str | None, variables: Sequence[str] = (), **extras: Any
    ) -> "Figure":
        """The extras are the `outcomes` and `units` of `subject_figure`."""
        from clef.inference.figures import subject_figure

        schedules = {
            plan: replace(each, given=Doses.joined([each.given, self.usage.plans[plan].likely]))
            for plan, each in self.schedules.items()
        }
        return subject_figure(
            self.request, self.factual, self.arms, schedules, subject, variables, **extras
        )

    def __repr__(self) -> str:
        return repr(self.table)


def _anndata(
    request: Request, rows: pl.DataFrame, query: np.ndarray, layers: dict[str, np.ndarray]
) -> Any:
    data = as_anndata(rows, request.schema.variables, layers)
    if request.cells is None or (request.cell_rows < 0).any():
        return data
    return annotated_like(data, request.cells, request.cell_rows[request.subject[query]])
