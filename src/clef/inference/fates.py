"""What `fates` returns: each cell's chance of each fate, with and without edits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.cells.annotated import with_columns, with_notes
from clef.cells.clones import clone_agreement
from clef.effects.verdicts import verdicts
from clef.errors import ClefError
from clef.inference.cell_arms import CellArm, plan_cautions
from clef.inference.destinations import Destinations
from clef.inference.plans import Edit
from clef.inference.schedule import scheduled

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        if schedule.holds or schedule.factors:
            # Resampling the cells says nothing of a guess's own error.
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
