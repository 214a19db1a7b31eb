import logging
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef import seqcf
from clef.errors import ClefError
from clef.seqcf.models.outcome_model import auroc_interval
from clef_recipes.coded_events import build_cohort
from clef_recipes.simulators import longcovid

SCHEMA = {"subject_id": pl.Int64, "time": pl.Float64, "code": pl.String, "value": pl.Float64}
CASE = [(1, 100, "U07.1", None), (1, 300, "I50.9", None)]  # so the buffer starts on day 270
DEFAULT = seqcf.load_study()


def built(rows, study=None, subjects=None):
    return seqcf.build(pl.DataFrame(rows, SCHEMA, orient="row"), subjects, study)


def present(cohort, patient=1):
    row = cohort.filter(patient_id=patient).drop("patient_id", "outcome").row(0, named=True)
    return {name for name, value in row.items() if value == 1}


def null_events(seed, patients=3_000):
    """Infections and codes at random times, and an outcome that has nothing to do with them."""
    rng = np.random.default_rng(seed)
    codes = ["E11.9", "N17.9", "insulin", "furosemide", "N18.3", "metoprolol", "U07.1"]
    who = rng.integers(0, patients, 14 * patients)
    noise = {
        "subject_id": who,
        "time": rng.uniform(-200, 500, len(who)),
        "code": rng.choice(codes, len(who)),
    }
    cases = np.flatnonzero(rng.random(patients) < 0.25)
    parts = [
        pl.DataFrame(noise).filter((pl.col("code") != "U07.1") | (pl.col("time") > 0)),
        pl.DataFrame({"subject_id": np.arange(patients), "time": 0.0, "code": "U07.1"}),
        pl.DataFrame(
            {"subject_id": cases, "time": rng.uniform(5, 300, len(cases)), "code": "I50.9"}
        ),
    ]
    return pl.concat(parts)


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        (99, "history"),
        (100, "past"),
        (150, "past"),
        (151, "last"),
        (269.9, "last"),
        (270, None),
        (400, None),
    ],
)
def test_periods_are_cut_at_the_index_events_and_the_buffer(day, expected):
    cohort = built([*CASE, (1, 150, "U07.1", None), (1, day, "N17.9", None)]).cohort
    assert present(cohort) == ({f"N17_{expected}"} if expected else set())


def test_a_control_is_watched_for_as_long_as_its_case():
    control = [(2, 1000, "U07.1", None), (2, 1169, "N17.9", None), (2, 1171, "insulin", None)]
    cohort = built([*CASE, *control]).cohort
    assert (cohort["outcome"].to_list(), present(cohort, 2)) == ([1, 0], {"N17_last"})


def test_an_outcome_after_follow_up_leaves_a_control():
    assert built([*CASE, (2, 0, "U07.1", None), (2, 366, "I50.9", None)]).cohort["outcome"][1] == 0


def test_an_earlier_outcome_excludes_unless_the_study_keeps_it():
    rows = [*CASE, (2, 0, "U07.1", None), (2, -5, "I50.1", None), (3, 0, "I10", None)]
    assert present(built(rows).cohort, 2) == {"I50_history"}
    steps = built(rows, DEFAULT.changed(keep_prior_outcome=False)).steps.rows()
    assert steps[:3] == [
        ("subjects", 0, 3),
        ("no index event", 1, 2),
        ("outcome before the index", 1, 1),
    ]


def test_a_buffer_that_leaves_last_empty_is_announced(caplog):
    with caplog.at_level(logging.WARNING):
        result = built([(1, 100, "U07.1", None), (1, 110, "I50", None), (1, 90, "N17", None)])
    assert (result.empty_last, present(result.cohort)) == (1, set())
    assert "leaves Last empty for 1 of 1" in caplog.text


@pytest.mark.parametrize(
    ("code", "value", "flag", "concept"),
    [
        ("e119", None, None, "E11"),
        ("ICD10CM:E11.65", None, None, "E11"),
        ("DIAGNOSIS//ICD//9//5849", None, None, "N17"),
        ("584.9", None, None, "N17"),
        ("58491", None, None, None),
        ("HCPCS//E1130", None, None, None),
        ("Glucose", 141, None, "Glucose_H"),
        ("Glucose", 140, "H", None),
        ("LOINC/2345-7", None, "High", "Glucose_H"),
        ("LAB//2345-7//mg/dL", 300, None, "Glucose_H"),
        ("2345-7", None, "L", None),
        ("2345-7_H", None, None, "Glucose_H"),
        ("2345-7_L", None, None, None),
        ("Glucose_H", 1, None, "Glucose_H"),
        ("albumin/creatinine", 30, None, None),
        ("FUROSEMIDE 40 MG TAB", 40, None, "LoopDiuretic"),
    ],
)
def test_codes_values_and_flags_decide_the_concept(code, value, flag, concept):
    rows = [(*row, None) for row in CASE] + [(1, 50, code, value, flag)]
    cohort = seqcf.build(pl.DataFrame(rows, SCHEMA | {"flag": pl.String}, orient="row")).cohort
    assert present(cohort) == ({f"{concept}_history"} if concept else set())


@pytest.mark.parametrize("seed", range(5))
def test_no_event_inside_the_buffer_or_after_the_outcome_alters_the_cohort(seed):
    events, rng = null_events(seed, 300), np.random.default_rng(seed)
    onsets = events.filter(code="I50.9").sample(2_000, with_replacement=True, seed=seed)
    codes = rng.choice(["N17.9", "insulin", "E66.0", "U07.1", "I50.9", "Z99"], onsets.height)
    late = onsets.with_columns(
        code=codes, time=pl.col("time") + rng.uniform(-30, 200, onsets.height)
    )
    # An outcome before the outcome, or an index before the index, would be a different study.
    earlier = (late["code"] == "I50.9") & (late["time"] < onsets["time"])
    late = late.filter(~earlier & ~((late["code"] == "U07.1") & (late["time"] < 0)))
    # No pseudo-outcome comes after day 300.
    everyone = pl.DataFrame({"subject_id": np.arange(300), "time": 271.0, "code": "E66.0"})
    more = pl.concat([events, late, everyone]).sample(fraction=1, shuffle=True, seed=seed)
    assert_frame_equal(seqcf.build(more).cohort, seqcf.build(events).cohort)


def test_an_outcome_independent_of_all_events_gives_an_auroc_of_one_half():
    scores = [seqcf.fit(seqcf.build(null_events(seed)).cohort).performance for seed in range(3)]
    assert all(score.auroc_lower < 0.5 < score.auroc_upper for score in scores)


def test_controls_who_leave_early_do_not_give_the_outcome_away():
    events, rng = null_events(0, 12_000), np.random.default_rng(1)
    left = pl.DataFrame({"subject_id": np.arange(12_000), "time": rng.exponential(150, 12_000)})
    seen = events.join(left, on="subject_id", suffix="_left").filter(
        pl.col("time") < pl.col("time_left")
    )
    events = pl.concat([seen.drop("time_left"), left.with_columns(code=pl.lit("discharge"))])
    cohort = seqcf.build(events, study=DEFAULT.changed(end=["discharge"])).cohort
    busy = cohort.select(pl.sum_horizontal(pl.col("^.*_(past|last)$"))).to_series()
    _, lower, upper = auroc_interval(cohort["outcome"].to_numpy(), busy.to_numpy())
    assert lower < 0.5 < upper < 0.53


def test_matching_keeps_the_ratio_within_each_stratum():
    rng = np.random.default_rng(0)
    subjects = pl.DataFrame(
        {
            "subject_id": range(600),
            "sex": rng.choice(["f", "m"], 600),
            "age": rng.uniform(40, 70, 600),
        }
    )
    matching = {"on": ["sex", "age"], "bands": {"age": 10}, "controls_per_case": 1}
    cohort = seqcf.build(null_events(0, 600), subjects, DEFAULT.changed(matching=matching)).cohort
    assert set(cohort.group_by("sex", pl.col("age") // 10).agg(pl.mean("outcome"))["outcome"]) == {
        0.5
    }


def test_a_date_among_the_subjects_is_no_covariate():
    subjects = pl.DataFrame({"subject_id": [1], "age": [70], "died": [datetime(2022, 1, 1)]})
    columns = built(CASE, subjects=subjects).cohort.columns
    assert ("age" in columns, "died" in columns) == (True, False)


def test_dates_in_a_csv_give_the_same_cohort_as_days(tmp_path):
    events = null_events(0, 200).with_columns(pl.col("time").floor())
    dates = pl.date(2021, 1, 1) + pl.duration(days="time")
    events.with_columns(time=dates).write_csv(tmp_path / "events.csv")
    assert_frame_equal(build_cohort(tmp_path).cohort, seqcf.build(events).cohort)


def test_an_event_with_no_time_or_subject_is_counted_and_left_out(caplog):
    rows = [(1, None, "N17.9", None), (None, 5, "I10", None), (1, None, "I50", None)]
    result = built([*CASE * 6, *rows, (1, None, "Z99", None)])
    assert present(result.cohort) == set()
    assert result.rows.rows() == [
        ("read", 16),
        ("not used by the study", 1),
        ("dropped: no subject_id", 1),
        ("dropped: no time", 2),
        ("used", 12),
    ]
    assert "subject_id is missing from 1 and time is missing from 2 of the 15" in caplog.text
    with pytest.raises(ClefError, match="time is missing from 2 of the 5 rows"):
        built([*CASE, *rows])


def test_a_source_with_no_index_event_is_refused():
    with pytest.raises(ClefError, match=r"No event matches the index.*U07\.1.*'U07\.2'"):
        built([(1, 0, "U07.2", None)])


def test_the_simulators_cohort_has_the_rates_of_its_truth(covid_cohort):
    carried_forward = seqcf.read_cohort(covid_cohort(10_000)).carried_forward().frame
    truth = longcovid.true_effect({}, 10_000)
    for feature, rate in truth["feature", "factual"].rows():
        assert carried_forward[feature].mean() == pytest.approx(rate, abs=0.015)


def test_the_eicu_demo_builds(real_data):
    result = build_cohort(real_data / "eicu-demo", "eicu")
    assert result.steps["remaining"][0] == 2_520
    assert 0.05 < result.cohort["outcome"].mean() < 0.35
    assert result.concepts["last"].to_list().count(0) <= 1


def glucose_of(values):
    return [*CASE, *((1, 50 - n / 100, "glucose", value) for n, value in enumerate(values))]


@pytest.mark.parametrize("values", [[5.5] * 60, [2_000.0] * 60])
def test_a_lab_in_other_units_than_its_threshold_is_refused(values):
    with pytest.raises(ClefError, match=r"Glucose_H are typically .* units differ"):
        built(glucose_of(values))


def test_a_high_lab_with_no_threshold_is_refused_and_not_counted_for_every_result():
    study = seqcf.Study(index=["U07"], outcome=["I50"], taxonomy={"controllable": ["Glucose_H"]})
    with pytest.raises(ClefError, match="Glucose_H matches measurements, and has no threshold"):
        seqcf.build(pl.DataFrame(glucose_of([90.0]), SCHEMA, orient="row"), study=study)


def test_adding_one_concept_to_the_default_study_keeps_the_others_thresholds(study_file):
    events = pl.DataFrame([*glucose_of([90.0]), (1, 50, "D64.9", None)], SCHEMA, orient="row")
    cohort = seqcf.build(events, study=study_file('[concepts]\nAnaemia = ["D64"]')).cohort
    assert present(cohort) == {"Anaemia_history"}


def test_only_the_values_that_decide_a_concept_must_be_numbers(tmp_path):
    rows = "subject_id,time,code,value\n1,100,U07.1,positive\n1,300,I50,\n1,50,insulin,10 units\n"
    (file := tmp_path / "events.csv").write_text(rows + "1,50,glucose,200")
    assert present(seqcf.build(file).cohort) == {"Insulin_history", "Glucose_H_history"}
    file.write_text(rows + "1,50,glucose,haemolysed")
    with pytest.raises(ClefError, match="'haemolysed'"):
        seqcf.build(file)


def test_a_subjects_column_never_stands_in_for_a_built_one():
    subjects = pl.DataFrame({"subject_id": [1], "E11_history": [1], "Outcome": [0], "age": [60]})
    cohort = seqcf.build(pl.DataFrame(CASE, SCHEMA, orient="row"), subjects).cohort
    assert cohort.select("outcome", "age", "E11_history").row(0) == (1, 60, 0)
    assert "Outcome" not in cohort.columns


def test_a_band_applies_however_its_column_is_spelled():
    events = pl.DataFrame([*CASE, (2, 100, "U07.1", None)], SCHEMA, orient="row")
    study = seqcf.load_study().changed(matching={"on": ["Age", "age"], "bands": {"AGE": 10}})
    subjects = pl.DataFrame({"subject_id": [1, 2], "age": [61, 68]})
    assert seqcf.build(events, subjects, study).cohort.height == 2
