"""Estimating every code's effect on every variable, in a few passes over the shards.

For each outcome, the commonest codes are solved for together. The rest are solved for in panels, on
what those leave unexplained. Then every clear effect joins the commonest codes, with closer knots
and with modifiers, and they are solved for again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits

from clef.effects.analysis_plan import AnalysisPlan, prompting_variables
from clef.effects.curves import Basis, Curve, interpolation
from clef.effects.design import Design, SolvedEffects
from clef.effects.fitted import Effects, Unknown
from clef.effects.modifiers import DOSE_SIZE, Modifiers
from clef.effects.pairs import pairs_of
from clef.effects.records import Cohort
from clef.effects.refinement import (
    COARSE,
    is_established,
    obstacle_to,
    refined_curves,
    reshaped_curves,
)
from clef.effects.regression import Regression, Solution
from clef.effects.responses import Evidence, Obstacle, Response
from clef.effects.sandwich import Sandwich, Uncertainty
from clef.effects.support import Support
from clef.effects.tails import steadied
from clef.tables.parallel import in_parallel

PANEL_TERMS = 400
SHARED_RANK = 24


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
    plan = AnalysisPlan.of(cohort, variables, prompting)
    support = Support(plan, cohort.schema.vocabulary.table.height)
    _fill(cohort, plan, [support])
    codes = support.codes
    curves = [support.curve(code, COARSE) for code in codes if len(support.supported(code))]
    responses = _responses(cohort, support, curves) if curves else {}
    found: list[Response | Unknown] = []
    for code in codes:
        obstacle = obstacle_to(support, responses[code]) if code in responses else Obstacle.FEW
        if obstacle:
            found.append(Unknown(code, variables, obstacle, support.recipients[code]))
        elif is_established(responses[code]):
            # A protocol's visits each stand alone, as in the trial's own analysis.
            response = responses[code] if plan.is_protocol else steadied(responses[code])
            found.append(replace(response, is_established=True))
        else:
            found.append(responses[code])
    return found


def _responses(cohort: Cohort, support: Support, curves: list[Curve]) -> dict[int, Response]:
    numbers = np.cumsum([curve.size for curve in curves]) // PANEL_TERMS
    panels: dict[int, list[Curve]] = {}
    for number, curve in zip(numbers.tolist(), curves, strict=True):
        panels.setdefault(number, []).append(curve)

    commonest = panels.pop(0)
    [(design, solution, uncertainty)] = fits = _fit(cohort, [Design(support, Basis(commonest))])
    first = SolvedEffects(design, solution.joint)
    fits += _fit(cohort, [Design(support, Basis(panel), given=first) for panel in panels.values()])
    responses = {r.curve.code: r for n, fit in enumerate(fits) for r in _unpacked(support, n, *fit)}
    del fits

    if refined := refined_curves(support, list(responses.values()), cohort.schema.statics.width):
        curves = list(({curve.code: curve for curve in commonest} | refined).values())
        found = _with_modifiers(cohort, support, curves, uncertainty.variances)
        if reshaped := reshaped_curves(found):
            found = _with_modifiers(cohort, support, reshaped, uncertainty.variances)
        responses |= {response.curve.code: response for response in found}
    return responses


def _with_modifiers(
    cohort: Cohort, support: Support, curves: list[Curve], variances: np.ndarray
) -> list[Response]:
    basis, plan, modifiers = Basis(curves), support.plan, None
    if piloted := [curve for curve in basis.curves if curve.pilot is not None]:
        sample = (records.histories for records in cohort.sample)
        modifiers = Modifiers.measured(int(plan.variables[0]), plan.pace, piloted, sample)
    [fit] = _fit(cohort, [Design(support, basis, modifiers, variances)])
    return list(_unpacked(support, 0, *fit))


def _fit(cohort: Cohort, designs: list[Design]) -> list[tuple[Design, Solution, Uncertainty]]:
    """One pass for the estimates, and one for their residuals."""
    if not designs:
        return []
    regressions = [Regression(design) for design in designs]
    _fill(cohort, designs[0].plan, regressions)
    solutions = [regressions.pop(0).solve() for _ in designs]  # each frees its sums
    sandwiches = [
        Sandwich(*fit, cohort.cluster_count) for fit in zip(designs, solutions, strict=True)
    ]
    _fill(cohort, designs[0].plan, sandwiches)
    return [(each.design, each.solution, each.uncertainty()) for each in sandwiches]


def _fill(
    cohort: Cohort, plan: AnalysisPlan, sums: Sequence[Support | Regression | Sandwich]
) -> None:
    for records in cohort:
        for pairs in pairs_of(plan, records):
            for each in sums:
                each.add(pairs)


def _unpacked(
    support: Support, panel: int, design: Design, solution: Solution, uncertainty: Uncertainty
) -> Iterator[Response]:
    plan, shared = support.plan, _leading_factors(uncertainty.covariance)
    seen = np.isfinite(uncertainty.noise[:, 0])
    for slot, curve in enumerate(design.basis.curves):
        code, terms = curve.code, design.basis.columns(slot)
        typical = solution.typical[slot, :, : curve.gain_count].copy()
        typical[:, : DOSE_SIZE + 1] = 0
        evidence = Evidence(
            support.treated_at(curve),
            support.crude(code, curve.knots),
            interpolation(curve.knots, plan.gaps[seen]) @ uncertainty.noise[seen],
            min(support.overlap(code), solution.unexplained[slot]),
            support.imbalance(code),
        )
        yield Response(
            curve,
            plan.variables,
            *support.reach(code),
            solution.estimates[terms] * design.unit,
            uncertainty.covariance[terms, terms].copy(),
            uncertainty.scale[terms][: len(curve.knots)],
            uncertainty.degrees[terms][: len(curve.knots)].clip(
                1, max(support.untreated(code) - 1, 1)
            ),
            shared[terms],
            panel,
            typical,
            evidence,
            plan.pace,
            change_noise=design.modifiers.noise if design.modifiers else 0.0,
        )


def _leading_factors(covariance: np.ndarray) -> np.ndarray:
    """[terms, SHARED_RANK] which carry the strongest correlations, and all of a small matrix."""
    deviation = np.sqrt(covariance.diagonal()).clip(1e-150)
    correlation = covariance / np.outer(deviation, deviation)
    rank = len(deviation) if len(deviation) <= 4 * SHARED_RANK else SHARED_RANK
    sizes, axes = eigh(correlation, subset_by_index=(len(deviation) - rank, len(deviation) - 1))
    return axes * np.sqrt(sizes.clip(0)) * deviation[:, None]
