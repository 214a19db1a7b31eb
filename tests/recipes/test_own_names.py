"""A clinic's files, with their own column names, from `prepare` through to `predict`."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef
from clef.errors import ClefError
from clef.inference.request import Request
from clef_recipes import prepare
from clef_recipes.sources import table

VISITS = pl.DataFrame(
    [
        (f"{patient:03d}", day, 120 + (patient * 7 + day * 3) % 20, crp, "seen", drug)
        for patient in range(12)
        for day, crp, drug in [
            (0, "<1", None),
            (5, "<1", "Lasix"),
            (9, "4", None),
            (12, "<1", None),
        ]
    ],
    ["MRN", "Visit day", "sbp", "crp", "Note", "Drug"],
    orient="row",
)
MEDS = pl.DataFrame(
    {"Patient": ["001", "002", "003"], "Start": 2, "Drug": ["lasix", "Lasix", "lasix"], "mg": 40}
)
NAMES = {
    "subject": ["MRN", "Patient"],
    "time": ["Visit day", "Start"],
    "code": "Drug",
    "dose": "mg",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    dataset = prepare("table", VISITS, folder / "data", conditions=MEDS, **NAMES)
    clef.fit(dataset.path, out=folder / "run", max_steps=20)
    return clef.Run.load(folder / "run")


def test_each_table_takes_the_name_that_it_has_and_codes_get_their_commonest_case():
    tables = table.recipe(VISITS, MEDS, **NAMES)
    expected = [(patient, 2, "lasix", None, 40, None) for patient in MEDS["Patient"]]
    assert tables.conditions.collect().rows() == expected
    assert ("conditions", "code respelled in its usual case", 1) in tables.counts().rows()


def test_a_result_beyond_the_range_of_its_test_counts_as_the_limit(caplog):
    caplog.set_level("INFO")
    events = table.recipe(VISITS, MEDS, **NAMES).events
    assert events.filter(subject_id="000", variable="crp").collect()["value"].to_list() == [
        1,
        1,
        4,
        1,
    ]
    assert "36 results like '<1'" in caplog.text


def test_all_missing_columns_are_named_at_once():
    with pytest.raises(ClefError, match=r"(?s)Visit day.*Start.*with --subject, --time, --code\."):
        table.recipe(VISITS, MEDS)


def test_a_misspelt_option_is_refused():
    with pytest.raises(ClefError, match=r"'mgs' of --dose\. Near it: 'mg'"):
        table.recipe(VISITS, MEDS, subject="MRN", dose="mgs")


def test_doses_of_one_code_in_two_units_are_brought_to_one(tmp_path):
    mixed = MEDS.with_columns(unit=pl.Series(["mg", "mg", "g"]))
    dataset = prepare("table", VISITS, tmp_path / "d", conditions=mixed, **NAMES)
    assert dataset.tables().conditions.collect()["value"].to_list() == [40, 40, 40_000]


def test_a_run_reads_the_files_that_were_prepared_as_it_reads_standard_tables(run):
    standard = table.recipe(VISITS, MEDS, **NAMES)
    asked = pl.DataFrame({"subject_id": ["001", "002"], "time": 4})
    expected = run.predict(standard.events, asked, conditions=standard.conditions).table
    own = asked.rename({"subject_id": "MRN", "time": "Visit day"})
    assert_frame_equal(run.predict(VISITS, own, conditions=MEDS).table, expected)


def test_a_run_finds_conditions_in_the_events_file_under_its_own_spelling(run):
    request = Request.read(run.trained.schema, VISITS, [20])
    assert request.trajectories.codes.to_list() == ["lasix"] * 12
