"""What `predict` and `edit` return: tables, cautions and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from clef.editing.cells import edited_anndata, prediction_anndata
from clef.editing.changes import Changes
from clef.editing.request import Request

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Arm(NamedTuple):
    """[Q, V], in the data's own units."""

    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    concept: np.ndarray
    replicates: np.ndarray  # [any, Q, V] the value under effects estimated on half the subjects


@dataclass(frozen=True, repr=False)
class Prediction:
    request: Request
    arm: Arm
    cautions: list[str]

    @cached_property
    def table(self) -> pl.DataFrame:
        """`subject_id, time, variable, value, lower, upper, concept`, with a 90% interval."""
        arm = self.arm
        return self.request.table(
            value=arm.value, lower=arm.lower, upper=arm.upper, concept=arm.concept
        )

    def to_anndata(self) -> Any:
        """A row a query: X is the forecast, with the layers `lower`, `upper` and `concept`."""
        return prediction_anndata(self)

    def plot_paths(self) -> "Figure":
        """Mean forecast paths over an embedding of the measured cells."""
        from clef.report.cells import plot_paths

        return plot_paths(self.request, {"forecast": self.arm.value})

    def plot(self, subject: int | str | None = None, variables: Sequence[str] = ()) -> "Figure":
        """One subject's history and forecast, by default the first subject's."""
        from clef.report.trajectory import plot_subject

        return plot_subject(self, subject, variables)

    def __repr__(self) -> str:
        return repr(self.table)


@dataclass(frozen=True, repr=False)
class Edited:
    request: Request
    factual: Arm
    arms: dict[str, Arm]  # by plan
    changes: dict[str, Changes]
    cautions: list[str]

    @cached_property
    def table(self) -> pl.DataFrame:
        """`subject_id, time, variable, factual, edited, difference, concept`.

        With several plans, a last column `plan` names each.
        """
        tables = [
            self.request.table(
                factual=self.factual.value,
                edited=arm.value,
                difference=arm.value - self.factual.value,
                concept=arm.concept,
            ).with_columns(plan=pl.lit(name, pl.String))
            for name, arm in self.arms.items()
        ]
        return pl.concat(tables) if len(tables) > 1 else tables[0].drop("plan")

    @cached_property
    def summary(self) -> pl.DataFrame:
        """`plan, at, variable, subjects, factual, edited, difference, lower, upper`: cohort means.

        The 95% interval of the difference joins the spread between these subjects with the
        uncertainty of the fitted effects.
        """
        request, variables = self.request, self.request.schema.variables
        labels, group = np.unique(request.label.to_numpy(), return_inverse=True)
        tables = []
        for name, arm in self.arms.items():
            for index in np.argsort(np.bincount(group, request.time) / np.bincount(group)):
                rows = group == index
                count, factual = int(rows.sum()), self.factual.value[rows]
                differences = arm.value[rows] - factual
                mean = differences.mean(0)
                margin = np.hypot(
                    _margin(differences) / np.sqrt(count), _margin(arm.replicates[:, rows].mean(1))
                )
                columns = {
                    "plan": name,
                    "at": labels[index],
                    "variable": variables,
                    "subjects": count,
                    "factual": factual.mean(0),
                    "edited": arm.value[rows].mean(0),
                    "difference": mean,
                    "lower": mean - margin,
                    "upper": mean + margin,
                }
                tables.append(pl.DataFrame(columns))
        return pl.concat(tables)

    def to_anndata(self) -> Any:
        """A row a plan and query: X is edited; the layers are `factual, difference, concept`."""
        return edited_anndata(self)

    def plot_paths(self) -> "Figure":
        """Mean factual and edited paths over an embedding of the measured cells."""
        from clef.report.cells import plot_paths

        arms = {"factual": self.factual, **self.arms}
        return plot_paths(self.request, {name: arm.value for name, arm in arms.items()})

    @cached_property
    def most_affected(self) -> list[str]:
        """The variables, by how far the plans move them against their usual spread."""
        scaling = self.request.schema.scaling
        factual = scaling.to_levels(self.factual.value)
        moved = sum(
            np.abs(scaling.to_levels(a.value) - factual).mean(0) for a in self.arms.values()
        )
        return [self.request.schema.variables[i] for i in np.argsort(-moved, kind="stable")]

    def plot(self, subject: int | str | None = None, variables: Sequence[str] = ()) -> "Figure":
        """A subject's factual and edited futures or, for a cohort, the mean differences."""
        from clef.report.trajectory import plot_cohort, plot_subject

        variables = variables or self.most_affected[:4]
        if subject is None and len(self.request.ids) > 1:
            return plot_cohort(self, variables)
        return plot_subject(self, subject, variables)

    def __repr__(self) -> str:
        return repr(self.table)


def _margin(samples: np.ndarray) -> np.ndarray | float:
    """Student's 95% margin for one more draw from the distribution of these rows."""
    from scipy.special import stdtrit  # a third of a second, which `predict` is spared

    if len(samples) < 2:
        return 0.0
    return stdtrit(len(samples) - 1, 0.975) * (samples - samples[0]).std(0, ddof=1)
