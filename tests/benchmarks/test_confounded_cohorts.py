"""The truth tables of the ICU simulator and of the benchmark's confounded scenarios."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from clef_recipes.simulators import icu
from scenarios import CONFOUNDING, FORECASTING

CELL = ["subject_id", "start", "time", "variable"]
# A cohort, a drug, the variable that it moves, and which way.
EFFECTS = [
    ("icu", "insulin", "glucose", -1),
    ("icu", "potassium chloride", "potassium", 1),
    ("icu", "fluid bolus", "lactate", -1),
    ("icu", "antibiotic", "wbc", -1),
    *((name, s.drug, s.target, -1) for name, s in CONFOUNDING.items()),
]
NULL_DRUGS = {"icu": "pantoprazole"} | {n: s.null_drug for n, s in CONFOUNDING.items()}


@cache
def cohort(name):
    return icu.simulate() if name == "icu" else CONFOUNDING[name].simulate()


def true_effects(tables):
    truth = tables.counterfactuals.collect()
    untreated = truth.filter(plan="none").select(*CELL, untreated="value")
    return truth.join(untreated, CELL, "left").with_columns(
        effect=pl.col("value") - pl.col("untreated")
    )


def intervals(tables, drug, variable):
    """Each pair of consecutive measurements, and whether the drug was given between them."""
    given = tables.conditions.filter(code=drug).select("subject_id", at="time").collect()
    pairs = (
        tables.events.filter(variable=variable)
        .with_columns(pl.col("time", "value").shift(-1).over("subject_id").name.prefix("next_"))
        .drop_nulls()
        .collect()
    )
    return pairs.join_asof(
        given,
        left_on="time",
        right_on="at",
        by="subject_id",
        strategy="forward",
        check_sortedness=False,
    ).with_columns(treated=(pl.col("at") < pl.col("next_time")).fill_null(False))


@pytest.mark.parametrize(("name", "drug", "variable", "sign"), EFFECTS)
def test_a_drug_moves_its_own_variable_and_no_other(name, drug, variable, sign):
    effects = true_effects(cohort(name)).filter(pl.col("plan").str.starts_with(drug))
    assert set(effects.filter(pl.col("effect") != 0)["variable"]) == {variable}
    assert (sign * effects["effect"] >= 0).all()


@pytest.mark.parametrize(("name", "drug", "variable", "sign"), EFFECTS)
def test_the_crude_association_has_the_wrong_sign(name, drug, variable, sign):
    pairs = intervals(cohort(name), drug, variable)
    means = dict(pairs.group_by("treated").agg(pl.col("next_value").mean()).rows())
    assert sign * (means[True] - means[False]) < -0.2 * pairs["next_value"].std()


@pytest.mark.parametrize(("name", "drug", "variable", "sign"), EFFECTS)
def test_the_well_and_the_sick_are_both_sometimes_treated(name, drug, variable, sign):
    fifth = pl.col("value").rank("ordinal") * 5 // (pl.len() + 1)
    shares = intervals(cohort(name), drug, variable).group_by(fifth).agg(pl.col("treated").mean())
    assert shares["treated"].is_between(0.005, 0.9).all()


@pytest.mark.parametrize("name", NULL_DRUGS)
def test_the_null_drug_changes_nothing(name):
    effects = true_effects(cohort(name)).filter(pl.col("plan").str.starts_with(NULL_DRUGS[name]))
    assert set(effects["effect"]) == {0}


@pytest.mark.parametrize("name", NULL_DRUGS)
def test_every_row_has_its_reference_and_no_plan_acts_at_or_before_its_dose(name):
    effects = true_effects(cohort(name))
    assert not effects["untreated"].has_nulls()
    assert not effects.select(*CELL, "plan").is_duplicated().any()
    dosed = effects.join(cohort(name).plans.collect(), "plan")
    early = dosed.filter(pl.col("time") <= pl.col("start") + pl.col("delay"))
    assert set(early["effect"]) == {0}


@pytest.mark.parametrize("name", NULL_DRUGS)
def test_a_plan_that_was_followed_has_the_values_that_were_measured(name):
    tables = cohort(name)
    moved = {drug: variable for of, drug, variable, _ in EFFECTS if of == name}
    given = {}
    for subject, time, code, _, dose in tables.conditions.collect().rows():
        given.setdefault((subject, moved.get(code)), []).append((time, dose))
    planned = {
        plan: (delay, code, dose) for plan, delay, code, dose in tables.plans.collect().rows()
    }
    measured = tables.counterfactuals.filter(pl.col("variable").is_in(list(moved.values()))).join(
        tables.events, ["subject_id", "time", "variable"]
    )
    checked = {True: 0, False: 0}
    for subject, start, plan, time, variable, value, _, factual in measured.collect().rows():
        had = [(t - start, d) for t, d in given.get((subject, variable), []) if start <= t < time]
        delay, code, dose = planned.get(plan, (0, None, None))
        wanted = [(delay, dose)] if moved.get(code) == variable and start + delay < time else []
        if had == wanted:
            assert value == pytest.approx(factual)
            checked[bool(had)] += 1
    assert min(checked.values()) >= 5


def test_a_randomised_icu_trial_finds_the_effect_that_the_truth_tables_state():
    tables = icu.simulate(6_000, gamma=0)
    glucose = tables.events.filter(variable="glucose").select("subject_id", "time", "value")
    insulin = tables.conditions.filter(code="insulin").select("subject_id", "time", dose="value")
    earlier = glucose.with_columns(pl.col("time") - 2)
    arms = (
        glucose.join(earlier, ["subject_id", "time"])
        .join(insulin, ["subject_id", "time"], "left")
        .select(pl.col("dose").fill_null(0), change=(pl.col("value_right") / pl.col("value")).log())
        .collect()
    )
    per_unit, _ = np.polyfit(arms["dose"], arms["change"], 1)
    truth = true_effects(tables).filter(
        pl.col("time") == pl.col("start") + 2, plan="insulin now", variable="glucose"
    )
    assert 6 * per_unit == pytest.approx((truth["value"] / truth["untreated"]).log().mean(), 0.08)


def test_insulin_sets_in_and_wears_off():
    glucose = true_effects(cohort("icu")).filter(plan="insulin now", variable="glucose")
    by_hour = glucose.group_by(pl.col("time") - pl.col("start")).agg(pl.col("effect").mean())
    effect = dict(by_hour.rows())
    assert effect[2] < effect[6] < effect[12] < effect[24] < 0
    assert effect[2] < -20 and effect[24] > -3


@pytest.mark.parametrize("name", FORECASTING)
def test_a_forecasting_scenario_is_seeded_finite_and_split(name):
    generate = FORECASTING[name]
    tables = generate(0)
    events = tables.events.collect()
    assert events.equals(generate(0).events.collect())
    assert not events.equals(generate(1).events.collect())
    assert events["value"].is_finite().all()
    assert set(tables.subjects.collect()["split"]) == {"train", "val", "test"}
