"""Estimating every code's effect on every variable, in a few passes over the shards.

For each outcome, the commonest codes are solved for together. The rest are solved for in
panels, on what those leave unexplained. Then every clear effect joins the commonest codes, with
closer knots and with modifiers, and they are solved for again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from scipy.linalg import eigh
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from clef.data.parallel import in_parallel
from clef.effects.curves import Basis, Curve, interpolation
from clef.effects.design import Design, Fitted
from clef.effects.fitted import Effects, Unknown
from clef.effects.modifiers import DOSE_SIZE, Modifiers
from clef.effects.pairs import pairs_of
from clef.effects.records import Cohort
from clef.effects.regression import Regression, Solution
from clef.effects.responses import Evidence, Obstacle, Response, standard_errors
from clef.effects.sandwich import Sandwich, Uncertainty
from clef.effects.study import RATIO, Study, prompting_variables
from clef.effects.survey import LEAST_OVERLAP, Survey
from clef.effects.verdicts import p_values

PANEL_TERMS = 400
# Knots start this ratio apart. An effect some standard errors from zero gets closer ones, so that
# the misfit between them stays under about half a standard error.
COARSE, CLOSER = 4, {4: 2, 10: RATIO}
# An effect that differs between subjects can be weak on average. In an experiment, with its few
# codes, it is cheap to look for modifiers of any that is detected.
LEAST_Z_IN_A_PROTOCOL = 2
MOST_REFINED, MOST_MODIFIED = 40, 8
SHARED_RANK = 24
LEAST_UNEXPLAINED = 0.02


def estimate_effects(cohort: Cohort) -> Effects:
    if cohort.schema.vocabulary.table.is_empty():
        return Effects.of([])
    estimate = partial(_estimate, cohort, prompting_variables(cohort))
    # A thread for each outcome is quicker than all threads on each small product.
    with threadpool_limits(1):
        return Effects.of(chain.from_iterable(in_parallel(estimate, cohort.outcomes)))


def _estimate(
    cohort: Cohort, prompting: np.ndarray, variables: np.ndarray
) -> list[Response | Unknown]:
    study = Study.of(cohort, variables, prompting)
    survey = Survey(study, cohort.schema.vocabulary.table.height, cohort.subject_count)
    _fill(cohort, study, [survey])
    codes = np.argsort(-survey.recipients, kind="stable")[
        : np.count_nonzero(survey.recipients)
    ].tolist()
    curves = [survey.curve(code, COARSE) for code in codes if len(survey.supported(code))]
    responses = _responses(cohort, survey, curves) if curves else {}
    return [
        responses[code]
        if code in responses and _is_comparable(survey, responses[code])
        else Unknown(
            code,
            variables,
            Obstacle.NO_COMPARISON if code in responses else Obstacle.FEW,
            survey.recipients[code],
        )
        for code in codes
    ]


def _responses(cohort: Cohort, survey: Survey, curves: list[Curve]) -> dict[int, Response]:
    numbers = np.cumsum([curve.size for curve in curves]) // PANEL_TERMS
    panels: dict[int, list[Curve]] = {}
    for number, curve in zip(numbers.tolist(), curves, strict=True):
        panels.setdefault(number, []).append(curve)

    commonest = panels.pop(0)
    [(design, solution, uncertainty)] = fits = _fit(cohort, [Design(survey, Basis(commonest))])
    first = Fitted(design, solution.joint)
    fits += _fit(cohort, [Design(survey, Basis(panel), given=first) for panel in panels.values()])
    responses = {r.curve.code: r for n, fit in enumerate(fits) for r in _unpacked(survey, n, *fit)}
    del fits

    if refined := _refined(survey, list(responses.values()), cohort.schema.statics.width):
        basis = Basis(list(({curve.code: curve for curve in commonest} | refined).values()))
        piloted = [curve for curve in basis.curves if curve.pilot is not None]
        study = survey.study
        modifiers = Modifiers(int(study.variables[0]), study.pace, piloted) if piloted else None
        [fit] = _fit(cohort, [Design(survey, basis, modifiers, uncertainty.variances)])
        responses |= {response.curve.code: response for response in _unpacked(survey, 0, *fit)}
    return responses


def _fit(cohort: Cohort, designs: list[Design]) -> list[tuple[Design, Solution, Uncertainty]]:
    """One pass for the estimates, and one for their residuals."""
    if not designs:
        return []
    regressions = [Regression(design) for design in designs]
    _fill(cohort, designs[0].study, regressions)
    solutions = [regressions.pop(0).solve() for _ in designs]  # each frees its sums
    sandwiches = [
        Sandwich(*fit, cohort.cluster_count) for fit in zip(designs, solutions, strict=True)
    ]
    _fill(cohort, designs[0].study, sandwiches)
    return [(each.design, each.solution, each.uncertainty()) for each in sandwiches]


def _fill(cohort: Cohort, study: Study, sums: Sequence[Survey | Regression | Sandwich]) -> None:
    for records in cohort:
        for pairs in pairs_of(study, records):
            for each in sums:
                each.add(pairs)


def _is_comparable(survey: Survey, response: Response) -> bool:
    overlap = survey.overlap(response.curve.code)
    return overlap >= LEAST_OVERLAP and response.evidence.overlap >= LEAST_UNEXPLAINED


def _unpacked(
    survey: Survey, panel: int, design: Design, solution: Solution, uncertainty: Uncertainty
) -> Iterator[Response]:
    study, shared = survey.study, _leading_factors(uncertainty.covariance)
    seen = np.isfinite(uncertainty.noise[:, 0])
    for slot, curve in enumerate(design.basis.curves):
        code, terms = curve.code, design.basis.columns(slot)
        typical = solution.typical[slot, :, : curve.gain_count].copy()
        typical[:, : DOSE_SIZE + 1] = 0
        evidence = Evidence(
            survey.treated_at(curve),
            survey.crude(code, curve.knots),
            interpolation(curve.knots, study.gaps[seen]) @ uncertainty.noise[seen],
            min(survey.overlap(code), solution.unexplained[slot]),
            survey.imbalance(code),
        )
        yield Response(
            curve,
            study.variables,
            *survey.reach(code),
            solution.estimates[terms] * design.unit,
            uncertainty.covariance[terms, terms].copy(),
            uncertainty.scale[terms][: len(curve.knots)],
            uncertainty.degrees[terms][: len(curve.knots)].clip(
                1, max(survey.untreated(code) - 1, 1)
            ),
            shared[terms],
            panel,
            typical,
            evidence,
            study.pace,
        )


def _leading_factors(covariance: np.ndarray) -> np.ndarray:
    """[terms, SHARED_RANK] which carry the strongest correlations, and all of a small matrix."""
    deviation = np.sqrt(covariance.diagonal()).clip(1e-150)
    correlation = covariance / np.outer(deviation, deviation)
    rank = len(deviation) if len(deviation) <= 4 * SHARED_RANK else SHARED_RANK
    sizes, axes = eigh(correlation, subset_by_index=(len(deviation) - rank, len(deviation) - 1))
    return axes * np.sqrt(sizes.clip(0)) * deviation[:, None]


def _refined(survey: Survey, responses: list[Response], static_count: int) -> dict[int, Curve]:
    """By code, the curves to fit again for the clear effects. The clearest get modifiers."""
    strengths = np.array([_strength(r) * _is_comparable(survey, r) for r in responses])
    least = LEAST_Z_IN_A_PROTOCOL if survey.study.is_protocol else min(CLOSER)
    clear = np.argsort(-strengths)[: min(np.count_nonzero(strengths > least), MOST_REFINED)]
    modified = clear[: MOST_MODIFIED * (len(survey.study.variables) == 1)]
    refined = {}
    for place in clear:
        first = responses[place].curve
        ratio = min((r for z, r in CLOSER.items() if strengths[place] > z), default=COARSE)
        curve = survey.curve(first.code, ratio)
        if place in modified:
            pilot = _pilot(responses[place]) @ interpolation(curve.knots, first.knots).T
            curve = replace(
                curve,
                pilot=pilot,
                is_bent=ratio == RATIO and not survey.study.is_protocol,
                gain_count=Modifiers.count(static_count, len(modified)),
            )
        refined[first.code] = curve
    return refined


def _pilot(response: Response) -> np.ndarray:
    """[2, J] the curve and the slope, faded at knots whose error is as large as the effect."""
    curve, terms = response.curve, response.usual_terms(response.curve.knots)
    pilot = np.zeros((2, len(curve.knots)))
    pilot.flat[: curve.size] = response.coefficients[:, 0]
    errors = standard_errors([(response, terms)])[0][:, 0].clip(1e-150)
    clearest = pilot[0, np.argmax(np.abs(pilot[0]) / errors)]
    return pilot / (1 + (errors / clearest) ** 2)


def _strength(response: Response) -> float:
    """The largest z-score of a knot: less than its t, where few clusters give the error."""
    terms = response.usual_terms(response.curve.knots)
    errors, degrees = standard_errors([(response, terms)])
    least = p_values(terms @ response.coefficients, errors, degrees).min()
    return float(-ndtri(max(least, 1e-300) / 2))
