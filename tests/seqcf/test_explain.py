import json
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from clef import seqcf
from clef.errors import ClefError
from clef.outputs import write_table
from clef.seqcf.models.outcome_model import auroc_interval


@pytest.fixture(scope="module")
def explanation(fitted):
    return fitted.explain(patients=range(600))


def someone(cohort, **wanted):
    return cohort.filter(**wanted).head(1)


def offences(fitted, row, **changes):
    verdicts = fitted.check(row.with_columns(**{k: pl.lit(v) for k, v in changes.items()}))
    return verdicts.violations["constraint", "feature"].rows()


def test_every_plan_passes_an_audit_that_learns_its_own_models(explanation, cohort, tmp_path):
    write_table(explanation.table(), tmp_path / "plans.csv")
    verdicts = seqcf.audit_counterfactuals(cohort, tmp_path / "plans.csv").counterfactuals
    assert verdicts.height > 600
    assert verdicts.select(pl.col("plausible", "actionable").all()).row(0) == (True, True)
    assert verdicts["sparsity"].to_list() == explanation.plans["sparsity"].to_list()


@pytest.mark.parametrize("name", ["additive", "nonlinear", "masked", "feedback"])
def test_plans_pass_the_audit_in_other_worlds(worlds, name):
    cohort = worlds.cohort(worlds.WORLDS[name], 4_000, 3)
    study = worlds.STUDY.changed(epsilon=0.1)
    plans = seqcf.fit(cohort, study).explain().table()
    assert plans.height > 100
    assert seqcf.audit_counterfactuals(cohort, plans, study).violations.is_empty()


def test_a_plan_changes_only_what_it_reaches_and_never_context(explanation, fitted):
    carried_forward = fitted.cohort.carried_forward().frame
    names = [feature.name for feature in fitted.cohort.features]
    factual = carried_forward[explanation.plans["patient_id"]]
    changed = factual[names].to_numpy() != explanation.counterfactuals[names].to_numpy()
    fixed = {f.name for f in fitted.cohort.features if f.role in ("immutable", "unclassified")}
    assert "Thirst_last" in fitted.graph.descendants("Insulin_history")
    for plan, mask in zip(explanation.plans["plan"], changed, strict=True):
        given = {step.replace("@", "_") for step in plan.split(" + ")}
        descendants = given.union(*map(fitted.graph.descendants, given))
        assert given <= set(np.array(names)[mask]) <= descendants - fixed


def test_the_shift_is_the_outcome_models_on_the_returned_row(explanation, fitted):
    plans = explanation.plans
    rows = explanation.counterfactuals.with_columns(patient_id=pl.int_range(pl.len()))
    shift = fitted.risk()["risk"].gather(plans["patient_id"]) - fitted.risk(rows)["risk"]
    assert plans["predictive_shift"].to_numpy() == pytest.approx(shift.to_numpy())
    assert plans["predictive_shift"].min() > 0
    assert plans["rank"].max() == 3


def test_the_best_plans_use_the_drugs_that_truly_help(explanation):
    best = explanation.plans.filter(rank=1)["plan"]
    assert best.str.contains("Insulin@history").mean() > 0.25
    assert best.str.contains("Atorvastatin|LoopDiuretic").mean() < 0.1


def test_a_patients_plans_do_not_depend_on_the_others(explanation, fitted):
    for patient in explanation.plans["patient_id"].unique().head(5):
        alone = fitted.explain(patients=[patient]).plans
        assert_frame_equal(alone, explanation.plans.filter(patient_id=patient))


def test_a_patient_on_every_drug_has_no_plan(fitted, cohort):
    drugs = [f.name for f in fitted.cohort.features if f.role == "intervention"]
    found = fitted.explain(
        cohort.head(1).drop("outcome").with_columns(pl.lit(1).alias(d) for d in drugs)
    )
    assert (found.table().height, found.without_plan.to_list()) == (0, [0])


def test_an_unchanged_row_is_plausible_filled_or_not(fitted, cohort):
    row = someone(cohort, E11_history=1, E11_past=0, E11_last=0)
    assert offences(fitted, row) == offences(fitted, row, E11_past=1, E11_last=1) == []


def test_dropping_a_chronic_code_breaks_p1(fitted, cohort):
    row = someone(cohort, E11_history=1, E11_last=1)
    assert offences(fitted, row, E11_last=0) == [("P1", "E11_last")]
    assert offences(fitted, row, E11_history=0) == [("P1", "E11_history")]


def test_the_refusal_to_remove_a_diagnosis_gives_its_reason(fitted, cohort):
    patient = someone(cohort, E11_history=1, E11_last=1)["patient_id"][0]
    [reason] = fitted.check_change(patient, {"E11_last": 0}).violations["reason"]
    assert "E11 is chronic" in reason


@pytest.mark.parametrize("coded", [0, 1])
@pytest.mark.parametrize("change", [{"E11_last": 0}, {"E11_history": 0}, {"Glucose_H_last": 1}])
def test_a_change_gets_the_same_verdict_however_it_is_asked(fitted, cohort, coded, change):
    row = someone(cohort, E11_history=1, E11_last=coded, Glucose_H_last=0)
    asked = fitted.check_change(row["patient_id"][0], change)
    audited = seqcf.audit_counterfactuals(cohort, row.with_columns(**change), fitted)
    assert asked.to_dict() == audited.to_dict()
    assert asked.counterfactuals["plausible"].item() == (change == {"E11_last": 0} and not coded)


def test_a_lab_needs_an_earlier_intervention_to_change(fitted, cohort):
    row = someone(cohort, Glucose_H_last=1, Glucose_H_history=1, Insulin_history=0, Insulin_last=0)
    assert offences(fitted, row, Glucose_H_last=0) == [("P2", "Glucose_H_last")]
    assert offences(fitted, row, Glucose_H_last=0, Insulin_history=1) == []
    assert offences(fitted, row, Glucose_H_history=0, Insulin_last=1) == [
        ("P2", "Glucose_H_history")
    ]
    assert offences(fitted, row, age=19) == [("P2", "age")]


def test_a_drug_that_such_patients_never_get_breaks_p3():
    rng = np.random.default_rng(0)
    diabetic = rng.random(2_000) < 0.5
    insulin = diabetic & (rng.random(2_000) < 0.5)
    cohort = pl.DataFrame(
        {"patient_id": range(2_000), "E11_history": diabetic, "Insulin_history": insulin}
    )
    untreated = cohort.filter(~insulin)
    verdicts = seqcf.audit_counterfactuals(cohort, untreated.with_columns(Insulin_history=True))
    assert verdicts.counterfactuals["P3"].to_list() == (~untreated["E11_history"]).to_list()


def test_a_counterfactual_of_an_unknown_patient_is_refused(fitted, cohort):
    with pytest.raises(ClefError, match="patient 'nobody'"):
        fitted.check(cohort.head(1).with_columns(patient_id=pl.lit("nobody")))


def test_the_auroc_is_scikit_learns_and_its_interval_covers():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        outcome = (rng.random(300) < 0.3).astype(int)
        score = rng.normal(outcome)
        covered += (found := auroc_interval(outcome, score))[1] < 0.7602 < found[2]
    assert 0.91 < covered / 300 < 0.99
    assert auroc_interval(outcome, score.round())[0] == pytest.approx(
        roc_auc_score(outcome, score.round())
    )


def test_a_saved_study_answers_the_same_after_a_move(fitted, explanation, tmp_path):
    fitted.save(tmp_path / "study")
    loaded = seqcf.load(shutil.move(tmp_path / "study", tmp_path / "moved"))
    assert_frame_equal(loaded.explain(patients=range(600)).table(), explanation.table())
    assert_frame_equal(*(study.simulate(give="Insulin").table for study in (loaded, fitted)))
    assert {file.suffix for file in (tmp_path / "moved").iterdir()} == {".json", ".parquet", ".txt"}


@pytest.mark.parametrize("name", ["risk.txt", "conditionals.json", "graph.parquet", "study.json"])
def test_a_damaged_study_is_refused(fitted, name, tmp_path):
    fitted.save(tmp_path / "study")
    file = tmp_path / "study" / name
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(ClefError, match="damaged"):
        seqcf.load(tmp_path / "study")


def test_a_study_from_a_later_version_is_refused(fitted, tmp_path):
    fitted.save(tmp_path / "study")
    manifest = tmp_path / "study" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(ClefError, match="Upgrade"):
        seqcf.load(tmp_path / "study")


def test_a_cohort_without_the_fitted_columns_is_refused(fitted, cohort):
    with pytest.raises(ClefError, match=r"lacks 2 .*N17_last, age"):
        fitted.explain(cohort.drop("N17_last", "age"))
