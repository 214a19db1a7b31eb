"""Whether a factor's embedding says what it does, tried on each known factor in turn.

Branches of one time course are much alike, so any mixture of them looks plausible. A guess is
worth giving only if it beats that generic answer, and the same embeddings shuffled.
"""

from typing import NamedTuple

import numpy as np

from clef.effects.fitted import Effects
from clef.effects.lookup import borrowing_weights
from clef.effects.verdicts import LEVEL
from clef.features.schema import Schema

FEWEST_FACTORS, MOST_FACTORS = 5, 40
SHUFFLES = 99


class Transfer(NamedTuple):
    """Squared errors of the held-out factors' effects, relative to answering 0."""

    factors: int
    embeddings: float
    shuffled: float  # the mean over the shuffles
    generic: float  # of the other factors' mean effect
    p_value: float  # the share of shuffles that do as well

    @property
    def is_shown(self) -> bool:
        return self.p_value <= LEVEL and self.embeddings < min(self.generic, 1)


def transfer(effects: Effects, schema: Schema) -> Transfer | None:
    """On the genes that name none of these factors. None with too few factors to tell."""
    known = schema.vocabulary.codes
    codes = np.array(
        [code for code in effects.codes if known.vectors[code].any()][:MOST_FACTORS], int
    )
    others = ~np.isin(np.arange(len(schema.variables)), schema.own_variables[codes])
    if len(codes) < FEWEST_FACTORS or not others.any():
        return None
    responses = [effects.responses(code)[0] for code in codes.tolist()]
    true = np.array([r.coefficients[0] / r.evidence.noise[0].clip(1e-6) for r in responses])[
        :, others
    ]
    products, count = true @ true.T, len(codes)
    is_other = ~np.eye(count, dtype=bool)

    def error(weights: np.ndarray) -> float:
        left = np.eye(count) - weights
        return float(np.trace(left @ products @ left.T) / max(np.trace(products), 1e-12))

    def error_with(vectors: np.ndarray) -> float:
        weights = np.zeros((count, count))
        for held, donors in enumerate(is_other):
            subjects = known.subjects[codes[donors]]
            weights[held, donors] = borrowing_weights(vectors[donors], subjects, vectors[held])
        return error(weights)

    rng, vectors = np.random.default_rng(0), known.vectors[codes]
    own = error_with(vectors)
    shuffled = np.array([error_with(rng.permutation(vectors)) for _ in range(SHUFFLES)])
    p_value = (1 + np.count_nonzero(shuffled <= own)) / (1 + SHUFFLES)
    return Transfer(count, own, float(shuffled.mean()), error(is_other / (count - 1)), p_value)
