import logging

import polars as pl
import pytest

from clef import seqcf
from clef_recipes.coded_events import build_cohort

STUDY = seqcf.Study(
    name="Ward",
    index=["admitted"],
    outcome=["death"],
    end=["discharged"],
    observed_days_after_end=100,
    buffer_days=1,
    taxonomy={"immutable": ["Asthma"], "controllable": ["Sepsis"], "intervention": ["Drug"]},
    concepts={"Lactate_H": {"above": 2}},
)


def build(rows, **changes):
    """One patient's features that are 1. They are admitted on day 0, and die on day 20."""
    rows = [(0, "admitted", None), (5, "discharged", None), (20, "death", None), *rows]
    schema = {"time": pl.Float64, "code": pl.String, "value": pl.Float64}
    events = pl.DataFrame(rows, schema, orient="row").with_columns(subject_id=1)
    return seqcf.build(events, study=STUDY.changed(**changes))


def present(built):
    return {name for name, cell in built.cohort.row(0, named=True).items() if cell} - {
        "patient_id",
        "outcome",
    }


@pytest.mark.parametrize(
    ("day", "window", "expected"),
    [
        (0, 0, {"Sepsis_past", "Drug_past"}),
        (0.2, 0, {"Sepsis_last", "Drug_last"}),
        (-1, 0.25, {"Sepsis_history", "Drug_history"}),
        (0.25, 0.25, {"Sepsis_history", "Drug_past"}),
        (0.3, 0.25, {"Sepsis_last", "Drug_last"}),
    ],
)
def test_in_the_baseline_window_a_diagnosis_precedes_its_treatment(day, window, expected):
    rows = [(day, "Sepsis", None), (day, "Drug", None)]
    assert present(build(rows, baseline_days=window)) == expected


def test_only_chronic_codes_of_the_index_stay_are_moved_from_its_end():
    rows = [(5, "Asthma", None), (5, "Sepsis", None), (9, "Asthma", None)]
    found = present(build(rows, chronic_coded_at_end=True))
    assert found == {"Asthma_history", "Asthma_last", "Sepsis_last"}


def test_a_normal_result_is_measured_and_a_missing_one_is_not():
    rows = [(-3, "lactate", 1.0), (0, "lactate", None), (3, "lactate", 4.0)]
    assert present(build(rows)) == {"Lactate_H_last"}
    assert present(build(rows, mark_unmeasured=True)) == {
        "Lactate_H_measured_history",
        "Lactate_H_measured_last",
        "Lactate_H_last",
        "under_observation_last",
    }
    assert present(build(rows, mark_unmeasured=True, buffer_days=21)) == {
        "Lactate_H_measured_history"
    }


@pytest.mark.parametrize("name", ["cohort.parquet", "cohort.csv", None])
def test_a_cohort_remembers_its_study_unless_another_is_named(name, tmp_path):
    built = build([(3, "Drug", None)])
    if name:
        built.save(tmp_path / name)
    source = tmp_path / name if name else built.cohort
    assert seqcf.read_cohort(source).study == built.study
    assert seqcf.read_cohort(source, "longcovid").study == seqcf.load_study()


def test_a_study_left_beside_another_cohort_is_ignored(cohort, tmp_path):
    build([]).save(tmp_path / "cohort.csv")
    cohort.head(5).write_csv(tmp_path / "cohort.csv")
    assert seqcf.read_cohort(tmp_path / "cohort.csv").study == seqcf.load_study()


def test_a_copy_of_a_built_in_studys_cohort_is_known_by_its_columns(real_data):
    copy = build_cohort(real_data / "mimic-iv-demo", "mimic").cohort.clone()
    assert seqcf.read_cohort(copy).study == seqcf.load_study("mimic")
    assert copy["E11_history"].sum() > 20


def test_a_fit_with_no_classified_concept_says_so(worlds, caplog):
    with caplog.at_level(logging.WARNING):
        seqcf.fit(worlds.cohort(worlds.masked, 300, 0))
    assert "Give its own study with --study" in caplog.text
