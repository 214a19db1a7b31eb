"""`seqcf` on real records, where the answer is known by randomisation or by construction."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import polars as pl
from scipy.special import expit

from clef import seqcf
from clef_recipes.coded_events import build_cohort
from clef_recipes.sources import eicu
from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts
from peers import clone_censor_weight

STUDY = seqcf.Study(index=["enrolled"], outcome=["death"], end=["last seen"])
RANDOMISED, STANDARD_ERROR = -0.108, 0.040  # the colon trial's own Kaplan-Meier difference
Tables = tuple[pl.DataFrame, pl.DataFrame]


def survival(name: str) -> Tables:
    tables = cohorts.read(f"survival/{name}")
    return tables["events"], tables["subjects"]


def thinned(events: pl.DataFrame, subjects: pl.DataFrame, seed: int) -> Tables:
    """Keep mostly the treated with a poor prognosis, and the untreated with a good one.

    Everyone is kept with the same chance before their arm is drawn, so the truth stays the same.
    """
    severity = subjects.select(
        1.5 * pl.col("node4") + pl.col("extent") + 0.5 * (pl.col("obstruct") + pl.col("adhere"))
    ).to_series()
    chance = expit((severity - severity.mean()).to_numpy() / severity.std())
    treated = subjects["subject_id"].is_in(
        events.filter(code="chemotherapy")["subject_id"].implode()
    )
    draws = np.random.default_rng(seed).random(len(subjects))
    kept = subjects.filter(draws < np.where(treated, chance, 1 - chance))
    return events.join(kept, on="subject_id", how="semi"), kept


def sham(ends: pl.DataFrame, grace: float, seed: int) -> pl.DataFrame:
    """A drug due for half of the patients on a random day, and given if they are still followed.

    `ends` has `subject_id` and `exit`, in days.
    """
    rng = np.random.default_rng(seed)
    due = np.where(rng.random(len(ends)) < 0.5, rng.uniform(0, grace, len(ends)), np.inf)
    given = ends.with_columns(time=due, code=pl.lit("sham")).filter(pl.col("time") < pl.col("exit"))
    return given.select("subject_id", "time", "code")


def _answer(tables: Tables, treat: str, grace: float, horizon: float) -> dict:
    found = seqcf.trial(*tables, STUDY, treat=treat, grace=grace, horizon=horizon)
    return found.at_horizon | {
        "textbook": clone_censor_weight.difference(*tables, treat, grace, horizon)
    }


def _summary(question: str, truth: float | None, answers: list[dict]) -> dict:
    rows = pl.DataFrame(answers)
    return {"question": question, "truth": truth, "runs": len(rows)} | rows.select(
        pl.mean("difference", "lower", "upper", "^textbook$"),
        answered=pl.count("difference"),
        naive=(pl.col("naive_treated") - pl.col("naive_untreated")).mean(),
        covered=pl.lit(truth or 0.0).is_between("lower", "upper").mean(),
    ).row(0, named=True)


def measure_trials(_: Workspace, thinnings: int = 50, shams: int = 100) -> Records:
    colon, heart = survival("colon"), survival("heart")
    question = "chemotherapy", 0, 1826
    yield _summary("Colon, as randomised", RANDOMISED, [_answer(colon, *question)])
    answers = [_answer(thinned(*colon, seed), *question) for seed in range(thinnings)]
    yield _summary("Colon, thinned so that the sicker are treated", RANDOMISED, answers)
    yield _summary("Heart transplant", None, [_answer(heart, "transplant", 90, 365)])
    for name, (events, subjects), grace, horizon in (
        ("Colon", colon, 730, 1826),
        ("Heart", heart, 90, 365),
    ):
        ends = clone_censor_weight.follow_up(events, "sham")
        drugs = (sham(ends, grace, seed) for seed in range(shams))
        answers = [
            _answer(
                (pl.concat([events, d], how="vertical_relaxed"), subjects), "sham", grace, horizon
            )
            for d in drugs
        ]
        yield _summary(f"{name}, a sham drug within {grace} days", 0.0, answers)
    yield _summary("eICU, a sham drug within 3 days", 0.0, list(_shams_in_eicu(shams)))


def _shams_in_eicu(count: int) -> Iterator[dict]:
    tables = eicu.cohort_tables(cohorts.real_data("eicu-demo"), ("panel",))
    labs, conditions, subjects = (
        t.collect() for t in (tables.events, tables.conditions, tables.subjects)
    )
    discharges = conditions.filter(code="discharge//hospital").sort("subject_id")
    ends = discharges.select("subject_id", exit=pl.col("time").dt.epoch("s") / 86_400)
    dated = pl.from_epoch((pl.col("time") * 86_400).cast(pl.Int64))
    for seed in range(count):
        events = [labs, conditions, sham(ends, 3, seed).with_columns(time=dated)]
        yield seqcf.trial(events, subjects, "eicu", treat="sham", grace=3, horizon=28).at_horizon


def show_trials(records: list[dict]) -> Lines:
    for record in records:
        truth, found, single = record["truth"], record["difference"], record["runs"] == 1
        if truth is None:
            met = abs(found) < abs(record["naive"]) / 2 and record["covered"] == 1
        elif truth:
            met = abs(found - truth) < STANDARD_ERROR
        else:
            met = abs(found) < 0.02 and record["covered"] >= 0.9
        interval = f" ({record['lower']:+.3f} to {record['upper']:+.3f})" if single else ""
        yield {
            "Question": record["question"],
            "Truth": "" if truth is None else f"{truth:.3f}",
            "Naive": f"{record['naive']:+.3f}",
            "Textbook": f"{record['textbook']:+.3f}" if "textbook" in record else "",
            "`trial`": f"{found:+.3f}{interval}",
            "Intervals that hold the truth": ""
            if single
            else f"{round(record['covered'] * record['answered'])} of {record['answered']}",
            "Met": met,
        }


def measure_indications(_: Workspace) -> Records:
    """Each treatment of the eICU study against its indications, with and without the window."""
    built_in = seqcf.load_study("eicu")
    without = built_in.changed(baseline_days=0, mark_unmeasured=False)
    for name, study in (("As built in", built_in), ("With neither", without)):
        fitted = seqcf.fit(build_cohort(cohorts.real_data("eicu-demo"), study).cohort, study)
        rows = list(own_indications(fitted))
        harms = [row for row in rows if row["verdict"] == "raises"]
        yield {
            "study": name,
            "asked": len(rows),
            "answered": sum(row["verdict"] != "cannot be estimated" for row in rows),
            "raises": len(harms),
            "unflagged": sum(not row["caution"] for row in harms),
            "sepsis": fitted.simulate(give="Antibiotic")
            .table.filter(feature="Sepsis_last")
            .row(0, named=True),
        }


def own_indications(fitted: "seqcf.FittedStudy") -> Iterator[dict]:
    study = fitted.study
    for drug, period in product(study.taxonomy.intervention, ("history", "past")):
        targets = [*study.pathways[drug], study.indications.get(drug)]
        evidence = fitted.simulate(give=f"{drug}@{period}").evidence
        yield from evidence.filter(
            pl.col("feature").is_in([f"{t}_last" for t in targets])
        ).to_dicts()
    yield from (
        seqcf.cascade(fitted.cohort).indication.filter(pl.col("target") != "outcome").to_dicts()
    )


def show_indications(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Study": record["study"],
            "Answered": f"{record['answered']} of {record['asked']}",
            "Said to raise it": record["raises"],
            "Of those, with no caution": record["unflagged"],
            "Antibiotics on sepsis": "{difference:+.3f} ({lower:+.3f} to {upper:+.3f})".format_map(
                record["sepsis"]
            ),
            "Met": record["raises"] == 0 if record is records[0] else "",
        }


ROWS = {
    "trial-real": Row(measure_trials, needs=Need.REAL_DATA),
    "seqcf-indications": Row(measure_indications, needs=Need.REAL_DATA),
}
TABLES = {
    "trial-real": Table(
        ["trial-real"], show_trials, Target("`seqcf trial` on real records", "the known answer")
    ),
    "seqcf-indications": Table(
        ["seqcf-indications"],
        show_indications,
        Target("`seqcf` on eICU", "no treatment raises its own indication"),
    ),
}
