"""Made-up records of heart failure after COVID-19, from a structural model whose truth is known.

Each variable is 1 with a logistic probability of earlier ones. Sicker patients are more likely
to be treated, so insulin and lisinopril look harmful and are not. Every variable then becomes
dated events inside its period, so the default study's `build` recovers it exactly.
Shapes: N patients.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl

from clef.tables.standard import Tables
from clef_recipes.simulators.simulation import Seed, Subjects, check_options, subjects_table

# The intercept, then each cause's log odds ratio. `age` is in decades over 60.
EQUATIONS: dict[str, tuple[float, dict[str, float]]] = {
    "E66_history": (-0.8, {}),
    "E11_history": (-0.7, {"E66_history": 1.0, "age": 0.2}),
    "I10_history": (0.2, {"E66_history": 0.6, "E11_history": 0.7, "age": 0.5}),
    "N18_history": (-2.0, {"E11_history": 1.0, "I10_history": 0.7, "age": 0.3}),
    "I50_history": (-2.2, {"N18_history": 0.9, "I10_history": 0.6, "age": 0.3, "male": 0.2}),
    "Glucose_H_history": (-1.4, {"E11_history": 2.2, "E66_history": 0.4}),
    "Creatinine_H_history": (-2.2, {"N18_history": 2.4, "age": 0.1}),
    "N17_history": (-2.8, {"N18_history": 1.4, "I50_history": 0.5}),
    "Troponin_H_history": (-3.0, {"I50_history": 1.3}),
    "Insulin_history": (
        -2.5,
        {"E11_history": 1.3, "Glucose_H_history": 1.3, "N18_history": 0.8, "I50_history": 0.6},
    ),
    "Lisinopril_history": (
        -2.0,
        {"I10_history": 0.9, "N18_history": 1.4, "Creatinine_H_history": 0.7, "I50_history": 0.6},
    ),
    "Metoprolol_history": (-1.9, {"I10_history": 0.6, "I50_history": 1.4, "age": 0.2}),
    "Atorvastatin_history": (-1.3, {"E11_history": 0.9, "age": 0.3}),
    "LoopDiuretic_history": (-2.4, {"I50_history": 1.8, "N18_history": 0.7}),
    "Glucose_H_past": (
        -1.5,
        {"E11_history": 2.0, "Glucose_H_history": 2.2, "reinfected": 0.3, "Insulin_history": -1.7},
    ),
    "Creatinine_H_past": (
        -2.0,
        {
            "N18_history": 1.6,
            "Creatinine_H_history": 1.5,
            "Lisinopril_history": -0.9,
            "LoopDiuretic_history": 0.5,
        },
    ),
    "N17_past": (
        -3.2,
        {"N18_history": 1.2, "N17_history": 1.0, "reinfected": 0.4, "Lisinopril_history": -0.6},
    ),
    "Troponin_H_past": (-2.8, {"I50_history": 1.0, "Troponin_H_history": 1.2, "age": 0.2}),
    "Insulin_past": (-3.0, {"Insulin_history": 3.2, "E11_history": 0.8}),
    "Lisinopril_past": (-2.8, {"Lisinopril_history": 3.4, "N18_history": 0.4}),
    "Metoprolol_past": (-2.8, {"Metoprolol_history": 3.4, "I50_history": 0.5}),
    "Atorvastatin_past": (-2.6, {"Atorvastatin_history": 3.4}),
    "LoopDiuretic_past": (-2.9, {"LoopDiuretic_history": 3.0, "I50_history": 0.6}),
    "N18_last": (-3.8, {"N17_past": 1.2, "E11_history": 0.5}),
    "E11_last": (-3.6, {"E66_history": 0.7}),
    "I10_last": (-2.6, {"age": 0.2}),
    "E66_last": (-3.4, {}),
    "Glucose_H_last": (
        -2.2,
        {
            "E11_history": 1.9,
            "Glucose_H_history": 1.7,
            "Glucose_H_past": 1.0,
            "Insulin_history": -1.1,
            "Insulin_past": -0.5,
        },
    ),
    "Creatinine_H_last": (
        -2.5,
        {
            "N18_history": 1.5,
            "Creatinine_H_past": 1.4,
            "Lisinopril_history": -0.6,
            "LoopDiuretic_past": 0.4,
        },
    ),
    "N17_last": (
        -3.7,
        {
            "N18_history": 1.5,
            "N17_past": 0.7,
            "Glucose_H_past": 2.0,
            "Creatinine_H_past": 0.7,
            "Lisinopril_history": -0.7,
        },
    ),
    "Troponin_H_last": (-3.0, {"Troponin_H_past": 1.5, "I50_history": 0.8}),
    "Insulin_last": (-3.2, {"Insulin_past": 3.4, "Glucose_H_past": 0.8}),
    "Lisinopril_last": (-2.8, {"Lisinopril_past": 3.6}),
    "Metoprolol_last": (-2.8, {"Metoprolol_past": 3.6, "Troponin_H_past": 0.6}),
    "Atorvastatin_last": (-2.6, {"Atorvastatin_past": 3.6}),
    "LoopDiuretic_last": (-3.0, {"LoopDiuretic_past": 3.2}),
    "outcome": (
        -4.2,
        {
            "I50_history": 1.4,
            "N18_history": 0.7,
            "age": 0.2,
            "Glucose_H_past": 0.7,
            "Glucose_H_last": 1.3,
            "N17_last": 1.3,
            "Creatinine_H_last": 0.4,
            "Troponin_H_last": 0.9,
            "Metoprolol_history": -0.5,
        },
    ),
}
CODES = {
    "E11": "E11.9",
    "I10": "I10",
    "N18": "N18.3",
    "I50": "I50.9",
    "E66": "E66.9",
    "N17": "N17.9",
    "Insulin": "insulin glargine",
    "Lisinopril": "lisinopril",
    "Metoprolol": "metoprolol",
    "Atorvastatin": "atorvastatin",
    "LoopDiuretic": "furosemide",
}
LABS = {  # the variable, and the ranges of a normal and of a high result
    "Glucose_H": ("glucose", (75, 130), (150, 320)),
    "Creatinine_H": ("creatinine", (0.6, 1.2), (1.4, 3.5)),
    "Troponin_H": ("troponin I", (0.005, 0.03), (0.06, 0.9)),
}
CHRONIC = {"E11": 0.67, "I10": 0.52, "N18": 0.38, "E66": 0.45}  # how often each is coded again
DRUGS = ("Insulin", "Lisinopril", "Metoprolol", "Atorvastatin", "LoopDiuretic")
COVID = "U07.1"
# Days from the first infection. Last ends before the buffer of the earliest outcome.
HISTORY, REINFECTION, LAST, ONSET = (-1095, -1), (30, 60), (61, 90), (121, 365)
Variables = dict[str, np.ndarray]


def simulate(subjects: int = 20_000, seed: int = 0) -> Tables:
    """Labs as events; diagnoses and drugs as conditions; age and sex for each subject."""
    people, rng = _people(subjects, seed)
    state = _draw_variables(people, rng.random((len(EQUATIONS), subjects)))
    calendar = _Calendar(rng, people["reinfected"])
    everyone, case = np.ones(subjects, bool), state["outcome"] == 1
    onset = np.minimum(ONSET[0] + rng.exponential(60, subjects).round(), ONSET[1])
    conditions = [
        calendar.rows(everyone, np.zeros(subjects), code=COVID),
        calendar.rows(people["reinfected"] == 1, calendar.reinfection, code=COVID),
        calendar.rows(case, onset, code=CODES["I50"]),
        # What heart failure brings with it, and a cohort must not see.
        calendar.rows(case, onset - rng.integers(1, 20, subjects), code=CODES["LoopDiuretic"]),
        calendar.rows(case, onset + rng.integers(1, 60, subjects), code=CODES["Metoprolol"]),
    ]
    labs = []
    for period in ("history", "past", "last"):
        for concept, code in CODES.items():
            present = state.get(f"{concept}_{period}", np.zeros(subjects)) == 1
            if concept in CHRONIC and period != "history":
                known = state[f"{concept}_history"] == 1
                present = np.where(known, rng.random(subjects) < CHRONIC[concept], present)
            conditions.append(calendar.rows(present, calendar.days(period), code=code))
        for concept, (variable, normal, high) in LABS.items():
            raised = state[f"{concept}_{period}"] == 1
            results = [(rng.random(subjects) < 0.7, normal), (raised, high)]
            for tested, bounds in results:
                value = pl.Series(rng.uniform(*bounds, subjects)).round_sig_figs(3)
                labs.append(
                    calendar.rows(tested, calendar.days(period), variable=variable, value=value)
                )
    age, sex = people["age"] * 10 + 60, np.where(people["male"], "male", "female")
    return Tables(
        pl.concat(labs).sort("subject_id", "time", maintain_order=True).lazy(),
        pl.concat(conditions).sort("subject_id", "time", maintain_order=True).lazy(),
        subjects_table(subjects, 0.15, age=age.round(), sex=sex).lazy(),
    )


def simulate_with_truth(subjects: Subjects = 20_000, seed: Seed = 0) -> Tables:
    """The same tables, with each drug's true effects as the extra table `truth`."""
    return replace(simulate(subjects, seed), extras={"truth": truth(subjects, seed)})


def truth(subjects: int = 20_000, seed: int = 0) -> pl.DataFrame:
    """`give, feature, factual, counterfactual, difference`: each drug given to all in History."""
    return pl.concat(
        true_effect({f"{drug}_history": 1}, subjects, seed).select(
            pl.lit(drug).alias("give"), pl.all()
        )
        for drug in DRUGS
    )


def true_effect(settings: Mapping[str, int], subjects: int = 20_000, seed: int = 0) -> pl.DataFrame:
    """Expected rates in the same simulation's patients, with and without some variables set."""
    people, rng = _people(subjects, seed)
    noise = rng.random((len(EQUATIONS), subjects))
    later = [row for row, name in enumerate(EQUATIONS) if not name.endswith("_history")]
    names = np.array(list(EQUATIONS))[later]
    rates = np.zeros((2, len(later)))
    repeats = min(-(-200_000 // subjects), 50)  # History stays, and what follows is drawn afresh
    for _ in range(repeats):
        noise[later] = rng.random((len(later), subjects))
        for arm, chosen in enumerate(({}, settings)):
            state = _draw_variables(people, noise, chosen)
            rates[arm] += [state[name].mean() / repeats for name in names]
    factual, changed = rates
    return pl.DataFrame(
        {
            "feature": names,
            "factual": factual,
            "counterfactual": changed,
            "difference": changed - factual,
        }
    )


def _people(subjects: int, seed: int) -> tuple[Variables, np.random.Generator]:
    check_options(subjects, seed)
    rng = np.random.default_rng(seed)
    age = rng.normal(60, 14, subjects).clip(18, 95).round()
    male, reinfected = rng.random((2, subjects)) < [[0.48], [0.3]]
    return {"age": (age - 60) / 10, "male": male, "reinfected": reinfected}, rng


def _draw_variables(
    people: Variables, noise: np.ndarray, settings: Mapping[str, int] = {}
) -> Variables:
    state = dict(people)
    for draws, (name, (intercept, causes)) in zip(noise, EQUATIONS.items(), strict=True):
        logit = intercept + sum(weight * state[cause] for cause, weight in causes.items())
        state[name] = draws < 1 / (1 + np.exp(-logit))
        concept = name.removesuffix("_last")
        if concept in CHRONIC:
            state[name] = state[name] | state[f"{concept}_history"]
        if name in settings:
            state[name] = np.full(len(draws), bool(settings[name]))
    return state


class _Calendar:
    """Each patient's dates of infection, and events placed around them."""

    def __init__(self, rng: np.random.Generator, reinfected: np.ndarray) -> None:
        self.rng, self.count = rng, len(reinfected)
        self.infection = rng.integers(0, 730, self.count)
        self.reinfection = rng.integers(*REINFECTION, self.count, endpoint=True) * reinfected

    def days(self, period: str) -> np.ndarray:
        """A day [N] in the period. After a single infection, Past is that one day."""
        first, last = {"history": HISTORY, "past": (0, self.reinfection), "last": LAST}[period]
        return self.rng.integers(first, last, self.count, endpoint=True)

    def rows(self, who: np.ndarray, day: np.ndarray, **columns: str | pl.Series) -> pl.DataFrame:
        table = pl.DataFrame({"subject_id": np.arange(self.count), "time": self.infection + day})
        time = pl.lit(datetime(2020, 3, 1)) + pl.duration(days="time")
        cells = {name: pl.lit(value) for name, value in columns.items()}
        return table.with_columns(time=time, **cells).filter(who)
