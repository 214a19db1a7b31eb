import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef.errors import ClefError
from clef.tables.units import conversion_between
from clef_recipes import prepare
from clef_recipes.sources import physionet2012
from clef_recipes.sources.physionet2012 import recipe
from inputs.raw_physionet import write_stays

LINES = """
    00:00,Age,61
    00:00,Gender,1
    00:00,Height,-1
    00:00,ICUType,2
    00:00,Weight,-1
    00:07,HR,70
    00:07,HR,71
    00:07,HR,78
    25:30,,1.9
    25:30,AST,1.25e+04
    48:00,pH,735
"""
OUTCOMES = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n1,6,1,5,-1,0"


def stay(record_id, lines=LINES):
    return f"Time,Parameter,Value\n00:00,RecordID,{record_id}\n{lines.strip()}"


@pytest.fixture
def download(raw):
    sets = {f"set-{'abc'[n % 3]}/{n}.txt": stay(n) for n in range(1, 11)}
    return raw(sets | {f"Outcomes-{letter}.txt": OUTCOMES for letter in "abc"})


def pack(folder, kind):
    shutil.make_archive(str(folder), kind, folder.parent, folder.name)
    shutil.rmtree(folder)


def events_of(tables):
    events = tables.events.collect().cast({"variable": str})
    return events.sort("subject_id", "time", "variable")


def test_times_are_minutes_repeats_are_averaged_and_slips_stay(download):
    assert events_of(recipe(download)).filter(subject_id=4).drop("subject_id").rows() == [
        (0, "Weight", -1),
        (7, "HR", 73),
        (1530, "AST", 12_500),
        (2880, "pH", 735),
    ]


def test_descriptors_are_static_features_and_outcomes_are_not(raw):
    unknown = "00:00,Age,40\n00:00,Gender,-1\n00:00,Height,170.2\n00:10,HR,60"
    folder = raw(
        {"set-a/1.txt": stay(1), "set-a/2.txt": stay(2, unknown), "Outcomes-a.txt": OUTCOMES}
    )
    assert recipe(folder).subjects.collect().to_dicts() == [
        {"subject_id": 1, "age": 61, "sex": "male", "height": None, "unit": "cardiac surgery"},
        {"subject_id": 2, "age": 40, "sex": None, "height": 170.2, "unit": None},
    ]


def test_the_summary_accounts_for_every_measurement(download, tmp_path):
    summary = prepare("physionet2012", download, tmp_path / "data").summary
    assert dict(summary.filter(table="events").select("outcome", "rows").rows()) == {
        "read": 70,
        "dropped: no parameter named": 10,
        "merged: repeats at one minute, into their mean": 20,
        "kept": 40,
    }


@pytest.mark.parametrize(
    ("variable", "usual"),
    [("K", "mmol/L"), ("Mg", "mg/dL"), ("WBC", "10^9/L"), ("TroponinT", "ng/mL"), ("HR", "bpm")],
)
def test_units_match_those_of_other_hospitals(download, variable, usual):
    unit = recipe(download).units[variable]
    assert conversion_between(unit, usual, variable) == pytest.approx((1, 0))


def test_archives_and_further_copies_give_the_same_dataset(download, tmp_path, monkeypatch):
    plain = prepare("physionet2012", download, tmp_path / "plain").fingerprint
    shutil.make_archive(str(download / "set-a"), "gztar", download, "set-a")
    (download / "set-a/3.txt").unlink()  # half unpacked
    (download / "set-b/._1.txt").write_bytes(b"\0\5")  # as macOS adds
    pack(download / "set-b", "zip")
    pack(download / "set-c", "gztar")
    (download / "set-c.tar.gz").rename(download / "set-c.tar.gz?download")
    (download / "phase1/set-a").mkdir(parents=True)
    (download / "phase1/set-a/3.txt").write_text(stay(3, "00:01,HR,1"))
    monkeypatch.setattr(physionet2012, "FILES_PER_BATCH", 3)
    assert prepare("physionet2012", tmp_path / "raw", tmp_path / "packed").fingerprint == plain


def test_one_set_is_read_with_a_warning_about_the_split(download, caplog):
    pack(download / "set-b", "zip")
    for name, ids in {"set-a": [3, 6, 9], "set-b.zip": [1, 4, 7, 10]}.items():
        assert recipe(download / name).subjects.collect()["subject_id"].to_list() == ids
    assert "has 4 stays" in caplog.text


def test_windows_line_ends_and_blank_lines_change_nothing(download):
    before = events_of(recipe(download))
    for file in download.glob("set-*/*.txt"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert_frame_equal(events_of(recipe(download)), before)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (stay(5, "7,HR,70"), "'7,HR,70' has no time"),
        (stay(5, "00:07,Pulse,70"), "'00:07,Pulse,70' names no parameter"),
        (stay(5, "00:07,HR"), "'00:07,HR' has no number"),
        (stay(5, "00:07,Temp,36,6"), "'00:07,Temp,36,6' has over three cells"),
        (stay(6, ""), "'00:00,RecordID,6' does not match the file's name"),
        (stay(5, stay(6, "")), "have it once"),
        (OUTCOMES, "must begin with the line Time,Parameter,Value"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(download, content, fault):
    (download / "set-c/5.txt").write_text(content)
    with pytest.raises(ClefError, match=rf"set-c.5\.txt.*{fault}"):
        recipe(download)


def test_a_stay_in_two_sets_is_refused(download):
    shutil.copy(download / "set-a/3.txt", download / "set-b")
    with pytest.raises(ClefError, match=r"set-a.3\.txt and .*set-b.3\.txt are the same stay"):
        recipe(download)


@pytest.mark.parametrize(("kind", "name"), [("zip", "set-b.zip"), ("gztar", "set-b.tar.gz")])
def test_an_interrupted_download_is_refused(download, kind, name):
    pack(download / "set-b", kind)
    whole = (download / name).read_bytes()
    (download / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ClefError, match=f"{name} is damaged or incomplete"):
        recipe(download)


@pytest.mark.parametrize(
    ("name", "fault"),
    [("absent", "nothing at"), ("Outcomes-a.txt", "not one of the sets"), ("empty", "no stay's")],
)
def test_a_wrong_path_is_told_what_to_name(download, name, fault):
    (download / "empty").mkdir()
    with pytest.raises(ClefError, match=f"{fault}.*Name the folder that holds set-a"):
        recipe(download / name)


def test_the_whole_challenge_gives_the_benchmarks_values_and_split(real_data, tmp_path, caplog):
    events, subjects = (
        pl.read_parquet(real_data / "physionet-2012" / f"{table}.parquet")
        for table in ("events", "subjects")
    )
    for letter, members in zip("cab", subjects.iter_slices(4_000), strict=True):
        write_stays(tmp_path / f"set-{letter}", events, members)
    tables = recipe(tmp_path)
    assert_frame_equal(tables.subjects.collect(), subjects, check_column_order=False)
    expected = events.sort("subject_id", "time", "variable")
    assert_frame_equal(events_of(tables), expected, check_dtypes=False, check_exact=True)
    assert not caplog.text
