"""What was learnt about one code and one outcome, and the evidence behind it.

Shapes: J knots, T terms, M modifiers, n variables of the outcome.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from clef.effects.curves import BENDS, Curve, interpolation
from clef.effects.verdicts import NOTABLE_IMBALANCE, margins, may_be_indication, verdicts


class Obstacle(StrEnum):
    """Why an effect cannot be estimated."""

    UNMEASURED = "no recipient was measured both before and after it"
    FEW = "too few recipients were measured both before and after it"
    FEW_GROUPS = "nearly all its doses went to one or two subjects or groups"
    NO_COMPARISON = "there are no untreated subjects like those who had it"
    UNSEEN_LAG = "recipients were not measured at that lag"
    NOTHING_ALIKE = "no code with a known effect is like it"
    NO_TRANSFER = "embeddings did not predict the effects of the known factors"


class Evidence(NamedTuple):
    treated: np.ndarray  # [J] recipients measured at about each knot
    crude: np.ndarray  # [J, n] their mean, less that of the untreated
    noise: np.ndarray  # [J, n] the standard deviation that the history leaves unexplained
    overlap: float
    imbalance: float


@dataclass(frozen=True)
class Response:
    curve: Curve
    variables: np.ndarray  # [n]
    shortest: float  # the lags that it answers for
    longest: float
    coefficients: np.ndarray  # [T, n] in the variables' own units
    covariance: np.ndarray  # [T, T]
    scale: np.ndarray  # [J, n] what each variable multiplies the standard error by, at each knot
    degrees: np.ndarray  # [J] of freedom
    shared: np.ndarray  # [T, any] whose products give the covariance with others of its panel
    panel: int  # the codes that were estimated together share one
    typical: np.ndarray  # [2, M] the recipients' mean modifiers, alone and times their levels
    evidence: Evidence
    pace: float  # the usual time from a dose to the outcome's next measurement
    is_established: bool = False  # sure enough to be taken out of a forecast, or added to it
    variation: float = 0.0  # the standard deviation between subjects, as a share of the effect
    change_noise: float = 0.0  # the `noise` of its modifiers
    moved: np.ndarray = field(default_factory=lambda: np.empty(0))  # [J] by `steadied`, or empty

    @classmethod
    def without_evidence(
        cls,
        curve: Curve,
        variables: np.ndarray,
        reach: tuple[float, float],
        coefficients: np.ndarray,
    ) -> "Response":
        """One that was not estimated here, and has no uncertainty of its own."""
        terms, blank = curve.size, np.full((len(curve.knots), len(variables)), np.nan)
        return cls(
            curve,
            variables,
            *reach,
            coefficients,
            covariance=np.zeros((terms, terms)),
            scale=np.zeros_like(blank),
            degrees=np.ones(len(curve.knots)),
            shared=np.zeros((terms, 1)),
            panel=-1,
            typical=np.empty((2, 0)),
            evidence=Evidence(blank[:, 0], blank, blank, np.nan, np.nan),
            pace=np.nan,
        )

    def covers(self, lags: np.ndarray) -> np.ndarray:
        return (self.shortest <= lags) & (lags <= self.longest * 1.01)

    def errors(self, terms: "scipy.sparse.sparray") -> np.ndarray:
        """[rows, n] standard errors of this response alone, from its terms [rows, T]."""
        dense = terms.toarray()
        variance = ((dense @ self.covariance) * dense).sum(1, keepdims=True)
        return np.sqrt(variance.clip(0)) * (self.knot_shares(dense) @ self.scale)

    def steadying(self, terms: np.ndarray) -> np.ndarray:
        """[rows, 1] how far each row's estimate lies from the middle of its interval."""
        return terms[:, : len(self.moved)] @ self.moved[:, None]

    def knot_shares(self, terms: np.ndarray) -> np.ndarray:
        """[rows, J] how much each row rests on each knot."""
        sizes = np.abs(terms[:, : len(self.degrees)]) + 1e-12
        return sizes / sizes.sum(1, keepdims=True)

    def usual_terms(self, lags: np.ndarray) -> np.ndarray:
        """[lags, T] of the usual dose, for the average recipient."""
        curve, hats = self.curve, interpolation(lags, self.curve.knots)
        terms = np.zeros((len(lags), curve.size))
        terms[:, : hats.shape[1]] = hats
        if curve.is_bent:
            terms[:, curve.bend_start : curve.gains_start] = np.kron(self.typical[0, :BENDS], hats)
        if curve.pilot is not None:
            terms[:, curve.gains_start :] = hats @ curve.pilot.T @ self.typical
        return terms

    def at(self, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[lags] the usual dose's effect on a single variable, and its standard error."""
        terms = self.usual_terms(lags)
        errors, _ = standard_errors([(self, terms)])
        return (terms @ self.coefficients)[:, 0], errors[:, 0].clip(1e-150)

    @cached_property
    def is_suspect(self) -> bool:
        """Whether its effect at any knot may be confounding by indication."""
        if len(self.variables) > 1 or not abs(self.evidence.imbalance) > NOTABLE_IMBALANCE:
            return False
        sizes, errors = self.at(self.curve.knots)
        margin = margins(errors, self.degrees)
        verdict = verdicts(sizes, sizes - margin, sizes + margin)
        return bool(may_be_indication(sizes, verdict, self.evidence.imbalance).any())


def standard_errors(
    parts: Iterable[tuple[Response, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    """[rows, n] of a sum over one outcome's responses, each with its terms [rows, T].

    Also the degrees of freedom [rows, 1].
    """
    variance, inverse_degrees, total = np.zeros((1, 1)), np.zeros(1), np.full(1, 1e-300)
    panels: dict[int, np.ndarray] = {}
    for response, terms in parts:
        knots = response.knot_shares(terms)
        scale, shared = knots @ response.scale, terms @ response.shared
        own = ((terms @ response.covariance) * terms).sum(1)
        variance = variance + (own - np.square(shared).sum(1))[:, None] * scale**2
        panels[response.panel] = panels.get(response.panel, 0) + shared[:, None] * scale[:, :, None]
        inverse_degrees, total = inverse_degrees + own / (knots @ response.degrees), total + own
    variance = variance + sum(np.square(shared).sum(2) for shared in panels.values())
    degrees = total / np.maximum(inverse_degrees, total / 1e6)
    return np.sqrt(np.maximum(variance, 0)), degrees[:, None]
