"""`clef effects`, `clef codes`, and doses with units."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import false_discovery_control

import clef
from clef.effects.verdicts import e_values, q_values

SALT = "drug//potassium chloride"
CONTRACT = [
    "code",
    "variable",
    "at",
    "treated",
    "dose",
    "unit",
    "crude",
    "estimate",
    "lower",
    "upper",
    "verdict",
]


def test_effects_writes_the_documented_columns_a_picture_and_json(run, command, tmp_path):
    out, plot = tmp_path / "effects.csv", tmp_path / "effects.svg"
    done = command(
        "effects", run.path, "--code", "KCl", "--at", "1,+2", "--out", out, "--plot", plot, "--json"
    )
    table = pl.read_csv(out)
    assert table.columns[:11] == CONTRACT and {"overlap", "e_value"} < set(table.columns)
    assert table["variable", "at", "dose", "unit"].rows() == [
        (variable, at, 20, "mEq") for variable in ("potassium", "sodium") for at in (1, 2)
    ]
    assert [row["verdict"] for row in json.loads(done.out)["effects"]] == table["verdict"].to_list()
    assert "potassium chloride 20 mEq" in plot.read_text()


@pytest.mark.parametrize(
    "options", [[], ["--code", "KCl"], ["--code", "rare"], ["--variable", "sodium"]], ids=str
)
def test_effects_prints_verdicts_and_draws_whatever_is_asked(run, command, tmp_path, options):
    done = command("effects", run.path, *options, "--plot", tmp_path / "effects.png")
    expected = "cannot be estimated" if "rare" in options else "not detected"
    assert done.status == 0 and expected in " ".join(done.out.split())


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"at": "-1"}, "time after a dose"),
        ({"at": "soon"}, "--at 6,24"),
        ({"at": 0}, "after a dose"),
        ({"code": "shum"}, "nearest are 'drug//sham'"),
        ({"variable": "sodum"}, "nearest are 'sodium'"),
    ],
    ids=str,
)
def test_a_mistaken_question_gets_a_message(run, asked, message):
    with pytest.raises(clef.ClefError, match=message):
        run.effects(**asked)


def test_with_timestamps_a_lag_has_a_unit(fit, make_ward):
    ward = make_ward(100)
    stamp = pl.datetime(2024, 1, 1) + pl.duration(days=pl.col("time").cast(pl.Int64))
    run = fit(ward.events.with_columns(time=stamp), ward.conditions.with_columns(time=stamp))
    found = run.effects(SALT, "potassium", ["1d", "+48h"]).table
    assert found["at"].to_list() == [24, 48]
    np.testing.assert_allclose(found["estimate"], [0.5, 0.25], atol=0.08)


def test_the_whole_grid_holds_false_discoveries_down(fit, tables):
    rng, times = np.random.default_rng(0), np.arange(6)
    doses = {f"sham {n}": rng.random((200, 6)) < 0.1 for n in range(30)}
    values = {f"lab {n}": rng.normal(10, 1, (200, 6)) for n in range(4)}
    values["lab 0"] += np.roll(doses["sham 0"], 1, 1)
    run = fit(tables.events(times, **values), tables.doses(times, **doses))
    grid, named = run.effects(at=1).table, run.effects(list(doses), at=1).table
    is_detected = pl.col("verdict").is_in(["raises", "lowers"])
    assert grid.filter(is_detected)["code", "variable"].rows() == [("sham 0", "lab 0")]
    assert named.filter(is_detected).height > 2
    assert named.select(is_detected == (pl.col("lower") * pl.col("upper") > 0)).to_series().all()


def test_with_equal_weights_q_values_are_benjamini_and_hochbergs():
    p = np.random.default_rng(0).random(50) ** 3
    found = q_values(np.append(p, np.nan), np.full(51, 7))
    np.testing.assert_allclose(found, [*false_discovery_control(p), np.nan])


def test_the_e_value_of_a_risk_ratio_of_two_is_the_published_one():
    np.testing.assert_allclose(e_values(np.log([1, 2, 0.5]) / 0.91), [1, 3.41, 3.41], atol=0.005)


def test_edit_and_effects_agree_on_an_effect_that_nothing_modifies(run, ward):
    edited = run.edit(ward.events, "+2", give="sham").summary
    found = run.effects("sham", at=2).table
    assert edited["verdict"].equals(found["verdict"])
    np.testing.assert_allclose(edited["lower", "upper"], found["lower", "upper"], atol=0.02)


def test_edit_prints_only_what_it_may_move_and_ranks_no_noise(run, ward, command, tmp_path):
    ward.events.write_parquet(events := tmp_path / "events.parquet")
    asked = ["edit", run.path, events, "--at", "+1", "--out", tmp_path / "out.csv", "--give"]
    confined = command(*asked, "KCl", "--only", "potassium").out
    assert "raises" in confined and "sodium" not in confined
    assert "most affected" in confined and "most affected" not in command(*asked, "sham").out


@pytest.mark.parametrize(
    ("word", "code"),
    [("lasix", "drug//furosemide"), ("KCl", SALT), ("POTASS", SALT), (SALT, SALT), ("K-Dur", SALT)],
)
def test_codes_finds_a_drug_by_name_brand_or_abbreviation(run, command, word, code):
    assert [
        row["code"] for row in json.loads(command("codes", run.path, word, "--json").out)["codes"]
    ] == [code]


def test_codes_lists_all_recipients_and_the_usual_dose(run, ward, command, monkeypatch, tmp_path):
    recipients = ward.conditions.filter(code=SALT)["subject_id"].n_unique()
    assert run.find_codes("kcl").row(0) == (SALT, SALT, recipients, 20, "mEq")
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "newest").symlink_to(run.path)
    monkeypatch.chdir(tmp_path)
    assert "2000 mg" in command("codes", "lasix").out and "4 codes" in command("codes").out
    assert "No code matches 'aspirin'" in command("codes", "aspirin").out
    assert "no run at" in command("codes", "runs/other", "lasix").err


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("KCl@+0=40mEq", f"{SALT}@+0=40"),
        ("KCl@+0=40 meq", f"{SALT}@+0=40"),
        ("lasix@+0=1.5g", "furosemide@+0=1500"),
    ],
)
def test_a_dose_may_be_typed_with_its_unit(run, ward, typed, plain):
    ours, theirs = (run.edit(ward.events, "+1", give=text).table for text in (typed, plain))
    assert ours.equals(theirs) and (ours["difference"] != 0).all()


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("KCl@+0=2g", "Write it in mEq"),
        ("lasix@+0=2", "would be 2 mg, and the usual one is 2000 mg"),
        ("lasix@+0=mg", "must be a number"),
    ],
)
def test_a_dose_whose_unit_is_in_doubt_is_refused(run, ward, typed, message):
    with pytest.raises(clef.ClefError, match=message):
        run.edit(ward.events, "+1", give=typed)
