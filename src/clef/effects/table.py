"""The table of `clef effects`: each code's effect on each variable, with its diagnostics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from clef.effects.curves import interpolation
from clef.effects.fitted import Effects
from clef.effects.lookup import look_up
from clef.effects.responses import Obstacle, Response, standard_errors
from clef.effects.verdicts import (
    DETECTED,
    LEVEL,
    Verdict,
    e_values,
    margins,
    may_be_indication,
    p_values,
    q_values,
    verdicts,
)
from clef.features.doses import Doses
from clef.features.schema import Schema

if TYPE_CHECKING:
    from matplotlib.figure import Figure

USUAL_LAGS = 5
MOST_PLOTTED_ROWS, MOST_PLOTTED_CURVES = 20, 6
INDICATION_NOTE = "recipients already differed this way, so it may be confounding by indication"
MULTIPLE_TESTING_NOTE = "detected if asked about alone, but among this many it could be chance"
_FIGURES = (
    *("treated", "crude", "estimate", "centre", "error", "degrees"),
    *("noise", "overlap", "imbalance"),
)


@dataclass(frozen=True, repr=False)
class EffectTable:
    table: pl.DataFrame
    controls_false_discoveries: bool
    cautions: list[str]
    effects: Effects
    schema: Schema

    @cached_property
    def clearest(self) -> pl.DataFrame:
        """Each code and variable at the lag with the most evidence, the clearest first."""
        ranked = self.table.sort(
            ~pl.col("verdict").is_in(DETECTED),
            "p_value",
            pl.col("estimate").is_null(),
            nulls_last=True,
            maintain_order=True,
        )
        return ranked.unique(["code", "variable"], keep="first", maintain_order=True)

    @property
    def tally(self) -> str:
        counts = self.clearest["verdict"].value_counts().sort("count", "verdict").rows()
        listed = ", ".join(f"{count:,} {verdict}" for verdict, count in counts)
        return f"Of {self.clearest.height:,} pairs of a code and a variable: {listed}."

    def curve(self, code: str, variable: str, points: int = 60) -> pl.DataFrame:
        """The table's columns along one whole curve, at its knots and between them."""
        row, column = self.schema.vocabulary.find(code), self.schema.variables.index(variable)
        lags = np.ones(1)
        for response in look_up(self.effects, self.schema, row).responses:
            if column in response.variables:
                knots = response.curve.knots
                lags = np.union1d(knots, np.geomspace(knots[0], knots[-1], points))
        return effect_table(self.effects, self.schema, [row], [column], lags)

    def plot(self) -> "Figure":
        """A forest plot of the clearest effects, and the curves of the first few."""
        from clef.plots.effects import plot_effects

        # With one code and one variable, the forest has a row for each lag.
        rows = (self.table if self.clearest.height == 1 else self.clearest).head(MOST_PLOTTED_ROWS)
        rows = rows.with_columns(
            footnote=pl.when(pl.col("note") == MULTIPLE_TESTING_NOTE).then("note")
        )
        estimated = self.clearest.drop_nulls("estimate").head(MOST_PLOTTED_CURVES)
        curves = [
            self.curve(code, variable).with_columns(verdict=pl.lit(verdict))
            for code, variable, verdict in estimated["code", "variable", "verdict"].rows()
        ]
        return plot_effects(
            self._with_deviations(rows),
            pl.concat(curves) if curves else self.table.clear(),
            self.schema.time_unit,
        )

    def plot_verdicts(self) -> "Figure":
        """A map of each code and variable at its clearest lag."""
        from clef.plots.effects import plot_verdicts

        return plot_verdicts(self._with_deviations(self.clearest))

    def _with_deviations(self, rows: pl.DataFrame) -> pl.DataFrame:
        high, low = (self.schema.scaling.to_values(np.array(level)) for level in (1.0, -1.0))
        deviations = np.where(high > low, (high - low) / 2, 1.0)
        return rows.with_columns(
            deviation=pl.col("variable").replace_strict(self.schema.variables, deviations)
        )

    def __repr__(self) -> str:
        return repr(self.table)


def usual_lags(
    effects: Effects, schema: Schema, codes: Sequence[int], variables: Sequence[int]
) -> np.ndarray:
    """A few round lags along the best measured of these codes' curves."""
    responses = [r for code in codes[:20] for r in look_up(effects, schema, code).responses]
    responses = [r for r in responses if np.isin(r.variables, variables).any()]
    if not responses:
        return np.array([schema.tick])
    best = max(responses, key=lambda response: np.nan_to_num(response.evidence.treated).max())
    treated, knots = np.nan_to_num(best.evidence.treated, nan=1), best.curve.knots
    knots = knots[(treated >= treated.max() / 3) & best.covers(knots)]
    chosen = knots[np.linspace(0, len(knots) - 1, USUAL_LAGS).round().astype(int)]
    rounded = np.array([float(f"{lag:.2g}") for lag in chosen])
    exact = np.array([float(f"{lag:.5g}") for lag in chosen])
    return np.unique(np.where(best.covers(rounded) & (exact % 1 > 0), rounded, exact))


def effect_table(
    effects: Effects,
    schema: Schema,
    codes: Sequence[int],
    variables: Sequence[int],
    lags: np.ndarray,
    control_false_discoveries: bool = False,
) -> pl.DataFrame:
    """Of one usual dose, for the average recipient."""
    shape = (len(codes), len(variables), len(lags))
    figures = {name: np.full(shape, np.nan) for name in _FIGURES}
    notes, place = np.full(shape, "", dtype=object), np.full(len(schema.variables), -1)
    place[list(variables)] = np.arange(len(variables))
    for index, code in enumerate(codes):
        found = look_up(effects, schema, code)
        usual = Doses.usual(code, schema)
        for variable, obstacle in found.obstacles.items():
            if place[variable] >= 0:
                notes[index, place[variable]] = str(obstacle)
                figures["treated"][index, place[variable]] = found.recipients.get(variable, 0)
        for response in found.responses:
            if (asked := place[response.variables] >= 0).any():
                cells = index, place[response.variables[asked]]
                for name, values in _figures(response, usual, lags, found.is_guess).items():
                    figures[name][cells] = np.broadcast_to(values, (len(lags), len(asked))).T[asked]
                notes[cells] = np.where(
                    _is_known(response, usual, lags), "", str(Obstacle.UNSEEN_LAG)
                )

    treated, crude, estimate, centre, error, degrees, noise, overlap, imbalance = (
        figures[name].ravel() for name in _FIGURES
    )
    margin, p = margins(error, degrees), p_values(centre, error, degrees)
    verdict, q = verdicts(estimate, centre - margin, centre + margin), q_values(p, treated)
    note, is_detected = notes.ravel(), np.isin(verdict, DETECTED)
    note[may_be_indication(estimate, verdict, imbalance)] = INDICATION_NOTE
    if control_false_discoveries:
        may_be_chance = is_detected & (q > LEVEL)
        verdict[may_be_chance], note[may_be_chance] = Verdict.NOT_DETECTED, MULTIPLE_TESTING_NOTE
    code, variable, lag = (index.ravel() for index in np.indices(shape))
    described = schema.vocabulary.table.select("code", "dose", "unit")[
        np.array(codes, dtype=int)[code]
    ]
    columns = {
        "code": described["code"],
        "variable": pl.Series(schema.variables).gather(np.array(variables, dtype=int)[variable]),
        "at": lags[lag],
        "treated": pl.Series(treated.round()).cast(pl.Int64, strict=False),
        "dose": described["dose"].cast(pl.String).cast(pl.Float64),
        "unit": described["unit"],
        "crude": crude,
        "estimate": estimate,
        "lower": centre - margin,
        "upper": centre + margin,
        "verdict": verdict,
        "overlap": overlap,
        "e_value": e_values(estimate / noise.clip(1e-300)),
        "imbalance": imbalance,
        "p_value": p,
        "q_value": q,
        "note": pl.Series(note.tolist(), dtype=pl.String).replace("", None),
    }
    unit = pl.col("variable").replace_strict(schema.units, default=None, return_dtype=pl.String)
    return pl.DataFrame(columns).fill_nan(None).with_columns(variable_unit=unit)


def _is_known(response: Response, usual: Doses, lags: np.ndarray) -> np.ndarray:
    return response.covers(lags) & (lags >= usual.time[0])


def _figures(
    response: Response, usual: Doses, lags: np.ndarray, is_guess: bool
) -> dict[str, np.ndarray | float]:
    """Each broadcasts to [lags, n]. Lags count from the start of the `usual` dose."""
    terms, evidence = np.zeros((len(lags), response.curve.size)), response.evidence
    for time, amount in zip(usual.time, usual.amount, strict=True):
        begun = lags >= time
        terms[begun] += amount * response.usual_terms(lags[begun] - time)
    weights = interpolation(lags, response.curve.knots)
    covered = _is_known(response, usual, lags)[:, None]
    error, degrees = standard_errors([(response, terms)])
    seen = np.where(covered, 1, np.nan)
    estimate = terms @ response.coefficients * seen
    return {
        "treated": (weights @ evidence.treated)[:, None] * covered,
        "crude": weights @ evidence.crude * seen,
        "estimate": estimate,
        "centre": estimate - response.steadying(terms),
        "error": np.nan if is_guess else error * seen,
        "degrees": degrees,
        "noise": weights @ evidence.noise,
        "overlap": evidence.overlap,
        "imbalance": evidence.imbalance,
    }
