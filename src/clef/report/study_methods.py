"""The methods paragraphs of a study and of a trial, from their stored settings."""

from collections.abc import Iterator

from clef.report.prose import SOFTWARE, counted, in_a_list
from clef.seqcf.cohort.study import Study
from clef.seqcf.cohort.titles import concept_title
from clef.seqcf.fitted_study import FittedStudy
from clef.seqcf.models.evidence import FEWEST_PATIENTS
from clef.seqcf.models.graph_learning import ADJUSTED_FALSE_DISCOVERY
from clef.seqcf.trials.protocol import codes_in_words
from clef.seqcf.trials.result import Trial, days

_ASSUMPTION = "The estimates assume that no confounder went unrecorded."


def study_methods(fitted: FittedStudy) -> str:
    return " ".join([SOFTWARE, *_cohort(fitted), *_design(fitted.study), *_models(fitted)])


def trial_methods(trial: Trial) -> str:
    protocol = dict(trial.protocol.rows())
    parts = ("Eligibility", "Strategies", "Outcome", "Follow-up", "Assignment")
    return " ".join(
        [
            f"A target trial of {trial.treatment} was emulated in "
            f"{counted(trial.flow['remaining'][-1], 'eligible patient')}.",
            *(f"{part}: {protocol[part]}" for part in parts),
            "Cumulative risks were estimated by cloning, censoring and weighting, augmented by a "
            "model of the outcome's hazard, with 95% intervals from each patient's influence.",
            _ASSUMPTION,
        ]
    )


def _cohort(fitted: FittedStudy) -> Iterator[str]:
    facts = fitted.to_dict()
    covariates = facts["covariates"]
    yield (
        f"The cohort had {counted(facts['patients'], 'patient')}, of whom {facts['cases']:,} had "
        f"the outcome, with {counted(facts['features'], 'binary feature')} and "
        + (f"the baseline covariates {in_a_list(covariates)}." if covariates else "no covariates.")
    )
    taxonomy = fitted.study.taxonomy
    if drugs := [concept_title(c) for c in taxonomy.intervention if fitted.cohort.periods_of(c)]:
        yield f"The interventions were {in_a_list(drugs)}."


def _design(study: Study) -> Iterator[str]:
    """What the study file asks of `build`. A user's own cohort may be made otherwise."""
    if not (study.index and study.outcome):
        return
    yield (
        f"The study file defines the index event as {codes_in_words(study.index)}, and the outcome "
        f"as {codes_in_words(study.outcome)} within {days(study.follow_up_days)}. It divides each "
        "record into the periods before, between and after its index events."
    )
    if study.buffer_days:
        yield f"It leaves out the events within {days(study.buffer_days)} of the outcome."
    if study.baseline_days:
        yield (
            f"It counts diagnoses and results in the first {days(study.baseline_days)} as baseline."
        )
    matching = study.matching
    on = f" matched on {in_a_list(matching.on)}" if matching.on else ""
    most = matching.controls_per_case
    limit = f", with up to {counted(most, 'control')} for each case" if most else ""
    yield f"It gives each control the time to the outcome of a case{on}{limit}."


def _models(fitted: FittedStudy) -> Iterator[str]:
    study, rules = fitted.study, fitted.study.graph
    sides = f" or below {1 / study.gamma:.3g}" * rules.two_sided
    yield (
        f"An edge between features was learnt where the relative risk was above {study.gamma:g}"
        f"{sides}, with at least {counted(rules.min_support, 'patient')} and a false discovery "
        f"rate of {100 * rules.false_discovery_rate:g}%, or where an intervention's adjusted "
        f"effect passed a false discovery rate of {ADJUSTED_FALSE_DISCOVERY:.0%}."
    )
    yield (
        f"The outcome model was {counted(fitted.risk_model.num_trees(), 'gradient-boosted tree')} "
        f"(LightGBM). It was scored on {counted(fitted.performance.held_out, 'held-out patient')}, "
        "and then trained on everyone."
    )
    yield (
        "The effects of interventions were estimated by a doubly robust method, adjusted for the "
        "covariates and for every feature up to the intervention's period, with 95% intervals. "
        f"None was given where an arm had under {FEWEST_PATIENTS} patients, too few events or too "
        "little overlap. A counterfactual was refused if it removed a chronic diagnosis, had a "
        f"change that no intervention led to, or had one with a probability of {study.epsilon:g} "
        f"or less. {_ASSUMPTION}"
    )
