"""Learning the untreated level, and how much subjects differ in their response to a dose.

Taking the doses' estimated effects out of a measurement ("blipping it down") gives a value whose
mean is the untreated one for every history, whoever went on to be treated. The forecast for no
further dose is regressed on to those values.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import ndtr

from clef.effects.blips import blips, evidence_until
from clef.effects.curves import interpolation
from clef.effects.fitted import Effects
from clef.effects.untreated import FEATURES, Untreated, terms
from clef.features.batches import WINDOW, Pairs, make_batch
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.sampling import later_rows, measured_at, room_ahead
from clef.features.schema import Schema
from clef.model.distribution import LOWER, SCORES, UPPER
from clef.model.forecaster import Forecaster
from clef.model.spread import INTERVAL_KNOT

ORIGINS, ORIGINS_A_BATCH, TARGETS_AN_ORIGIN = 6000, 200, 6
KNOT_QUANTILES = (0.1, 0.35, 0.65, 0.9)  # of the gaps
PRIOR_SHIFT = 0.3  # the size of a plausible correction, in standard deviations of the forecast
PAIRS_A_SUBJECT = 16  # a subject's pairs overlap, so together they count as at most this many
HUBER = 1.0  # in standard deviations
# The skew of n normal values has a standard error of 1 / sqrt(n), and a plausible lean is 0.1.
SUBJECTS_FOR_HALF_A_LEAN = 100
MOST_VARIATION = 1.0
STUDENT_DEGREES = 4


class Sample(NamedTuple):
    """N later measurements of one variable, beside the forecast for no dose after the origin."""

    subject: np.ndarray
    gap: np.ndarray
    value: np.ndarray
    last: np.ndarray  # this and the next two are in levels
    median: np.ndarray
    deviation: np.ndarray
    skew: np.ndarray  # the mean of the central quantiles less the median, in deviations
    effects: np.ndarray  # the fields of `Blips`
    errors: np.ndarray


def fit_untreated(
    forecaster: Forecaster,
    stretch: np.ndarray,
    effects: Effects,
    parts: Sequence[Histories],
    schema: Schema,
) -> tuple[Untreated, Effects]:
    """The correction, and the effects with their variation between subjects."""
    samples = _sampled(forecaster, stretch, effects, parts, at_doses=False)
    every_gap = np.concatenate(
        [sample.gap for sample in samples.values()] or [np.array([schema.tick])]
    )
    gaps = np.append(0, np.unique(np.quantile(every_gap, KNOT_QUANTILES, method="nearest")))
    shifts = np.zeros((len(schema.variables), (len(gaps) - 1) * FEATURES))
    leans = np.zeros((len(schema.variables), len(gaps) - 1))
    for variable, sample in samples.items():
        shifts[variable], leans[variable] = _correction(sample, gaps, schema, variable)
    variations = {
        (response.curve.code, variable): float(variation)
        for variable, sample in _sampled(forecaster, stretch, effects, parts, at_doses=True).items()
        for response, variation in zip(
            effects.established[variable], _variations(sample, schema, variable), strict=True
        )
    }
    return Untreated(gaps, shifts, leans), effects.with_variations(variations)


def _sampled(
    forecaster: Forecaster,
    stretch: np.ndarray,
    effects: Effects,
    parts: Sequence[Histories],
    at_doses: bool,
) -> dict[int, Sample]:
    """By variable, from any histories, with the doses from their last rows on.

    Or `at_doses`, from those on which a dose was decided, up to the next decision to give one.
    """
    rng, total, subjects = np.random.default_rng(0), sum(len(p.owners) for p in parts), 0
    codes = effects.established_codes
    found: dict[int, list[Sample]] = defaultdict(list)
    for histories in parts if codes else ():
        rows, doses = histories.followed(), Doses.recorded(histories)
        if at_doses:
            doses = doses.take(np.isin(doses.code, codes))
            rows = np.intersect1d(rows, histories.last_rows(doses.owner, doses.time))
        rows = rng.permutation(rows[np.isfinite(histories.rows.times[rows])])
        rows = np.sort(rows[: ORIGINS * len(histories.owners) // total + 1])
        for start in range(0, len(rows), ORIGINS_A_BATCH):
            origins = rows[start : start + ORIGINS_A_BATCH].repeat(TARGETS_AN_ORIGIN)
            ahead = room_ahead(histories, origins, WINDOW) * rng.random(len(origins)) ** 2
            origins, targets = np.unique([origins, later_rows(histories, origins, ahead)], axis=1)
            cutoffs = evidence_until(effects, histories, origins)
            pairs = Pairs(origins, histories.rows.times[targets], cutoffs)
            for variable, sample, is_decided in _beside_forecasts(
                forecaster, stretch, effects, histories, pairs, targets
            ):
                sample = sample._replace(subject=subjects + sample.subject)
                found[variable].append(Sample(*(a[is_decided | (not at_doses)] for a in sample)))
        subjects += len(histories.statics)
    joined = {v: Sample(*map(np.concatenate, zip(*s, strict=True))) for v, s in found.items()}
    return {variable: sample for variable, sample in joined.items() if len(sample.gap)}


@torch.no_grad()
def _beside_forecasts(
    forecaster: Forecaster,
    stretch: np.ndarray,
    effects: Effects,
    histories: Histories,
    pairs: Pairs,
    targets: np.ndarray,
) -> Iterator[tuple[int, Sample, np.ndarray]]:
    """Each variable's measurements at the rows, and whether all their doses were decided first."""
    scaling, measured = histories.schema.scaling, measured_at(histories, targets)
    pair, variable, value = (a[np.isin(measured[1], list(effects.established))] for a in measured)
    if not len(pair):
        return
    forecast = forecaster(make_batch(histories, pairs, pair, variable))
    spread = forecast.spread.numpy() * stretch[..., variable] * scaling.change[variable]
    down, up = spread[:, : INTERVAL_KNOT + 1]
    deviation = ((down[-1] + up[-1]) / (2 * SCORES[UPPER])).clip(1e-6)
    skew = (up - down).mean(0) / (2 * deviation)
    median = forecast.level.mean(0).numpy()
    for column in np.unique(variable).tolist():
        own = variable == column
        origins, times, cutoffs, _ = pairs.take(pair[own])
        owner, last = histories.owners[origins], histories.anchors(origins, np.array([column]))
        *found, last_decision = blips(effects, column, histories, owner, cutoffs, times)
        levels = scaling.to_levels(last[:, 0], np.array(column)), median[own], deviation[own]
        gap = times - histories.rows.times[origins]
        sample = Sample(owner, gap, value[own], *levels, skew[own], *found)
        yield column, sample, last_decision == origins


def _correction(
    sample: Sample, gaps: np.ndarray, schema: Schema, variable: int
) -> tuple[np.ndarray, np.ndarray]:
    """The shifts, by Huber's regression, and the leans.

    No weight depends on the doses, which would select again.
    """
    blipped = schema.scaling.to_levels(sample.value - sample.effects.sum(1), np.array(variable))
    misses = (blipped - sample.median) / sample.deviation
    design = terms(gaps, sample.gap, sample.last, sample.median, sample.deviation)
    share = np.minimum(PAIRS_A_SUBJECT / np.bincount(sample.subject)[sample.subject], 1)
    prior, left = np.eye(design.shape[1]) / PRIOR_SHIFT**2, misses
    for _ in range(10):
        weighted = design.T * share / np.maximum(np.abs(left) / HUBER, 1)
        shifts = np.linalg.solve(weighted @ design + prior, weighted @ misses)
        left = misses - design @ shifts

    # Where the blipped values scatter far more than untreated ones would, they show the error of
    # the effects and not the level, as when many doses each multiply a value.
    nearest = interpolation(sample.gap, gaps)[:, 1:].argmax(1)
    trust, leans = np.zeros((2, len(gaps) - 1))
    for knot in np.unique(nearest):
        near = nearest == knot
        scatter = np.quantile(np.abs(left[near]), 0.9) / SCORES[UPPER]
        trust[knot] = 1 / (1 + max(scatter**2 - 1, 0) ** 2)
        leans[knot] = _lean(left[near], sample.skew[near], sample.subject[near])
    return shifts * trust.repeat(FEATURES), leans * trust


def _lean(misses: np.ndarray, skew: np.ndarray, subject: np.ndarray) -> float:
    """The skew of the misses, less the forecasts'.

    Those who needed no dose lack one tail. And calibration has moved the other quantiles by the
    median's error on held-out subjects, which a shift of them all would correct twice.
    """
    central = np.quantile(misses, ndtr(SCORES[LOWER : UPPER + 1]))
    found = (central - np.median(misses)).sum() / (len(central) - 1)
    count = len(np.unique(subject))
    return float((found - skew.mean()) * count / (count + SUBJECTS_FOR_HALF_A_LEAN))


def _variations(sample: Sample, schema: Schema, variable: int) -> np.ndarray:
    """[K] the standard deviation of a subject's response, as a share of the expected one.

    They are the most likely under Student's t, with a pull towards 0 where doses are few.
    """
    scaling, column, count = schema.scaling, np.array(variable), sample.effects.shape[1]
    low, middle, high = (
        scaling.unbend(sample.median + score * sample.deviation, column) for score in (-1, 0, 1)
    )
    unit = np.sqrt(((high - low) / 2) ** 2 + np.square(sample.errors).sum(1)).clip(1e-30)
    effects = sample.effects / unit[:, None]
    misses = (sample.value - middle) / unit - effects.sum(1)

    def cost(squares: np.ndarray) -> tuple[float, np.ndarray]:
        variance = squares[0] + effects**2 @ squares[1:]
        excess = misses**2 / (variance * (STUDENT_DEGREES - 2))
        slope = (1 - (STUDENT_DEGREES + 1) * excess / (1 + excess)) / variance
        total = (np.log(variance) + (STUDENT_DEGREES + 1) * np.log1p(excess)).sum()
        pull = 1 / PRIOR_SHIFT**2
        return total + pull * squares[1:].sum(), np.append(slope.sum(), slope @ effects**2 + pull)

    bounds = [(1, None), *[(0, MOST_VARIATION**2)] * count]
    return np.sqrt(minimize(cost, [1, *[0.01] * count], jac=True, bounds=bounds).x[1:])
