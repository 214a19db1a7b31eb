"""Scores of a time course as populations of cells, since no cell is measured twice."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist, pdist

from clef.cells.atlas import Atlas
from clef.cells.routes import Itinerary, Origin, Route
from clef.cells.transport import thinned, transport_map

MOST_CELLS, MOST_DAYS = 1_000, 12


def energy_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between two samples of points; 0 on average where they share a distribution."""
    return float(2 * cdist(first, second).mean() - pdist(first).mean() - pdist(second).mean())


def held_out_days(fitted: Atlas, whole: Atlas) -> pl.DataFrame | None:
    """`day, cells, clef, day before, day after`: energy distances from that day's real cells.

    Each inner day of the control is left out in turn, and its neighbours are linked directly.
    """
    days, rng, rows = fitted.days[None].tolist(), np.random.default_rng(0), []

    def cells_of(atlas: Atlas, day: float) -> np.ndarray:
        return rng.permutation(atlas.members(None, day))[:MOST_CELLS]

    inner = list(zip(days, days[1:], days[2:], strict=False))
    for before, day, after in inner[:: 1 + len(inner) // (MOST_DAYS + 1)]:
        sources, targets = cells_of(fitted, before), cells_of(fitted, after)
        plan = transport_map(fitted.places[sources], fitted.places[targets])
        row, column, weight = thinned(plan / plan.sum(1, keepdims=True), rng)
        links = pl.DataFrame({"source": sources[row], "target": targets[column], "weight": weight})
        bridged = replace(fitted, links=links.with_columns(branch=pl.lit(None, pl.String)))
        bridged = bridged.where(pl.col("day") != day)
        route = Route.of(bridged, Origin.of(fitted, sources), Itinerary(before, day))
        drawn = route.sampler(slice(None))(
            np.arange(len(sources)), rng.random((len(sources), 1, 3, 1))
        )
        real = fitted.place(whole.values[cells_of(whole, day)])
        models = {
            "clef": drawn[:, 0],
            "day before": fitted.values[sources],
            "day after": fitted.values[targets],
        }
        if min(len(real), len(sources), len(targets)) > 1:
            distances = {name: energy_distance(fitted.place(v), real) for name, v in models.items()}
            rows.append({"day": day, "cells": len(real), **distances})
    return pl.DataFrame(rows) if rows else None


def perturbations(fitted: Atlas, scored: Atlas) -> pl.DataFrame | None:
    """`code, day, cells, correlation, slope, baseline`, of each gene's change from the control.

    The forecast starts from the scored first-day cells, and the real change is among the scored
    cells of the last day. `baseline` is the correlation of the other experiments' mean change.
    """
    rows = list(_perturbations(fitted, scored))
    for row in rows:
        others = [other["forecast"] for other in rows if other is not row]
        row["baseline"] = _correlation(np.mean(others, 0), row["real"]) if others else None
    kept = [
        {n: figure for n, figure in row.items() if n not in ("forecast", "real")} for row in rows
    ]
    return pl.DataFrame(kept).fill_nan(None) if rows else None


def _perturbations(fitted: Atlas, scored: Atlas) -> Iterator[dict[str, Any]]:
    first = float(fitted.days[None][0])
    rows = scored.members(None, first)
    origin = Origin(scored.values[rows], fitted.batch_numbers(scored.cells["batch"].gather(rows)))
    for code in filter(fitted.is_experiment, filter(None, scored.days)):
        day = float(np.intersect1d(scored.days[code], scored.days[None])[-1])
        if day > first and len(rows):
            treated, control = (scored.values[scored.members(arm, day)] for arm in (code, None))
            with_it, without = (
                Route.of(fitted, origin, Itinerary(first, day, given)).expected().mean(0)
                for given in (((first, code),), ())
            )
            real, forecast = treated.mean(0) - control.mean(0), with_it - without
            yield {
                "code": code,
                "day": day,
                "cells": len(treated),
                "correlation": _correlation(forecast, real),
                "slope": float(forecast @ real / max(real @ real, 1e-12)),
                "forecast": forecast,
                "real": real,
            }


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.std() * second.std() else np.nan
