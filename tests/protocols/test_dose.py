import json

import numpy as np
import pytest

import clef

TARGET = "potassium=3.7..4.2"


def test_the_chances_are_the_true_ones_and_the_best_dose_is_nearly_the_best(run, admitted, truth):
    firsts = 3.0, 3.4, 3.7, 4.3
    result = run.dose(admitted(*firsts), "+1", code="salt", target=TARGET)
    assert result.table.columns == ["subject_id", "time", "dose", "chance", "best"]
    for first, rows in zip(firsts, result.table.partition_by("subject_id"), strict=True):
        assert rows["dose"].to_list() == [0, 10, 20, 30]
        values = np.array([truth(first, 1, lambda *_, d=d: d)[0][1] for d in rows["dose"]])
        true = ((values >= 3.7) & (values <= 4.2)).mean(1)
        np.testing.assert_allclose(rows["chance"], true, atol=0.12)
        assert true[rows["best"].to_numpy()].item() > true.max() - 0.05
    assert result.best_doses["answer"][[0, -1]].to_list() == ["30 mEq", "none"]


@pytest.mark.parametrize(
    ("code", "target", "verdict"),
    [("salt", "sodium=141..", "not detected"), ("rare", TARGET, "cannot be estimated")],
)
def test_the_answer_is_none_where_the_effect_is_not_established(
    run, admitted, code, target, verdict
):
    result = run.dose(admitted(3.0, 3.5), "+1", code=code, target=target)
    assert result.best_doses["answer"].to_list() == ["none"] * 2
    assert f"not established at +1 ({verdict})" in result.cautions[-1]
    assert result.table["chance"].has_nulls() == (code == "rare")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("potassium", "VARIABLE=LOW..HIGH"),
        ("potassium=4-5", "VARIABLE=LOW..HIGH"),
        ("potassium=..", "VARIABLE=LOW..HIGH"),
        ("potassium=5..4", "the lower first"),
        ("potasium=4..5", "nearest are 'potassium'"),
    ],
)
def test_a_mistaken_target_is_refused_with_the_fix(run, admitted, target, message):
    with pytest.raises(clef.ClefError, match=message):
        run.dose(admitted(3.0), "+1", code="salt", target=target)


def test_the_command_writes_a_table_and_a_plot(run, admitted, command, tmp_path):
    admitted(3.0, 4.3).write_csv(events := tmp_path / "events.csv")
    words = ["dose", run.path, events, "--at", "+1", "--out", tmp_path / "out.csv"]
    words += ["--code", "salt", "--target", TARGET]
    assert [row["dose"] for row in json.loads(command(*words, "--json").out)["best"]] == [30, 0]
    assert "30 mEq" in command(*words, "--plot", tmp_path / "dose.svg").out
    assert "best dose" in (tmp_path / "dose.svg").read_text()
