"""Which factors move cells towards a fate. All are screened, and the best are then simulated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.cells.atlas import BY_EXPERIMENT, Atlas
from clef.cells.regulation import is_regulator, responses
from clef.cells.routes import Itinerary, Origin, Route
from clef.effects.verdicts import Verdict, verdicts
from clef.errors import ClefError
from clef.inference.cell_arms import CellArm
from clef.inference.fates import Destinations
from clef.inference.plans import Edit, Give, Hold
from clef.inference.schedule import Schedule, scheduled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RISES, FALLS, CONTROLS = 20, 5, 10  # how many of each are simulated
HIGH = 0.99  # the quantile of a factor's own expression at which it is held
MOST_CELLS = 2_000  # whose mean stands for them all
EXPERIMENT, NEVER_PERFORMED = "experiment", "never performed"
_SCHEMA: dict[str, Any] = {
    "code": pl.String,
    **dict.fromkeys(["difference", "lower", "upper"], pl.Float64),
    **dict.fromkeys(["verdict", "basis", "edit"], pl.String),
    "is_control": pl.Boolean,
    "screen": pl.Float64,
}


@dataclass(frozen=True, repr=False)
class Ranking:
    fate: str
    # `code, difference, lower, upper, verdict, basis, edit, is_control, screen`. Factors that
    # were only screened come last, with no difference.
    table: pl.DataFrame
    control: float | None  # the largest change, either way, that an unrelated factor makes
    cautions: list[str]

    def plot(self) -> "Figure":
        """The simulated factors' changes, beside the range of the unrelated ones."""
        from clef.plots.fates import plot_ranking

        return plot_ranking(self.table.drop_nulls("difference"), self.fate, self.control)

    def __repr__(self) -> str:
        return repr(self.table)


def ranked(
    found: Destinations, fate: str, shared: list[Edit], knock_out: bool, seed: int
) -> Ranking:
    """Each experiment, and each factor held high or at 0, on top of the `shared` edits."""
    atlas, column, rng = found.atlas, found.index(fate), np.random.default_rng(seed)
    found = _with_cells_to_move(found, rng)
    request, histories, schedules, start = scheduled(found.request, {"": shared}, False)
    found = replace(found, request=request)
    unedited = CellArm.factual(histories)
    usual = found.futures(start, unedited.edited(schedules[""], rollout=True))

    def simulated(code: str, edit: Edit, **described: Any) -> dict[str, Any]:
        schedule = Schedule.of([*shared, edit], request, histories)
        figures = found.contrast(
            found.futures(start, unedited.edited(schedule, rollout=True)), usual
        )
        own = {name: float(figures[name][column]) for name in ("difference", "lower", "upper")}
        return {"code": code, **own, "edit": str(edit), **described}

    experiments = [code for code in atlas.days if code]
    rows = [simulated(code, Give(code), basis=EXPERIMENT, is_control=False) for code in experiments]
    if atlas.genes["is_factor"].any() or knock_out or not experiments:
        for hold, screen, role in _candidates(atlas, found.of_atlas[:, [column]], knock_out, rng):
            described = {
                "basis": NEVER_PERFORMED,
                "is_control": role == "control",
                "screen": screen,
            }
            only_screened = {"code": hold.variable, "edit": str(hold), **described}
            rows.append(simulated(hold.variable, hold, **described) if role else only_screened)
    table = pl.DataFrame(rows, _SCHEMA).fill_nan(None)
    control: Any = table.filter("is_control")["difference"].abs().max()
    table = table.with_columns(verdict=_verdicts(table, control or 0.0))
    table = table.sort(
        "difference", "screen", descending=True, nulls_last=True, maintain_order=True
    )
    cautions = [*found.cautions, *_cautions(atlas, table, control)]
    return Ranking(found.names[column], table, control, cautions)


def _with_cells_to_move(found: Destinations, rng: np.random.Generator) -> Destinations:
    """A sample of the control's cells before the last day. For experiments, the first day's."""
    request, days = found.request, found.days
    is_open = (days < found.last_day) & (request.trajectories.conditions.lengths == 0)
    if not is_open.any():
        raise ClefError(
            f"A ranking needs unperturbed cells from before the last day, {found.last_day:g}."
        )
    if len(found.atlas.days) > 1:
        is_open &= days == days[is_open].min()
    kept = np.sort(rng.permutation(np.flatnonzero(is_open))[:MOST_CELLS])
    return replace(found, request=request.of_subjects(kept), of_subjects=found.of_subjects[kept])


def _candidates(
    atlas: Atlas, is_fate: np.ndarray, knock_out: bool, rng: np.random.Generator
) -> Iterator[tuple[Hold, float, str | None]]:
    """Each factor's hold and screened change, and whether it is among the best or the controls."""
    genes = np.flatnonzero(is_regulator(atlas))
    values = atlas.values[:, genes]
    high = np.quantile(values, HIGH, axis=0)
    levels = atlas.lowest[genes] if knock_out else np.where(high > 0, high, values.max(0))
    screen = _screened(atlas, is_fate, genes, levels)

    # Unrelated factors vary among the last day's cells, but not with the fate.
    last = atlas.members(None, atlas.days[None][-1])
    factors, fate = (
        (x - x.mean(0)) / x.std(0).clip(1e-9) for x in (values[last], is_fate[last, 0])
    )
    is_unrelated = (np.abs(factors.T @ fate) < np.sqrt(len(last))) & factors.any(0)
    order = np.argsort(-screen, kind="stable")
    unrelated = rng.permutation(np.setdiff1d(np.flatnonzero(is_unrelated), order[:1]))[:CONTROLS]
    others = order[~np.isin(order, unrelated)]
    roles = dict.fromkeys([*others[:RISES], *others[-FALLS:]], "best") | dict.fromkeys(
        unrelated, "control"
    )
    for place in order.tolist():
        hold = Hold(atlas.genes["gene"][int(genes[place])], float(f"{levels[place]:.3g}"))
        yield hold, float(screen[place]), roles.get(place)


def _screened(
    atlas: Atlas, is_fate: np.ndarray, genes: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """To first order: how far a hold moves each day's cells, times the slope of their chance."""
    moved = responses(atlas, genes.tolist()) * ~is_regulator(atlas) @ atlas.loadings
    moved, days, total = moved + atlas.loadings[genes], atlas.days[None], np.zeros(len(genes))
    for day, _ in pairwise(days):
        cells = atlas.members(None, day)
        chance = Route.of(atlas, Origin.of(atlas, cells), Itinerary(day, days[-1])).expected(
            is_fate
        )
        places = atlas.places[cells] - atlas.places[cells].mean(0)
        covariance = places.T @ places / len(cells)
        ridge = (covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
        slopes = np.linalg.solve(covariance + ridge, places.T @ chance[:, 0] / len(cells))
        total += (atlas.logs(levels) - atlas.logs(atlas.values[cells][:, genes]).mean(0)) * (
            moved @ slopes
        )
    return total / (len(days) - 1)


def _verdicts(table: pl.DataFrame, control: float) -> pl.Series:
    """A hold that stands out from 0 and from the controls is still a guess."""
    difference, lower, upper = table.select("difference", "lower", "upper").to_numpy().T
    verdict = verdicts(difference, lower, upper).astype(object)
    is_held = (table["basis"] == NEVER_PERFORMED).to_numpy()
    stands_out = ((lower > 0) | (upper < 0)) & (np.abs(difference) > control)
    verdict[is_held] = np.where(stands_out, Verdict.GUESS, Verdict.NOT_DETECTED)[is_held]
    verdict[is_held & np.isnan(difference)] = "only screened"
    return pl.Series([str(each) for each in verdict], dtype=pl.String)


def _cautions(atlas: Atlas, table: pl.DataFrame, control: float | None) -> Iterator[str]:
    if (table["basis"] == EXPERIMENT).any():
        yield f"Each code is given to the earliest cells, and was {BY_EXPERIMENT}"
    if (table["basis"] == NEVER_PERFORMED).any():
        yield (
            "No experiment held these factors, so their order is a hypothesis. Intervals cover the "
            "sampling of cells, and not the error of the guess."
        )
        if not atlas.genes["is_factor"].any():
            yield "With no list of factors, all genes are ranked, and mere markers may lead."
        if left_out := atlas.source.factors_left_out:
            yield f"{left_out:,} listed factors are not among the run's genes, and are not ranked."
        if control is None:
            yield "No factor is unrelated to this fate, so there is no control."
