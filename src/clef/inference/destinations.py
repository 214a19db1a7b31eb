"""Where cells end up: the labels of the last-day cells that they come to resemble."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clef.cells.atlas import Atlas, nearest_cells
from clef.cells.expression import whole
from clef.errors import ClefError, nearest
from clef.inference.cell_arms import CellArm
from clef.inference.cell_futures import NO_STEP, CellFutures, filled
from clef.inference.cell_what_if import margin_of
from clef.inference.request import Request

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
        return np.where(
            has_arrived[:, None], self.of_subjects, futures.expected(self.of_atlas)
        ).clip(0, 1)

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
