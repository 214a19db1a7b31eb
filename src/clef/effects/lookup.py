"""What is known of one code: its own responses, a guess from similar codes, or why neither."""

from dataclasses import dataclass

import numpy as np

from clef.effects.curves import Curve
from clef.effects.fitted import Effects, Unknown
from clef.effects.responses import Obstacle, Response
from clef.features.schema import Schema

RIDGE = 0.5  # against embeddings of length 1
RECIPIENTS_FOR_HALF_TRUST = 20
LEAST_WEIGHT = 0.03


@dataclass(frozen=True)
class CodeEffects:
    code: int
    responses: list[Response]
    obstacles: dict[int, Obstacle]  # for each other variable
    recipients: dict[int, float]  # likewise, where there were any
    is_guess: bool


def look_up(effects: Effects, schema: Schema, code: int) -> CodeEffects:
    found = effects.found(code)
    responses, missing = effects.responses(code), Obstacle.UNMEASURED
    unknown = {int(v): each for each in found if isinstance(each, Unknown) for v in each.variables}
    # Where the data itself rules out a comparison, a guess would only hide that.
    is_guess = not responses and schema.vocabulary.may_borrow(code)
    is_guess &= all(each.obstacle is Obstacle.FEW for each in unknown.values())
    if is_guess and not effects.lends:
        is_guess, missing = False, Obstacle.NO_TRANSFER
    if is_guess:
        responses, missing, unknown = _borrowed(effects, schema, code), Obstacle.NOTHING_ALIKE, {}
    known = np.zeros(len(schema.variables), dtype=bool)
    for response in responses:
        known[response.variables] = True
    obstacles = {
        v: unknown[v].obstacle if v in unknown else missing for v in np.flatnonzero(~known).tolist()
    }
    recipients = {variable: each.recipients for variable, each in unknown.items()}
    return CodeEffects(code, responses, obstacles, recipients, is_guess and bool(responses))


def borrowing_weights(donors: np.ndarray, subjects: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """[donors] by the ridge map from embeddings that best reproduces the known codes' curves."""
    ridge = RIDGE * (1 + RECIPIENTS_FOR_HALF_TRUST / subjects.clip(1))
    gram = donors.T @ (donors / ridge[:, None]) + np.eye(donors.shape[1])
    return donors @ np.linalg.solve(gram, vector) / ridge


def _borrowed(effects: Effects, schema: Schema, code: int) -> list[Response]:
    if not (donors := effects.codes):
        return []
    vectors, subjects = schema.vocabulary.codes.vectors, schema.vocabulary.codes.subjects
    weights = borrowing_weights(vectors[donors], subjects[donors], vectors[code])
    if weights.max() < LEAST_WEIGHT:
        return []

    likest = effects.responses(donors[weights.argmax()])
    knots = max((response.curve.knots for response in likest), key=len)
    total, own_curves = np.zeros((len(knots), len(schema.variables))), []
    own = schema.own_variables
    for donor, weight in zip(donors, weights, strict=True):
        curves = np.zeros_like(total)
        for response in effects.responses(donor):
            curves[:, response.variables] = response.usual_terms(knots) @ response.coefficients
        if own[donor] >= 0:  # a code raises its own variable, and not those of codes like it
            own_curves.append(curves[:, own[donor]].copy())
            curves[:, own[donor]] = 0
        total += weight * curves
    if own[code] >= 0 and own_curves:
        total[:, own[code]] += np.mean(own_curves, axis=0)
    return [
        Response.without_evidence(
            Curve(code, knots), r.variables, (r.shortest, r.longest), total[:, r.variables]
        )
        for r in likest
    ]
