"""How often the 95% intervals of `simulate` and `trial` hold the truth, from small cohorts with few
treated patients to large ones, and which questions are refused. Every option is at its default."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product

import polars as pl

from clef import seqcf
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.simulation import simulate
from harness.rows import Lines, Records, Row, Suite, Table, Target
from harness.workspace import Workspace
from inputs import structural_models, survival
from peers import clone_censor_weight

COHORTS = {300: 100, 2_000: 80, 20_000: 50}  # by size, from each world at each share
TREATED = (0.01, 0.1, 0.5)
AMPLE_EVENTS = 30
WORLDS = ("additive", "nonlinear", "masked", "feedback")
Ask = Callable[[str, int, float, int], dict]


@cache
def _true_change(world: str, treated: float) -> float:
    given = {"Drug_history": 1}
    return structural_models.truth(structural_models.WORLDS[world], given, treated=treated)[
        "outcome"
    ]


def ask_simulate(world: str, patients: int, treated: float, seed: int) -> dict:
    """`fit` then `simulate`, without the boosted model, which a simulation does not use."""
    drawn = structural_models.cohort(structural_models.WORLDS[world], patients, seed, None, treated)
    cohort = seqcf.read_cohort(drawn, structural_models.STUDY)
    found = simulate(StructuralModel.learn(cohort), cohort.carried_forward(), "Drug", (), ())
    return found.with_evidence().row(-1, named=True) | {"truth": _true_change(world, treated)}


def ask_trial(world: str, patients: int, treated: float, seed: int) -> dict:
    kind = survival.WORLDS[world]
    tables = survival.records(kind, patients, treated, seed)
    question = {"grace": kind.grace, "horizon": survival.HORIZON}
    found = seqcf.trial(*tables, survival.STUDY, treat="Drug", **question)
    answer = found.at_horizon | found.evidence | {"truth": survival.true_difference(kind, treated)}
    if answer["difference"] is not None and not kind.competing:
        answer["textbook"] = clone_censor_weight.difference(*tables, "Drug", **question)
    return answer


def answers(ask: Ask, worlds: tuple[str, ...], cohorts: dict[int, int]) -> Iterator[dict]:
    kept = ("difference", "lower", "upper", "truth", "textbook")
    cases = product(cohorts, TREATED, worlds)
    for case, (patients, treated, world) in enumerate(cases):
        for seed in range(1000 * case, 1000 * case + cohorts[patients]):
            answer = ask(world, patients, treated, seed)
            ample = min(answer["treated_events"], answer["untreated_events"]) >= AMPLE_EVENTS
            names = {"patients": patients, "treated": treated, "world": world, "ample": ample}
            yield names | {key: answer.get(key) for key in kept}


def measure(
    ask: Ask, worlds: tuple[str, ...], _: Workspace, cohorts: dict[int, int] = COHORTS
) -> Records:
    rows = pl.DataFrame(answers(ask, worlds, cohorts), infer_schema_length=None)
    truth, compared = pl.col("truth"), pl.col("textbook").cast(pl.Float64).is_not_null()
    figures = {
        "asked": pl.len(),
        "answered": pl.count("difference"),
        "covered": truth.is_between("lower", "upper").mean(),
        "refused_with_ample_events": (pl.col("ample") & pl.col("difference").is_null()).sum(),
        **{
            f"{name}_error": ((pl.col(name) - truth).filter(compared) ** 2).mean().sqrt()
            for name in ("difference", "textbook")
        },
    }
    for keys in (["patients", "treated"], ["world"]):
        yield from rows.group_by(keys, maintain_order=True).agg(**figures).to_dicts()
    yield rows.select(**figures).row(0, named=True)


def show(records: list[dict]) -> Lines:
    compared = records[-1]["textbook_error"] is not None
    for record in records:
        cohorts = f"All `{record['world']}`" if "world" in record else "All"
        if "patients" in record:
            cohorts = f"{record['patients']:,} patients, {record['treated']:.0%} treated"
        covered, refused = record["covered"], record["refused_with_ample_events"]
        line = {
            "Cohorts": cohorts,
            "Answered": f"{record['answered']:,} of {record['asked']:,}",
            "Refused with 30 events in each arm": refused,
            "95% interval holds the truth": "" if covered is None else f"{covered:.1%}",
        }
        if compared:
            errors = record["difference_error"], record["textbook_error"]
            line["Error, and the textbook's"] = ", ".join(f"{e:.3f}" for e in errors if e)
        yield line | {"Met": "" if covered is None else 0.92 <= covered <= 0.98 and not refused}


GOAL = "92% to 98% cover, and no refusal with 30 events in each arm"
ROWS = {
    "seqcf-coverage": Row(partial(measure, ask_simulate, WORLDS), Suite.LONG),
    "trial-coverage": Row(partial(measure, ask_trial, tuple(survival.WORLDS)), Suite.LONG),
}
TABLES = {
    "seqcf-coverage": Table(["seqcf-coverage"], show, Target("`seqcf simulate`", GOAL)),
    "trial-coverage": Table(["trial-coverage"], show, Target("`seqcf trial`", GOAL)),
}
