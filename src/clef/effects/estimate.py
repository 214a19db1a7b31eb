"""Estimating every code's effect on every variable, in a few passes over the shards."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits

from clef.data.parallel import in_parallel
from clef.effects.curves import Basis, Curve, interpolation
from clef.effects.fitted import Effects, Unknown
from clef.effects.modifiers import DOSE_SIZE, Modifiers
from clef.effects.pairs import Pairs, pairs_of
from clef.effects.records import Cohort, Records
from clef.effects.regression import Design, Regression, Solution
from clef.effects.responses import Evidence, Obstacle, Response, standard_errors
from clef.effects.sandwich import Sandwich, Uncertainty
from clef.effects.study import RATIO, Study, prompting_variables
from clef.effects.survey import LEAST_OVERLAP, Survey

PANEL_TERMS, CORE_TERMS = 600, 200
OUTCOMES_A_PASS = 10
# Knots start this ratio apart. An effect some standard errors from zero gets closer ones, so that
# the misfit between them stays under about half a standard error.
COARSE, CLOSER = 4, {4: 2, 10: RATIO}
# An effect that differs between subjects can be weak on average. In an experiment, with its few
# codes, it is cheap to look for modifiers of any that is detected.
LEAST_Z_IN_A_PROTOCOL = 2
MOST_MODIFIED = 8
SHARED_RANK = 24
LEAST_UNEXPLAINED = 0.02


class Sums(Protocol):
    def add(self, pairs: Pairs) -> None: ...


Found = list[Response | Unknown]
Passes = Generator[Sequence[Sums], None, None]  # yields what the next pass over the data must fill


def estimate_effects(cohort: Cohort) -> Effects:
    found: Found = []
    if cohort.schema.vocabulary.table.is_empty():
        return Effects.of(found)
    prompting, outcomes = prompting_variables(cohort), cohort.outcomes
    # A thread for each outcome is quicker than all threads on each small product.
    with threadpool_limits(1):
        for start in range(0, len(outcomes), OUTCOMES_A_PASS):
            studies = [Study.of(cohort, v, prompting) for v in outcomes[start:][:OUTCOMES_A_PASS]]
            _run(cohort, [(study, _passes(cohort, study, found)) for study in studies])
    return Effects.of(found)


def _run(cohort: Cohort, jobs: list[tuple[Study, Passes]]) -> None:
    """Each shard is read once a pass, for all the outcomes."""

    def fill(work: tuple[Study, Sequence[Sums], Records]) -> None:
        study, wanted, records = work
        for pairs in pairs_of(study, records):
            for sums in wanted:
                sums.add(pairs)

    while any(asked := list(in_parallel(lambda job: next(job[1], ()), jobs))):
        for records in cohort:
            work = [
                (study, sums, records) for (study, _), sums in zip(jobs, asked, strict=True) if sums
            ]
            list(in_parallel(fill, work))


def _passes(cohort: Cohort, study: Study, found: Found) -> Passes:
    schema = cohort.schema
    survey = Survey(study, schema.vocabulary.table.height, _fewest(cohort.subject_count))
    yield [survey]
    curves = []
    for code in np.argsort(-survey.recipients, kind="stable")[
        : np.count_nonzero(survey.recipients)
    ]:
        if len(survey.supported(code)):
            curves.append(survey.curve(int(code), COARSE))
        else:
            found.append(Unknown(int(code), study.variables, Obstacle.FEW, survey.recipients[code]))
    if not curves:
        return

    responses: dict[int, Response] = {}
    panels = list(_panels(curves))
    variances = yield from _fit(
        cohort, survey, dict(enumerate(panels)), None, np.ones(len(study.gaps)), responses
    )
    if refined := _refined(survey, list(responses.values()), schema.statics.width):
        piloted = [curve for _, curve in sorted(refined.items()) if curve.pilot is not None]
        modifiers = Modifiers(int(study.variables[0]), study.pace, piloted) if piloted else None
        again = {
            number: [refined.get(curve.code, curve) for curve in panel]
            for number, panel in enumerate(panels)
            if any(responses[code].panel == number for code in refined)
        }
        yield from _fit(cohort, survey, again, modifiers, variances, responses)
    for code, response in responses.items():
        if _is_comparable(survey, response):
            found.append(response)
        else:
            found.append(
                Unknown(code, study.variables, Obstacle.NO_COMPARISON, survey.recipients[code])
            )


def _fewest(subjects: int) -> int:
    """Recipients for a curve: 10, or down to 5 in a small experiment."""
    return int(np.clip(subjects // 20, 5, 10))


def _is_comparable(survey: Survey, response: Response) -> bool:
    overlap = survey.overlap(response.curve.code)
    return overlap >= LEAST_OVERLAP and response.evidence.overlap >= LEAST_UNEXPLAINED


def _panels(curves: list[Curve]) -> Iterator[list[Curve]]:
    """Codes to solve for together. The commonest, which come first, are in every panel."""
    ends = np.cumsum([curve.size for curve in curves])
    core = int(np.searchsorted(ends, CORE_TERMS, "right"))
    panel = np.maximum(ends - CORE_TERMS - 1, 0) // (PANEL_TERMS - CORE_TERMS)
    for number in np.unique(panel):
        yield [c for place, c in enumerate(curves) if place < core or panel[place] == number]


def _fit(
    cohort: Cohort,
    survey: Survey,
    panels: dict[int, list[Curve]],
    modifiers: Modifiers | None,
    variances: np.ndarray,
    responses: dict[int, Response],
) -> Generator[Sequence[Sums], None, np.ndarray]:
    """Put each code's response in `responses`, from the first panel that has it.

    Returns the variances of the standardised residuals, by gap.
    """
    designs = [
        Design(survey, Basis(sorted(curves, key=lambda curve: curve.code)), modifiers, variances)
        for curves in panels.values()
    ]
    yield (regressions := [Regression(design) for design in designs])
    sandwiches = [Sandwich(r.design, r.solve(), cohort.cluster_count) for r in regressions]
    del regressions
    yield sandwiches
    for number, sandwich in zip(panels, sandwiches, strict=True):
        uncertainty = sandwich.uncertainty()
        for response in _responses(survey, number, sandwich.design, sandwich.solution, uncertainty):
            if responses.setdefault(code := response.curve.code, response).panel == number:
                responses[code] = response
    return uncertainty.variances


def _responses(
    survey: Survey, panel: int, design: Design, solution: Solution, uncertainty: Uncertainty
) -> Iterator[Response]:
    study, shared = survey.study, _leading_factors(uncertainty.covariance)
    seen = np.isfinite(uncertainty.noise[:, 0])
    for slot, curve in enumerate(design.basis.curves):
        code, terms = curve.code, design.basis.columns(slot)
        typical = solution.typical[slot, :, : curve.gain_count].copy()
        typical[:, : DOSE_SIZE + 1] = 0
        evidence = Evidence(
            survey.treated[code, np.searchsorted(study.lags, curve.knots)],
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
            uncertainty.scale[terms],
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
    clear = np.argsort(-strengths)[: np.count_nonzero(strengths > least)]
    modified = clear[: MOST_MODIFIED * (len(survey.study.variables) == 1)]
    refined = {}
    for place in clear:
        first = responses[place].curve
        ratio = min((r for z, r in CLOSER.items() if strengths[place] > z), default=COARSE)
        curve = survey.curve(first.code, ratio)
        if place in modified:
            pilot = np.zeros((2, len(first.knots)))
            pilot.flat[: first.size] = responses[place].coefficients[:, 0]
            pilot = pilot @ interpolation(curve.knots, first.knots).T
            curve = replace(
                curve,
                pilot=pilot,
                is_bent=ratio == RATIO and not survey.study.is_protocol,
                gain_count=Modifiers.count(static_count, len(modified)),
            )
        refined[first.code] = curve
    return refined


def _strength(response: Response) -> float:
    """The largest z-score of a knot, among those that rest on enough clusters."""
    terms = response.usual_terms(response.curve.knots)
    errors, degrees = standard_errors([(response, terms)])
    scores = np.abs(terms @ response.coefficients) / errors.clip(1e-300)
    return float((scores * (degrees >= 4)).max())
