"""From an estimate and its interval to what may be said of it."""

from enum import StrEnum

import numpy as np
import scipy  # loads scipy.special on first use, which a forecast is spared

LEVEL = 0.05
NOTABLE_IMBALANCE = 0.25  # standard deviations, the usual bar in matching


class Verdict(StrEnum):
    RAISES = "raises"
    LOWERS = "lowers"
    NOT_DETECTED = "not detected"
    CANNOT_BE_ESTIMATED = "cannot be estimated"
    GUESS = "guess"


DETECTED = (Verdict.RAISES, Verdict.LOWERS)


def margins(errors: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Half the width of the 95% interval."""
    return scipy.special.stdtrit(degrees, 1 - LEVEL / 2) * errors


def p_values(estimates: np.ndarray, errors: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    return 2 * scipy.special.stdtr(degrees, -np.abs(estimates) / errors.clip(1e-300))


def q_values(p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The false discovery rate at which each is just discovered, by weighted Benjamini-Hochberg.

    The weights, such as numbers treated, must not depend on the outcomes.
    """
    weights = np.where(np.isfinite(p), np.fmax(weights, 1), 0)
    p = p * weights.sum() / (weights * np.count_nonzero(weights)).clip(1)
    q, tested = np.full(len(p), np.nan), np.isfinite(p)
    q[tested] = scipy.stats.false_discovery_control(p[tested].clip(max=1))
    return q


def verdicts(estimates: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """An estimate with no interval is a guess."""
    cases = {
        Verdict.CANNOT_BE_ESTIMATED: np.isnan(estimates),
        Verdict.GUESS: np.isnan(lower),
        Verdict.RAISES: lower > 0,
        Verdict.LOWERS: upper < 0,
    }
    return np.select(list(cases.values()), list(map(str, cases)), str(Verdict.NOT_DETECTED))


def may_be_indication(
    estimates: np.ndarray, verdict: np.ndarray, imbalance: np.ndarray | float
) -> np.ndarray:
    """Whether an effect is detected in the direction in which recipients already differed."""
    return np.isin(verdict, DETECTED) & (imbalance * np.sign(estimates) > NOTABLE_IMBALANCE)


def e_values(standardised: np.ndarray) -> np.ndarray:
    """The risk ratio that a hidden confounder needs, with both treatment and outcome, to explain
    away a difference of this many standard deviations (VanderWeele and Ding, 2017).
    """
    ratio = np.exp(0.91 * np.abs(standardised).clip(max=10))
    return ratio + np.sqrt(ratio * (ratio - 1))
