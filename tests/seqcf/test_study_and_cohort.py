import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef import seqcf
from clef.errors import ClefError

CLEAN = "patient_id,E11_history,E11_last,age,outcome\n007,1,0,61,0\n008,0,1,,1\n"


def read(tmp_path, text):
    (tmp_path / "cohort.csv").write_text(text)
    return seqcf.read_cohort(tmp_path / "cohort.csv")


@pytest.mark.parametrize("name", ["longcovid", "eicu", "mimic"])
def test_a_printed_study_loads_as_the_built_in_one(name, study_file):
    assert seqcf.load_study(study_file(seqcf.study_text(name))) == seqcf.load_study(name)


def test_a_file_with_no_taxonomy_adjusts_the_default_study(study_file):
    study = seqcf.load_study(study_file("gamma = 1.5"))
    assert (study.gamma, study.pathways["Insulin"]) == (1.5, ("Glucose_H",))


def test_a_file_with_a_taxonomy_inherits_nothing(study_file):
    study = seqcf.load_study(study_file('[taxonomy]\nimmutable = ["J45"]'))
    assert (study.roles, study.pathways, study.index) == ({"J45": "immutable"}, {}, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama = 2", r"study\.toml: unknown key 'gama'.*'gamma'"),
        ("[graph]\nforced = []", r"at graph: unknown key 'forced'.*'force'"),
        ("[concepts]\nA = { abve = 1 }", r"at concepts\.A: unknown key 'abve'"),
        ('[taxonomy]\nimmutable = ["A"]\nintervention = ["A"]', "'A' is both immutable and interv"),
        ('[graph]\nforce = ["A_last -> B_last", "B_last -> A_last"]', "cycle, .*A_last -> B_last"),
        ('[graph]\nforce = [["Glucose_H", "Insulin"]]', "cycle.*Insulin"),
        ('[graph]\nforce = ["A_last -> A_history"]', "backward in time"),
        ('[graph]\nforce = ["A"]', "at graph.force: 'A' is not an edge"),
        ('[pathways]\nInsulin = ["Glucos_H"]', r"pathways\.Insulin names 'Glucos_H'"),
        ("epsilon = 2", "at epsilon: .*less than 1, and it is 2"),
        ("gamma = ", "not TOML.*(line 1|end of document)"),
    ],
)
def test_a_faulty_study_is_refused_by_place(text, message, study_file):
    with pytest.raises(ClefError, match=message):
        seqcf.load_study(study_file(text))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "008,0,1",
            "008,0,2",
            r"'E11_last' of .*cohort\.csv holds '2' in data row 2 \(patient 008",
        ),
        ("008,0,1", "008,,1", "'E11_history' .* is blank in data row 2"),
        ("008,0,1", "008,0.5,1", "holds '0.5'"),
        (",1\n", ",maybe\n", "'outcome' .* holds 'maybe'"),
        ("008", "007", "repeats patient_id '007', in data rows 1 and 2"),
        ("008", "", "no patient_id in data row 2"),
        ("E11_history,E11_last", "a,b", "no recognised columns.*patient_id, a, b"),
        ("patient_id", "who", "no column 'patient_id'"),
        ("E11_last", "e11_History", "both 'E11_history' and 'e11_History'"),
    ],
)
def test_a_faulty_cohort_is_refused_by_place(old, new, message, tmp_path):
    with pytest.raises(ClefError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize("value", [2, 0.5, None, float("nan"), 257])
def test_a_typed_column_must_be_binary_too(value):
    with pytest.raises(ClefError, match=r"'E11_last'.*data row 2"):
        seqcf.read_cohort(
            pl.DataFrame(
                {"patient_id": [1, 2], "E11_last": pl.Series([1, value], dtype=pl.Float64)}
            )
        )


def test_words_stand_for_ones_and_zeros(tmp_path):
    worded = (
        "patient_id,E11_history,E11_last,age,outcome\n007,TRUE, no ,61,0.0\n008,False,Yes,,1.0\n"
    )
    assert_frame_equal(read(tmp_path, worded).frame, read(tmp_path, CLEAN).frame)


def test_ids_and_covariates_keep_their_meaning(tmp_path):
    frame = read(tmp_path, CLEAN).frame
    assert frame["patient_id", "age"].rows() == [("007", 61.0), ("008", None)]


def test_filling_carries_only_chronic_codes_forward():
    cells = {"E11_history": 0, "E11_past": 1, "E11_last": 0, "N17_history": 1, "N17_last": 0}
    carried_forward = (
        seqcf.read_cohort(pl.DataFrame({"patient_id": [1], **cells})).carried_forward().frame
    )
    assert carried_forward.row(0, named=True) == {"patient_id": 1, **cells, "E11_last": 1}
