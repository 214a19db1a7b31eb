import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from clef import ClefError
from clef.report.excerpt import Excerpt

SCRIPT = Path(__file__).parents[2] / "examples" / "type1_diabetes.py"
example = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def stays(*rows):
    """Each row is a stay's id, patient, sex, age and one code, stamped after its last lab."""
    frame = pl.DataFrame(rows, ["subject_id", "group", "sex", "age", "code"], orient="row")
    labs = pl.DataFrame({"time": [0.0, 1.0], "variable": "glucose", "value": 100.0})
    return Excerpt(
        frame.select("subject_id").join(labs, how="cross"),
        frame.select("subject_id", "code", time=9.0, description=pl.lit(None, pl.String)),
        frame.drop("code"),
    )


def test_patients_are_cases_or_controls_by_the_codes_of_all_their_stays():
    data = stays(
        (1, "a", "f", 41, "diagnosis//E10.9"),
        (2, "a", "f", 42, "admission"),  # a case's other stay
        (3, "b", "f", 45, "diagnosis//250.13"),
        (4, "c", "f", 49, "DIAGNOSIS//ICD//9//25001"),
        (5, "d", "f", 40, "diagnosis//250.12"),  # type 2
        (6, "d", "f", 40, "admission"),
        (7, "e", "f", 44, "history//insulin dependent diabetes"),
        (8, "f", "f", 47, "drug//hicl 25013"),
        (9, "g", "m", 47, "admission"),  # the other sex
        (10, "h", "f", 50, "admission"),  # the next decade
        (11, "i", "m", 80, "E10"),  # nobody to match
    )
    cohort = example.matched_cohort(data, 1, "glucose")
    assert cohort["subject_id", "case"].rows() == [(1, True), (3, True), (4, True), (8, False)]


def test_too_few_cases_are_counted_in_the_refusal():
    with pytest.raises(ClefError, match="1 stays have E10"):
        example.matched_cohort(
            stays((1, "a", "f", 41, "E10"), (2, "b", "f", 41, "x")), 1, "glucose"
        )


def test_a_case_is_compared_with_its_own_controls_and_never_with_itself():
    cohort = pl.DataFrame({"case": [True, True, False, False], "sex": list("fmfm"), "decade": 40})
    observed = np.array([[1, 1], [3, np.nan], [10, 10], [20, np.nan]])[..., None]
    rollouts = {"no edit": np.array([[0, 2], [5, 5]])[..., None]}
    found = example.distance_table(rollouts, observed, cohort)
    assert dict(found["compared with", "distance"].rows()) == {
        "controls": (9 + 15) / 2,
        "other cases": (3 + 4) / 2,
    }


def test_halving_a_doubled_glucose_moves_cases_towards_their_controls(clinic_run, tmp_path):
    tables = clinic_run.dataset().tables()
    data = Excerpt(*pl.collect_all([tables.events, tables.conditions, tables.subjects]))
    found = example.study(clinic_run, data, 4, ("glucose", "wbc"), 24)
    halved = found.distances.filter(labs="all", plan="halve glucose").rows_by_key(
        "compared with", named=True, unique=True
    )
    assert halved["controls"]["upper"] < 0 < halved["other cases"]["lower"]

    example.main(clinic_run.path, out=tmp_path / "study.html")
    assert "Matched controls" in (tmp_path / "study.html").read_text(encoding="utf-8")
