"""What a clinician would check first, on the MIMIC-IV demo."""

import polars as pl
import pytest

import clef
import clef_recipes
from clef.lab.runs.served import ServedRun
from clef.lab.runs.suggestions import Named, for_treatment


@pytest.fixture(scope="module")
def mimic(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mimic")
    dataset = clef_recipes.prepare("mimic", real_data / "mimic-iv-demo", folder / "data")
    return clef.fit(dataset, out=folder / "run", max_steps=2, members=1, width=16, layers=1)


@pytest.fixture(scope="module")
def patient():
    return pl.DataFrame({"subject_id": 0, "time": [0, 6], "potassium": 3.4, "glucose": 120.0})


def test_many_fixed_doses_add_up_as_a_rule_that_always_fires_does(mimic, patient):
    fixed = [clef.Give("KCl", f"+{hour}", 40) for hour in range(0, 24, 4)]
    rule = "give KCl=40 when potassium>0 every 4 hours"
    summary = mimic.edit(patient, "+24", plans=[fixed, rule]).summary
    by_plan, by_rule = summary.filter(variable="potassium")["difference"]
    assert by_plan == pytest.approx(by_rule, rel=0.2)  # one meets medians, and the other paths


def test_insulins_wrong_sign_is_flagged_in_every_what_if_and_picks_no_dose(mimic, patient):
    def is_flagged(result):
        return "may be confounding by indication" in " ".join(result.cautions)

    insulin = "drug//insulin"
    assert is_flagged(mimic.edit(patient, "+4", give=insulin, only="glucose"))
    assert is_flagged(mimic.risk(patient, "+4", give=insulin, event="glucose<70"))
    assert not is_flagged(mimic.edit(patient, "+4", give="KCl=40mEq", only="potassium"))
    choice = mimic.dose(patient, "+4", code=insulin, target="glucose=140..180")
    assert is_flagged(choice) and choice.best_doses["answer"].to_list() == ["none"]


@pytest.mark.parametrize(
    ("edit", "caution"),
    [
        ({"rule": "give KCl when potassium<35 every 8"}, "35 is far from the usual potassium"),
        ({"hold": "potassium=45"}, "45 is far from the usual potassium"),
        ({"give": "KCl=400"}, "It counts as only 208"),
        ({"plans": ["give KCl", "give KCl=100; give KCl=100"]}, "give KCl=100: Doses of"),
    ],
)
def test_a_slip_or_an_overdose_is_named(mimic, patient, edit, caution):
    assert caution in " ".join(mimic.edit(patient, "+8", only="potassium", **edit).cautions)


@pytest.mark.parametrize(
    ("code", "trigger"),
    [("drug//insulin", "glucose>"), ("KCl", "potassium<"), ("PRBC", "hemoglobin<")],
)
def test_the_lab_starts_a_rule_from_what_the_treatment_is_given_for(mimic, code, trigger):
    served = ServedRun(mimic, None, {})
    assert for_treatment(served, Named(name=code)).content["when"].startswith(trigger)
