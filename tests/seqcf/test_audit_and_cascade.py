import numpy as np
import polars as pl
import pytest
from scipy.stats.contingency import relative_risk

from clef import seqcf
from clef.errors import ClefError
from clef.seqcf.models.relative_risk import TwoByTwo

COUNTS = ["exposed_events", "exposed", "unexposed_events", "unexposed"]


def table(**columns):
    size = len(next(iter(columns.values())))
    return pl.DataFrame({"patient_id": range(size), **columns})


@pytest.mark.parametrize("as_parquet", [False, True])
def test_the_audit_returns_the_papers_table(paper, as_parquet, tmp_path):
    if as_parquet:
        pl.read_csv(paper).write_parquet(paper := tmp_path / "cohort.parquet")
    found = seqcf.audit(paper).to_dict()
    assert (found["patients"], found["violations"]) == (
        2723,
        {"P1": 1481, "P2": 328, "either": 1561},
    )
    assert {row["concept"]: (row["violations"], row["in_last"]) for row in found["features"]} == {
        "I10": (1120, 1172),
        "E11": (834, 869),
        "N18": (346, 395),
        "Glucose_H": (202, 333),
        "N17": (155, 232),
    }
    onset = {row["concept"]: round(row["unexposed_risk"], 3) for row in found["persistence"]}
    assert onset == {"E11": 0.024, "I10": 0.091, "N18": 0.027}


@pytest.mark.parametrize("path", [None, "N18_history,N17_last,outcome"])
def test_the_cardiorenal_cascade_is_the_papers_whether_named_or_found(paper, path):
    found = seqcf.cascade(paper, path=path)
    steps = found.steps.filter(rank=1)
    assert steps[COUNTS].rows() == [(27, 395, 49, 1627), (38, 232, 345, 2491)]
    assert steps["relative_risk"].round(2).to_list() == [2.27, 1.18]
    assert (round(steps["lower"][1], 2), round(steps["upper"][1], 2)) == (0.87, 1.61)
    insulin = found.indication.filter(target="Glucose_H_last")
    assert insulin[COUNTS].row(0) == (117, 605, 88, 634)


def test_violations_follow_the_definitions_without_filling():
    found = seqcf.audit(
        table(
            E11_history=[1, 1, 0, 0],
            E11_last=[1, 0, 1, 0],
            Creatinine_H_last=[1, 1, 1, 0],
            Lisinopril_history=[1, 0, 0, 0],
            LoopDiuretic_history=[0, 1, 0, 0],
            Asthma_last=[0, 0, 1, 1],
        )
    )
    assert found.patients["P1"].to_list() == [True, False, False, False]
    assert found.patients["P2"].to_list() == [False, False, True, False]
    assert found.unclassified == ["Asthma"]


def test_a_constraint_that_could_not_be_checked_is_null_and_not_zero():
    found = seqcf.audit(table(E11_history=[1, 0], E11_last=[0, 0], Glucose_H_last=[1, 1])).to_dict()
    assert found["violations"] == {"P1": 0, "P2": None, "either": 0}
    assert found["unchecked"]["Glucose_H"] == "no column Insulin_history"


def test_an_audit_that_could_check_nothing_says_so():
    with pytest.raises(ClefError, match=r"(?s)could check nothing.*Asthma"):
        seqcf.audit(table(Asthma_history=[1, 0], Asthma_last=[1, 0], E11_history=[0, 1]))


def test_ratios_agree_with_scipy():
    rng = np.random.default_rng(0)
    for a, c, extra in rng.integers(1, 80, (20, 3)).tolist():
        row, theirs = TwoByTwo(a, 100, c, 80 + extra).row(), relative_risk(a, 100, c, 80 + extra)
        expected = theirs.relative_risk, *theirs.confidence_interval()
        assert (row["relative_risk"], row["lower"], row["upper"]) == pytest.approx(expected)


def test_a_zero_cell_is_corrected_or_not_estimable():
    corrected = TwoByTwo(4, 9, 0, 19).row()
    assert (corrected["relative_risk"], corrected["note"]) == (18, "0.5 added to each cell")
    for counts in [(0, 9, 0, 19), (0, 0, 3, 19), (3, 9, 0, 0)]:
        assert TwoByTwo(*counts).row()["note"] == "not estimable"


def test_the_adjusted_ratio_undoes_confounding_by_indication(worlds):
    arms = (worlds.cohort(worlds.nonlinear, 200_000, 1, {"Drug_history": v}) for v in (1, 0))
    true_ratio = np.divide(*(arm["outcome"].mean() for arm in arms))
    cohort = worlds.cohort(worlds.nonlinear, 10_000, 0)
    row = seqcf.cascade(cohort, worlds.STUDY).indication.row(0, named=True)
    assert row["adjusted_lower"] < true_ratio < row["adjusted_upper"] < 1 < row["lower"]


def test_a_cascade_through_past_is_found(cohort):
    paths = seqcf.cascade(cohort, top=20).paths
    assert "E11_history,Glucose_H_past,N17_last,outcome" in paths["path"]
    assert paths["excess_risk"].is_sorted(descending=True)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("N17_last,N18_history", "backward in time"),
        ("N18_history,N71_last", "'N71_last'.*Nearest.*N17_last"),
        ("outcome", "two or more"),
    ],
)
def test_a_faulty_path_is_refused(cohort, path, message):
    with pytest.raises(ClefError, match=message):
        seqcf.cascade(cohort, path=path)
