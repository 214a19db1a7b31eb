import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from clef import seqcf
from clef.report.study import study_page
from clef.seqcf.models.contrast import Contrast, Risk
from clef.seqcf.models.evidence import Arm, Balance, Evidence, e_value
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.simulation import simulate
from clef_recipes.coded_events import build_cohort
from tasks import seqcf_real

STUDY = seqcf.Study(
    taxonomy={"controllable": ["Lab_H"], "intervention": ["Drug"]}, pathways={"Drug": ["Lab_H"]}
)


def cohort_of(**columns):
    count = len(columns["outcome"])
    return pl.DataFrame({"patient_id": range(count), **columns}).cast({pl.Boolean: pl.Int8})


def ask(frame, feature="outcome", give="Drug", withhold=(), where=()):
    cohort = seqcf.read_cohort(frame, STUDY)
    found = simulate(StructuralModel.learn(cohort), cohort, give, withhold, where)
    return found.with_evidence().filter(feature=feature).row(0, named=True)


def two_arms(treated, treated_events, untreated, untreated_events):
    drug = np.arange(treated + untreated) < treated
    outcome = np.append(
        np.arange(treated) < treated_events, np.arange(untreated) < untreated_events
    )
    return cohort_of(Drug_history=drug, Lab_H_last=np.arange(len(drug)) % 2, outcome=outcome)


def counted(events, patients):
    risk = events / patients
    return Risk(risk, risk * (1 - risk) / patients, patients)


@pytest.mark.parametrize(("events", "patients"), [(0, 12), (3, 40), (81, 263), (20, 20)])
def test_a_plain_proportion_gets_wilsons_interval(events, patients):
    wilson = binomtest(events, patients).proportion_ci(method="wilson")
    assert counted(events, patients).interval()[1:] == pytest.approx(tuple(wilson), abs=1e-6)


@pytest.mark.parametrize("correlation", [0, 0.4])
def test_a_ratios_bounds_are_where_the_scaled_difference_touches_zero(correlation):
    first, second = counted(56, 70), counted(48, 80)
    (a, a_low, a_high), (b, b_low, b_high) = first.interval(), second.interval()
    _, lower, upper = Contrast(first, second, correlation).ratio()
    assert lower < a / b < upper
    for ratio, one, other in ((lower, a - a_low, b_high - b), (upper, a_high - a, b - b_low)):
        margin = one**2 + (ratio * other) ** 2 - 2 * correlation * one * ratio * other
        assert (a - ratio * b) ** 2 == pytest.approx(margin)


def test_e_values_are_symmetric_and_start_at_one():
    assert [e_value(r) for r in (1, 2, 0.5)] == pytest.approx([1, 2 + 2**0.5, 2 + 2**0.5])
    row = Evidence(Arm(100, 40), Arm(100, 20)).row((0.2, -0.01, 0.3), reference=0.2)
    assert (row["e_value"], row["e_value_of_interval"]) == pytest.approx((2 + 2**0.5, 1))


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ((0, 0, 900, 80), "cannot be estimated"),
        ((1, 0, 900, 80), "cannot be estimated"),
        ((9, 9, 900, 80), "cannot be estimated"),
        ((25, 0, 900, 80), "cannot be estimated"),
        ((900, 80, 4, 1), "cannot be estimated"),
        ((60, 5, 900, 80), "not detected"),
        ((200, 0, 900, 80), "lowers"),
        ((20, 12, 900, 80), "raises"),
    ],
)
def test_simulate_and_cascade_share_one_rule(counts, verdict):
    frame = two_arms(*counts)
    simulated = ask(frame)
    step = seqcf.cascade(frame, STUDY, path="Drug_history,outcome").steps.row(0, named=True)
    assert simulated["verdict"] == step["verdict"] == verdict
    for row, estimate in ((simulated, "difference"), (step, "adjusted_relative_risk")):
        names = (f"{arm}_{n}" for arm in ("treated", "untreated") for n in ("patients", "events"))
        assert tuple(row[name] for name in names) == counts
        assert (row[estimate] is None) == bool(row["caution"]) == (verdict == "cannot be estimated")
    withheld = ask(frame, give=(), withhold="Drug")
    assert withheld["treated_patients"] == (counts[0] or None)


def test_with_no_confounder_the_evidence_is_that_of_the_two_by_two_table():
    row = ask(two_arms(1_000, 100, 3_000, 600))
    assert row["difference"] == pytest.approx(-0.075, abs=0.002)
    assert (row["treated_effective"], row["untreated_effective"]) == pytest.approx((1_000, 3_000))
    assert row["e_value"] == pytest.approx(2 + 2**0.5, abs=0.1)


@pytest.mark.parametrize("where", ["ward=small", "Lab_H_last=1 and ward=small", "Rash_last=1"])
def test_a_tiny_subgroup_gets_no_verdict_from_the_other_patients(where):
    frame = two_arms(1_000, 300, 1_000, 100)
    few = pl.col("patient_id").is_between(1_500, 1_506)
    ward = pl.when(few).then(pl.lit("small")).otherwise(pl.lit("large"))
    row = ask(frame.with_columns(ward=ward, Rash_last=few.cast(pl.Int8)), where=where)
    assert (row["verdict"], row["lower"], row["upper"]) == ("cannot be estimated", None, None)


def test_the_report_gives_a_refusal_and_no_figure_for_one_treated_patient():
    page = study_page(seqcf.fit(two_arms(1, 0, 400, 40), STUDY)).html()
    assert "too few treated patients (1 of" in page


@pytest.mark.parametrize(("treated", "planned"), [(9, False), (60, True)])
def test_explain_proposes_only_a_treatment_with_evidence(treated, planned):
    lab = (np.arange(400) >= treated) & (np.arange(400) % 4 > 0)
    frame = cohort_of(Drug_history=np.arange(400) < treated, Lab_H_last=lab, outcome=lab)
    assert bool(seqcf.fit(frame, STUDY).explain().plans.height) == planned


def test_a_drug_that_seems_to_cause_its_indication_puts_its_other_harms_in_doubt():
    rng = np.random.default_rng(0)
    unrecorded = rng.random(3_000) < 0.3
    drug, lab, outcome = rng.random((3, 3_000)) < 0.1 + 0.5 * unrecorded
    frame = cohort_of(Drug_history=drug, Lab_H_last=lab, outcome=outcome)
    rows = [ask(frame, "Lab_H_last"), ask(frame), ask(frame, give=(), withhold="Drug")]
    rows += seqcf.cascade(frame, STUDY).indication.to_dicts()
    assert all("confounding by indication" in row["caution"] for row in rows)
    assert ask(frame.with_columns(Lab_H_last=1 - pl.col("Lab_H_last")))["caution"] is None


@pytest.mark.parametrize("effect", [0.12, -0.12])
def test_a_harm_is_doubted_where_the_treated_were_sicker_and_a_benefit_is_not(effect):
    rng = np.random.default_rng(0)
    sick = rng.random(4_000) < 0.4
    drug = rng.random(4_000) < 0.2 + 0.5 * sick
    outcome = rng.random(4_000) < 0.15 + 0.4 * sick + effect * drug
    frame = cohort_of(Drug_history=drug, Sick_history=sick, outcome=outcome)
    events = pl.concat(
        frame.filter(pl.col(column) >= least).select(
            subject_id="patient_id", time=time, code=pl.lit(code)
        )
        for column, least, time, code in [
            ("outcome", 0, 0, "in"),
            ("Sick_history", 1, -1, "Sick"),
            ("Drug_history", 1, 0, "Drug"),
            ("outcome", 1, 5, "death"),
        ]
    )
    study = STUDY.changed(index=["in"], outcome=["death"], concepts={"Sick": ["Sick"]})
    for row in (
        ask(frame),
        ask(frame, give=(), withhold="Drug"),
        seqcf.cascade(frame, STUDY).indication.row(0, named=True),
        seqcf.trial(events, study=study, treat="Drug", grace=0, horizon=9).evidence,
    ):
        assert row["verdict"] in ("raises", "lowers")
        assert ("prognoses already differed" in (row["caution"] or "")) == (effect > 0)


def test_imbalance_is_flagged_unless_chance_explains_it():
    for size, flagged in ((1_000, True), (20, False)):
        evidence = Evidence(Arm(2_000, 99, size), Arm(2_000, 99, size), Balance(0.4, "age"))
        assert bool(evidence.row((0, -0.1, 0.1))["caution"]) == flagged


def test_a_drug_that_only_gets_a_lab_measured_does_not_raise_it():
    rng = np.random.default_rng(0)
    drug, high, outcome = rng.random((3, 4_000)) < 0.4
    measured = rng.random(4_000) < 0.2 + 0.6 * drug
    frame = cohort_of(Drug_history=drug, Lab_H_last=high & measured, outcome=outcome)
    assert ask(frame, "Lab_H_last")["verdict"] == "raises"
    marked = frame.with_columns(Lab_H_measured_last=measured)
    row, step = (
        ask(marked, "Lab_H_last"),
        seqcf.cascade(marked, STUDY).indication.row(0, named=True),
    )
    assert row["verdict"] == step["verdict"] == "not detected"
    assert row["factual"] == pytest.approx(high[measured].mean())
    assert row["treated_patients"] == step["exposed"] == (drug & measured).sum()
    assert seqcf.read_cohort(marked, STUDY).unclassified == []


def test_in_eicu_no_treatment_causes_what_it_is_given_for(real_data):
    fitted = seqcf.fit(build_cohort(real_data / "eicu-demo", "eicu").cohort)
    assert fitted.cohort.frame["Sepsis_history"].sum() > 100
    verdicts = {row["verdict"] for row in seqcf_real.own_indications(fitted)}
    assert "not detected" in verdicts
    assert "raises" not in verdicts
