"""Each cell's chance of each fate: the label of the last-day cell that it comes to resemble."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.cells.annotated import with_columns, with_notes
from clef.cells.atlas import Atlas, nearest_cells
from clef.cells.clones import clone_agreement
from clef.cells.expression import whole
from clef.effects.verdicts import verdicts
from clef.errors import ClefError, nearest
from clef.inference.cell_arms import CellArm, plan_cautions
from clef.inference.cell_futures import NO_STEP, CellFutures, filled
from clef.inference.cell_what_if import margin_of
from clef.inference.plans import Edit
from clef.inference.request import Request
from clef.inference.schedule import scheduled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VOTERS = 10  # the labelled cells nearest to an unlabelled one
MOST_FATES = 200


@dataclass(frozen=True)
class Destinations:
    """F fates, as the user's latest cells are labelled."""

    atlas: Atlas
    request: Request
    names: list[str]
    of_atlas: np.ndarray  # [C, F] each measured cell's chances of being of each kind
    of_subjects: np.ndarray  # [N, F] likewise
    labels: np.ndarray  # [N] the fate of a labelled cell of the latest day, or -1
    cautions: list[str]

    @classmethod
    def of(cls, atlas: Atlas, request: Request, column: str) -> "Destinations":
        assert request.cells
        cells = request.cells.take(request.cell_rows)
        labels = cells.labels(column, "--fate")
        if not (is_labelled := labels.is_not_null().to_numpy()).any():
            raise ClefError(f"No cell has a {column}. Label the last day's cells with their fates.")
        day, last = cells.days[is_labelled].max(), atlas.days[None][-1]
        voters = np.flatnonzero(is_labelled & (cells.days >= min(day, last)))
        names, fate = np.unique(labels.gather(voters).to_numpy(), return_inverse=True)
        if not 1 < len(names) <= MOST_FATES:
            raise ClefError(
                f"The cells of day {day:g} have {len(names):,} levels of {column}, and fates need "
                f"from 2 to {MOST_FATES}. Name a column of cell types, and include the last day."
            )
        places = atlas.place(filled(atlas, request.trajectories.values))

        def voted(points: np.ndarray) -> np.ndarray:
            """A labelled cell keeps its own label, as it is at no distance from itself."""
            squared, near = nearest_cells(points, places[voters], VOTERS)
            weights = 1 / (squared + 1e-6 * squared.max(1, keepdims=True) + 1e-12)
            votes = np.zeros((len(points), len(names)), np.float32)
            np.add.at(
                votes,
                (np.arange(len(points))[:, None], fate[near]),
                weights / weights.sum(1, keepdims=True),
            )
            return votes

        own = np.full(len(cells), -1)
        own[voters], of_subjects = fate, voted(places)
        of_subjects[voters] = np.eye(len(names))[fate]
        early = f"No cell after day {day:g} is labelled, so those of day {last:g} take its labels."
        cautions = [*request.cautions, *[early] * bool(day < last)]
        return cls(atlas, request, names.tolist(), voted(atlas.places), of_subjects, own, cautions)

    @property
    def last_day(self) -> float:
        return float(self.atlas.days[None][-1])

    def index(self, name: str) -> int:
        name = whole(pl.Series([str(name).strip()]))[0]
        alike = [fate for fate in self.names if fate.casefold() == name.casefold()]
        if name not in self.names and len(alike) != 1:
            raise ClefError(
                f"There is no fate {name!r}. The nearest are {nearest(name, self.names)}."
            )
        return self.names.index(name if name in self.names else alike[0])

    def futures(self, start: np.ndarray, arm: CellArm) -> CellFutures:
        return CellFutures.of(self.atlas, self.request, start, arm, self.last_day)

    def chances(self, futures: CellFutures) -> np.ndarray:
        """[N, F]. A cell of the last day has arrived."""
        has_arrived = (self.days >= self.last_day) & (futures.origins != NO_STEP)
        return np.where(has_arrived[:, None], self.of_subjects, futures.expected(self.of_atlas))

    @property
    def days(self) -> np.ndarray:
        return self.request.trajectories.steps.times

    def contrast(self, edited: CellFutures, usual: CellFutures) -> dict[str, Any]:
        """Each fate's mean chances, over the cells that have a step to go and an answer."""
        is_counted = edited.is_answered & usual.is_answered
        count = int(is_counted.sum())
        before, after = (
            each.replicates(is_counted, self.of_atlas)[0] / (count or np.nan)
            for each in (usual, edited)
        )
        margin = margin_of(edited, usual, is_counted, self.of_atlas)
        change = after - before
        return {
            "cells": count,
            "factual": before,
            "edited": after,
            "difference": change,
            "lower": np.maximum(change - margin, -before),
            "upper": np.minimum(change + margin, 1 - before),
        }


@dataclass(frozen=True, repr=False)
class Fates:
    destinations: Destinations
    factual: np.ndarray  # [N, F]
    arms: Mapping[str, np.ndarray]  # by plan; none without edits
    # `fate, cells, chance`; or `plan, fate, cells, factual, edited, difference, lower, upper,
    # verdict`. These are means over the cells before the last day.
    summary: pl.DataFrame
    cautions: list[str]

    @cached_property
    def table(self) -> pl.DataFrame:
        """`subject_id, fate, chance`, or with edits `factual_chance` and `edited_chance`.

        With several plans, a last column `plan` names each.
        """
        ids, names = self.destinations.request.ids, pl.Series("fate", self.destinations.names)
        subject, fate = np.divmod(np.arange(self.factual.size), len(names))
        keys = pl.DataFrame([ids.gather(subject), names.gather(fate)])
        if not self.arms:
            return keys.with_columns(chance=self.factual.ravel()).fill_nan(None)
        table = pl.concat(
            keys.with_columns(
                factual_chance=self.factual.ravel(), edited_chance=arm.ravel(), plan=pl.lit(plan)
            )
            for plan, arm in self.arms.items()
        ).fill_nan(None)
        return table.drop("plan") if len(self.arms) == 1 else table

    def against_clones(self, clones: str) -> pl.DataFrame:
        """`day, cells, model, error, correlation, likeliest`, from barcodes in `obs` or `obsm`."""
        found, request = self.destinations, self.destinations.request
        assert request.cells
        return clone_agreement(
            request.cells.take(request.cell_rows), clones, found.labels, self.factual
        )

    def to_anndata(self) -> Any:
        """The user's own, with a column of `obs` for each fate and arm."""
        request, arms = self.destinations.request, {"chance": self.factual}
        if self.arms:
            named = {
                f"edited_chance{f' ({plan})' * (len(self.arms) > 1)}": arm
                for plan, arm in self.arms.items()
            }
            arms = {"factual_chance": self.factual, **named}
        columns = {
            f"{name}_{fate}": chances[:, column]
            for name, chances in arms.items()
            for column, fate in enumerate(self.destinations.names)
        }
        assert request.cells
        return with_notes(
            with_columns(request.cells, request.cell_rows, columns),
            self.cautions,
            summary=self.summary,
        )

    @cached_property
    def embedding(self) -> pl.DataFrame:
        """`subject_id, x, y, day`: the cells' own layout, or two principal components."""
        from clef.inference.cell_figures import plane_of

        request = self.destinations.request
        return plane_of(request).cells.insert_column(0, request.ids)

    def plot(self) -> "Figure":
        """The commonest fates' chances over the embedding or, with edits, their changes."""
        from clef.inference.cell_figures import fates_figure

        return fates_figure(
            self.destinations.request, self.destinations.names, self.factual, self.arms
        )

    def __repr__(self) -> str:
        return repr(self.table)


def fates_under(destinations: Destinations, plans: Mapping[str, list[Edit]]) -> Fates:
    request, histories, schedules, start = scheduled(destinations.request, plans or {"": []}, False)
    found = replace(destinations, request=request)
    usual = found.futures(start, unedited := CellArm.factual(histories, schedules.values()))
    factual, cautions = found.chances(usual), [*found.cautions, *usual.cautions()]
    arms, parts = {}, []
    for plan in plans:
        edited = found.futures(start, unedited.edited(schedule := schedules[plan], rollout=True))
        if schedule.rules:
            raise ClefError("Fates take no rule. Give, withhold, hold or scale instead.")
        arms[plan], figures = found.chances(edited), found.contrast(edited, usual)
        if (
            schedule.holds or schedule.factors
        ):  # resampling cells says nothing of the guess's own error
            figures["lower"] = figures["upper"] = np.full(len(found.names), np.nan)
        verdict = verdicts(*(figures[name] for name in ("difference", "lower", "upper")))
        parts.append(
            pl.DataFrame({"plan": plan, "fate": found.names, **figures, "verdict": verdict})
        )
        cautions += [
            *schedule.cautions,
            *plan_cautions(found.atlas, request, schedule),
            *edited.cautions(),
        ]
    if not plans:
        figures = found.contrast(usual, usual)
        parts.append(
            pl.DataFrame(
                {"fate": found.names, "cells": figures["cells"], "chance": figures["factual"]}
            )
        )
    return Fates(
        found, factual, arms, pl.concat(parts).fill_nan(None), list(dict.fromkeys(cautions))
    )
