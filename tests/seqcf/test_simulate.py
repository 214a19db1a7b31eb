import numpy as np
import polars as pl
import pytest

from clef import seqcf
from clef.errors import ClefError
from clef.seqcf.models.propagation import UNSET, Propagation
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.simulation import simulate
from clef_recipes.simulators import longcovid

GIVEN = {"Drug_history": 1}


def ask(frame, study, *, give=(), withhold=(), where=(), on=None):
    """`fit` then `simulate`, without the boosted model, which a simulation does not use."""
    cohort = seqcf.read_cohort(frame, study)
    patients = cohort if on is None else seqcf.read_cohort(on, study)
    return simulate(
        StructuralModel.learn(cohort), patients.carried_forward(), give, withhold, where
    )


def row(simulation, feature):
    return (
        simulation.table.join(simulation.crude, on="feature")
        .filter(feature=feature)
        .row(0, named=True)
    )


def assert_near(simulation, truth, tolerance=0.2):
    for feature, true in truth.items():
        assert row(simulation, feature)["difference"] == pytest.approx(true, rel=tolerance), feature


@pytest.fixture(scope="module")
def propagation(fitted):
    structural_model = fitted.structural_model
    moving = structural_model.in_order(set().union(*structural_model.descendants.values()))
    return Propagation(
        structural_model,
        structural_model.design.values,
        {c: structural_model.model(c) for c in moving},
    )


def test_the_empty_intervention_returns_the_filled_patients(fitted, cohort):
    table = fitted.simulate().table
    assert table.columns == ["feature", "factual", "counterfactual", "difference", "lower", "upper"]
    assert set(table["feature"]) == {
        c for c in cohort.columns if c.endswith(("_past", "_last", "outcome"))
    }
    assert not table["difference", "lower", "upper"].to_numpy().any()
    chronic = cohort.select(pl.max_horizontal("^E11_.*$").mean()).item()
    assert table.filter(feature="E11_last")["factual", "counterfactual"].row(0) == (
        chronic,
        chronic,
    )


def test_giving_what_they_already_have_changes_nothing(fitted):
    found = fitted.simulate(give="Insulin", where={"Insulin_history": 1})
    assert (found.changed, found.table["difference"].abs().max()) == (0, 0)


@pytest.mark.parametrize("seed", range(10))
def test_a_patient_changes_only_on_the_paths_of_what_was_changed(propagation, fitted, seed):
    rng, design = np.random.default_rng(seed), fitted.structural_model.design
    rows = rng.integers(0, len(design.values), 200)
    drugs = rng.choice(design.with_role("intervention"), 3, replace=False).tolist()
    settings = {drug: rng.choice([UNSET, 0, 1], 200) for drug in drugs}
    world = propagation.run(rows, settings, lambda _: rng.random((200, 8)))
    allowed = np.zeros((200, len(design.nodes)), bool)
    for drug, setting in settings.items():
        node = design.nodes[drug]
        descendants = [design.index[name] for name in fitted.graph.descendants(node.name)]
        assert all(design.nodes[column].period > node.period for column in descendants)
        allowed[
            np.ix_(
                (setting != UNSET) & (setting != design.values[rows, drug]), [drug, *descendants]
            )
        ] = True
    moved = {
        column: (cells != design.values[rows, column, None]).any(1)
        for column, cells in world.items()
    }
    assert sum(map(np.sum, moved.values())) > 50
    assert not any((cells & ~allowed[:, column]).any() for column, cells in moved.items())


@pytest.mark.parametrize("asked", ["Insulin@history", "Lisinopril@past", "Metoprolol@last"])
def test_rates_change_only_on_the_paths_and_after_the_period(fitted, asked):
    name = asked.replace("@", "_")
    table = fitted.simulate(give=asked).table
    moved = set(table.filter(pl.col("difference") != 0)["feature"])
    assert "outcome" in moved
    assert moved <= {name, *fitted.graph.descendants(name)}
    if "history" not in asked:
        earlier = table.filter(pl.col("feature").str.ends_with("_past"), pl.col("feature") != name)
        assert not earlier["difference", "lower", "upper"].to_numpy().any()
        assert table.filter(feature=name)["counterfactual"].item() == pytest.approx(1)


def test_insulin_looks_harmful_and_is_found_to_help(covid_cohort):
    found = ask(covid_cohort(20_000), None, give="Insulin")
    truth = dict(longcovid.true_effect({"Insulin_history": 1})["feature", "difference"].rows())
    truth = {name: truth[name] for name in ("Glucose_H_last", "N17_last", "outcome")}
    assert all(
        row(found, name)["crude_as_asked"] > row(found, name)["crude_others"] for name in truth
    )
    assert_near(found, truth)


@pytest.mark.parametrize("name", ["additive", "nonlinear", "masked"])
def test_effects_are_right_in_worlds_that_are_not_logistic(worlds, name):
    world = worlds.WORLDS[name]
    found = ask(worlds.cohort(world, 60_000, 0), worlds.STUDY, give="Drug")
    assert_near(found, worlds.truth(world, GIVEN))


def test_withholding_in_every_period_allows_for_confounding_that_varies_in_time(worlds):
    found = ask(worlds.cohort(worlds.feedback, 20_000, 0), worlds.STUDY, withhold="Drug")
    assert_near(found, worlds.truth(worlds.feedback, {"Drug_history": 0, "Drug_past": 0}))


def test_a_later_dose_allows_for_the_lab_that_prompted_it(worlds):
    found = ask(worlds.cohort(worlds.feedback, 60_000, 0), worlds.STUDY, give="Drug@past")
    assert_near(found, worlds.truth(worlds.feedback, {"Drug_past": 1}))


@pytest.mark.parametrize("column", ["Asthma_history", "Drug_history"])
def test_a_subgroup_gets_its_own_effect(worlds, column):
    found = ask(
        worlds.cohort(worlds.masked, 40_000, 0), worlds.STUDY, withhold="Drug", where=f"{column}=1"
    )
    truth = worlds.truth(worlds.masked, {"Drug_history": 0}, pl.col(column) == 1)
    assert_near(found, {"Lab_H_last": truth["Lab_H_last"]}, 0.07)


def test_a_few_new_patients_borrow_the_fitted_cohorts_evidence(worlds):
    new = worlds.cohort(worlds.masked, 3_000, 9).filter(Asthma_history=1, Drug_history=0).head(200)
    found = ask(worlds.cohort(worlds.masked, 40_000, 0), worlds.STUDY, give="Drug", on=new)
    truth = worlds.truth(
        worlds.masked, GIVEN, (pl.col("Asthma_history") == 1) & (pl.col("Drug_history") == 0)
    )
    assert_near(found, {"Lab_H_last": truth["Lab_H_last"]}, 0.1)
    assert row(found, "Lab_H_last")["factual"] == new["Lab_H_last"].mean()


def test_selecting_on_a_later_event_shares_the_noise(worlds):
    found = ask(
        worlds.cohort(worlds.masked, 20_000, 0), worlds.STUDY, give="Drug", where="Lab_H_last=1"
    )
    truth = worlds.truth(worlds.masked, GIVEN, pl.col("Lab_H_last") == 1)
    assert found.method == "propagation"
    assert_near(found, {"Lab_H_last": truth["Lab_H_last"]})


def test_intervals_cover_the_truth_over_repeated_small_cohorts(worlds):
    """At this size some true edges are missed, and their intervals must still cover."""
    covered = []
    for world in (worlds.additive, worlds.masked):
        truth = worlds.truth(world, GIVEN)
        for seed in range(25):
            found = ask(worlds.cohort(world, 2_000, seed), worlds.STUDY, give="Drug")
            covered += [
                row(found, f)["lower"] <= true <= row(found, f)["upper"]
                for f, true in truth.items()
            ]
    assert 0.9 <= np.mean(covered) < 1


def test_patients_with_nobody_comparable_are_counted(worlds):
    cohort = worlds.cohort(worlds.masked, 4_000, 0)
    cohort = cohort.with_columns(Drug_history=pl.col("Drug_history") * pl.col("Asthma_history"))
    found = ask(cohort, worlds.STUDY, give="Drug")
    assert found.without_comparable == cohort.filter(Asthma_history=0).height
    assert "nobody comparable" in found.evidence["caution"][-1]
    assert row(found, "outcome")["difference"] is None
    assert row(ask(cohort, worlds.STUDY, give="Drug", where="Asthma_history=1"), "outcome")["upper"]


@pytest.mark.parametrize(
    "where",
    [
        ["age>=65", "sex=Female", "N18_history=yes"],
        "sex != 'male' AND age>=65 and N18_history==1",
        "sex=female, age>=65 & N18_history=1",
    ],
)
def test_where_takes_covariates_and_comparisons(fitted, cohort, where):
    found = fitted.simulate(where=where)
    assert found.patients == cohort.filter(pl.col("age") >= 65, sex="female", N18_history=1).height


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"withhold": "E11"}, "chronic diagnosis"),
        ({"withhold": "Glucose_H"}, "only through an intervention.*Insulin"),
        ({"give": "Insulim"}, "no such concept.*Insulin"),
        ({"give": "Insulin@soon"}, "history, past, last"),
        ({"give": "Insulin", "withhold": "Insulin"}, "both given and withheld"),
        ({"where": "agee=3"}, "'agee'.*'age'"),
        ({"where": "age=old"}, "holds numbers"),
        ({"where": "age>200"}, "No patient"),
        ({"where": "sex!=M"}, "never 'M'.*female, male"),
        ({"where": "N18_history!=2"}, "never 2"),
        ({"where": "sex>female"}, "no order"),
        ({"where": "age!=nan"}, "holds numbers"),
        ({"where": "sex=male or age>=65"}, "not `or`"),
    ],
)
def test_a_faulty_question_is_refused(fitted, question, message):
    with pytest.raises(ClefError, match=message):
        fitted.simulate(**question)
