"""Structural models that share nothing with the Long COVID simulator, nor with the estimator.

None is logistic, none declares a pathway, and each hides a protective drug in its own way. A
world yields each column's probability in turn and is sent back its value, so one function gives
both the cohort and, with some columns set, the truth.
"""

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr

from clef.seqcf import Study

STUDY = Study(
    taxonomy={"immutable": ["Asthma"], "controllable": ["Lab_H"], "intervention": ["Drug"]}
)
TARGETS = ("Lab_H_last", "Attack_last", "outcome")  # the lab, what follows it, and the outcome


def additive(traits):
    """No Past, and a crude ratio near 1. Risks add up over ten confounders too weak for an edge."""
    ills = 0
    for index in range(10):
        ills = ills + (yield f"Ill{index}_history", 0.4)
    drug = yield "Drug_history", ndtr(0.55 * (ills - 4.6))
    lab = yield "Lab_H_last", 0.14 + 0.08 * ills - 0.14 * drug
    attack = yield "Attack_last", 0.02 + 0.02 * ills + 0.5 * lab
    yield "outcome", 0.02 + 0.01 * ills + 0.3 * lab + 0.4 * attack


def nonlinear(traits):
    """Confounded by exactly one of two ills, by both extremes of age, and by one site."""
    asthma = yield "Asthma_history", 0.5
    smoker = yield "Smoker_history", 0.5
    frail = 1.0 * (asthma != smoker) + 0.9 * (np.abs(traits["age"] - 55) > 17)
    frail = frail + 0.6 * (traits["site"] == "north") * asthma
    drug = yield "Drug_history", ndtr(1.1 * frail - 1.4)
    early = yield "Lab_H_past", ndtr(1.1 * frail - 1.0) * (1 - 0.35 * drug)
    lab = yield "Lab_H_last", ndtr(frail + 0.8 * early - 1.4) * (1 - 0.25 * drug)
    attack = yield "Attack_last", ndtr(0.5 * frail + 1.4 * early - 1.7)
    yield "outcome", ndtr(0.4 * frail + 1.2 * lab + 0.8 * attack - 1.9)


def masked(traits):
    """Confounding masks the drug, which works far better for those with asthma."""
    asthma = yield "Asthma_history", 0.4
    high = yield "Lab_H_history", 0.2 + 0.4 * asthma
    drug = yield "Drug_history", 0.12 + 0.25 * asthma + 0.35 * high
    lab = yield "Lab_H_last", (0.22 + 0.3 * asthma + 0.4 * high) * (1 - drug * (0.2 + 0.2 * asthma))
    attack = yield "Attack_last", 0.08 + 0.1 * asthma + 0.45 * lab
    yield "outcome", 0.04 + 0.05 * high + 0.35 * lab + 0.3 * attack


def feedback(traits):
    """The lab answers to the first dose and prompts the second: confounding that varies in time."""
    asthma = yield "Asthma_history", 0.45
    first = yield "Drug_history", 0.2 + 0.45 * asthma
    early = yield "Lab_H_past", (0.25 + 0.55 * asthma) * (1 - 0.35 * first)
    second = yield "Drug_past", 0.1 + 0.3 * first + 0.45 * early
    lab = yield "Lab_H_last", (0.2 + 0.2 * asthma + 0.5 * early) * (1 - 0.4 * second)
    attack = yield "Attack_last", 0.05 + 0.15 * early + 0.5 * lab
    yield "outcome", 0.03 + 0.1 * asthma + 0.3 * lab + 0.3 * attack


def crowded(traits):
    """Each of 150 codes nudges the drug and the lab, some up and some down."""
    sick = 0
    for index, weight in enumerate(np.random.default_rng(0).normal(0.5, 1, 150)):
        sick = sick + weight * ((yield f"Code{index}_history", 0.15) - 0.15) / 5
    drug = yield "Drug_history", ndtr(0.7 * sick - 0.4)
    lab = yield "Lab_H_last", ndtr(0.8 * sick - 0.5 * drug)
    attack = yield "Attack_last", ndtr(0.3 * sick + 1.4 * lab - 1.2)
    yield "outcome", ndtr(0.3 * sick + 0.9 * lab + 0.8 * attack - 1.6)


WORLDS = {world.__name__: world for world in (additive, nonlinear, masked, feedback, crowded)}


def cohort(world, patients, seed, settings=None, treated=None):
    """A cohort from a world. The same seed shares the noise between any two settings.

    `treated` is the share to be given the drug in History. All odds of it are scaled alike.
    """
    rng = np.random.default_rng(seed)
    traits = {
        "age": rng.uniform(20, 90, patients).round(),
        "site": rng.choice(["north", "south", "east"], patients),
    }
    columns, steps, value = {}, world(traits), None
    while True:
        try:
            name, probability = steps.send(value)
        except StopIteration:
            return pl.DataFrame({"patient_id": np.arange(patients), **traits, **columns})
        if treated and name == "Drug_history":
            probability = with_mean(probability, treated)
        value = (rng.random(patients) < probability).astype(np.int8)
        if name in (settings or {}):
            value[:] = settings[name]
        columns[name] = value


def with_mean(probability, mean):
    odds = logit(probability)
    return expit(odds + brentq(lambda shift: expit(odds + shift).mean() - mean, -20, 20))


def truth(world, settings, where=True, patients=400_000, treated=None):
    """The change in each target's rate, among the patients whose factual row meets `where`."""
    factual, changed = (cohort(world, patients, 10**6, each, treated) for each in (None, settings))
    selected = factual.with_columns(chosen=where)["chosen"]
    return {name: (changed[name] - factual[name]).filter(selected).mean() for name in TARGETS}
