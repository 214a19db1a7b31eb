"""Logistic regression with forward selection of main effects and interactions.

Every adjustment and conditional model is one of these. Unlike boosted trees they have a
covariance, which the intervals need, and they do not shrink a drug's effect towards zero.
Shapes: N patients, D columns, P terms. A term is a product of columns; () is the intercept.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

Term = tuple[int, ...]

PRIOR_SD = 4.0  # a weak prior, which keeps weights finite under complete separation
ROUNDS, SHORTLIST, MOST_FACTORS, MOST_ORDER = 6, 24, 40, 3


@dataclass(frozen=True, eq=False)
class Logistic:
    terms: tuple[Term, ...]
    weights: np.ndarray  # [P]
    covariance: np.ndarray  # [P, P]

    @property
    def z_scores(self) -> np.ndarray:
        """Each term's distance from zero, in standard errors [P]."""
        return np.abs(self.weights) / np.sqrt(np.diag(self.covariance))

    def logit(self, values: np.ndarray) -> np.ndarray:
        return basis(values, self.terms) @ self.weights

    def probability(self, values: np.ndarray) -> np.ndarray:
        return sigmoid(self.logit(values))

    def strongest(self, count: int) -> list[Term]:
        ranked = (self.terms[index] for index in np.argsort(-self.z_scores, kind="stable"))
        return [term for term in ranked if term][:count]

    def sampled(self, rng: np.random.Generator) -> "Logistic":
        """The model with weights drawn from their sampling distribution."""
        weights = rng.multivariate_normal(self.weights, self.covariance, method="cholesky")
        return replace(self, weights=weights)

    def without(self, dropped: np.ndarray) -> "Logistic":
        """The model refitted without some terms [P], to second order."""
        kept, precision = ~dropped, np.linalg.inv(self.covariance)
        covariance = np.linalg.inv(precision[np.ix_(kept, kept)])
        terms = tuple(term for term, keep in zip(self.terms, kept, strict=True) if keep)
        return Logistic(terms, covariance @ precision[kept] @ self.weights, covariance)


def sigmoid(logit: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * np.clip(logit, -30, 30))


def basis(values: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
    """The terms [N, P] of the columns [N, D]."""
    columns = values.T[[term[0] if term else 0 for term in terms]].T.astype(float, order="F")
    for index, term in enumerate(terms):
        if not term:
            columns[:, index] = 1
        for column in term[1:]:
            columns[:, index] *= values[:, column]
    return columns


def fit_logistic(
    values: np.ndarray, target: np.ndarray, candidates: Sequence[int], keep: Iterable[Term] = ()
) -> Logistic:
    """Fit a target [N] in 0..1 on `keep`, and on whichever candidates and products matter."""
    model = _newton(values, target, tuple(dict.fromkeys([(), *keep])), np.zeros(0))
    pool = values[:, list(candidates)]
    pool = pool - pool.mean(axis=0)
    for _ in range(ROUNDS if len(candidates) else 0):
        fitted = model.probability(values)
        residual = target - fitted
        # Half the variance is taken from the residuals, so that one outlier can't add a term.
        variance = (fitted * (1 - fitted) + residual**2) / 2
        shortlist = _shortlist(model, values, pool, candidates, residual, variance)
        found = _significant(basis(values, model.terms), values, shortlist, residual, variance)
        if not found:
            break
        parts = [p for t in found for size in range(len(t)) for p in combinations(t, size + 1)]
        terms = tuple(dict.fromkeys([*model.terms, *parts]))
        model = _newton(values, target, terms, model.weights)
    return model


def most_related(
    values: np.ndarray, target: np.ndarray, candidates: Sequence[int], count: int
) -> list[Term]:
    """The candidates most correlated with a target [N], as terms."""
    pool = values[:, list(candidates)]
    related = np.abs((target - target.mean()).astype(pool.dtype) @ pool) / (pool.std(0) + 1e-6)
    return [(candidates[index],) for index in np.sort(np.argsort(-related, kind="stable")[:count])]


def _newton(
    values: np.ndarray, target: np.ndarray, terms: tuple[Term, ...], start: np.ndarray
) -> Logistic:
    columns = basis(values, terms)
    prior = np.full(len(terms), PRIOR_SD**-2)
    prior[0] /= 10
    weights = np.pad(start, (0, len(terms) - len(start)))

    def loss(weights: np.ndarray) -> float:
        logit = columns @ weights
        return np.logaddexp(0, logit).sum() - target @ logit + prior @ weights**2 / 2

    current = loss(weights)
    for _ in range(40):
        fitted = sigmoid(columns @ weights)
        scaled = columns * np.sqrt(fitted * (1 - fitted))[:, None]
        hessian = scaled.T @ scaled + np.diag(prior)
        gradient = columns.T @ (target - fitted) - prior * weights
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-3:
            weights = weights + step
            break
        while (lower := loss(weights + step)) > current:
            step /= 2
        weights, current = weights + step, lower
    return Logistic(terms, weights, np.linalg.inv(hessian))


def _shortlist(
    model: Logistic,
    values: np.ndarray,
    pool: np.ndarray,
    candidates: Sequence[int],
    residual: np.ndarray,
    variance: np.ndarray,
) -> dict[Term, float]:
    """Promising new terms by a rough score, each with the chi-square that it must then pass."""
    factors = [(), *(t for t in model.strongest(MOST_FACTORS) if len(t) < MOST_ORDER)]
    factor_columns = basis(values, factors)
    factor_columns[:, 1:] -= factor_columns[:, 1:].mean(axis=0)
    score = (factor_columns * residual[:, None]).T.astype(pool.dtype) @ pool
    spread = (factor_columns**2 * variance[:, None]).T.astype(pool.dtype) @ pool**2
    approximate_chi2 = score**2 / (spread + PRIOR_SD**-2)
    # The threshold is about the largest score that chance would give among so many terms.
    threshold = 2 * np.log(max(len(candidates), 10))
    shortlist = {(candidates[c],): threshold for c in np.argsort(-approximate_chi2[0])[:SHORTLIST]}
    for flat in np.argsort(-approximate_chi2[1:], axis=None)[:SHORTLIST]:
        factor, column = divmod(flat, len(candidates))
        product = tuple(sorted({*factors[factor + 1], candidates[column]}))
        shortlist.setdefault(product, 2 * np.log(approximate_chi2.size) + 2)
    return {term: threshold for term, threshold in shortlist.items() if term not in model.terms}


def _significant(
    columns: np.ndarray,
    values: np.ndarray,
    shortlist: dict[Term, float],
    residual: np.ndarray,
    variance: np.ndarray,
) -> list[Term]:
    """Forward selection by score tests, each adjusted for the terms already chosen."""
    terms, thresholds = list(shortlist), np.array(list(shortlist.values()))
    known = columns.shape[1]
    both = np.hstack([columns, basis(values, terms)])
    scaled = both * np.sqrt(variance)[:, None]
    gram = scaled.T @ scaled + np.eye(both.shape[1]) * PRIOR_SD**-2
    explained = np.linalg.solve(gram[:known, :known], gram[:known, known:])
    information = gram[known:, known:] - gram[known:, :known] @ explained
    score = residual @ both
    score = score[known:] - score[:known] @ explained
    found = []
    for _ in terms:
        excess = score**2 / np.maximum(np.diag(information), 1e-9) - thresholds
        if excess[best := excess.argmax()] <= 0:
            break
        found.append(terms[best])
        overlap = information[best] / information[best, best]
        score = score - overlap * score[best]
        information = information - np.outer(overlap, information[best])
    return found
