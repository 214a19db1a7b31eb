import json
import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef
from clef.inference import protocols

RULE, TIMES = "give salt=20 when potassium<3.8 every 1", [1, 2, 3, 4, 5, 6]


def by_rule(_, values):
    return 20 * (values < 3.8)


def potassium(result):
    return result.table.filter(variable="potassium")


def test_the_factual_arm_is_the_future_with_no_treatment_whoever_would_have_needed_it(
    run, admitted, truth
):
    true = truth(3.0, 6, lambda *_: 0)[0][-1].mean()
    factual = potassium(run.edit(admitted(3.0), 6))["factual"].item()
    assert factual == pytest.approx(true, abs=0.08)
    assert potassium(run.predict(admitted(3.0), 6))["value"].item() > true + 0.2


def test_a_listed_later_dose_acts_as_a_given_one(run, admitted):
    listed = pl.DataFrame({"subject_id": 0, "time": 2, "code": "salt", "value": 30.0})
    given = potassium(run.edit(admitted(3.2), [1, 3, 5], give="salt@2=30", conditions=listed[:0]))
    factual = potassium(run.edit(admitted(3.2), [1, 3, 5], conditions=listed))["factual"]
    assert given["difference"][1] > 0.4
    np.testing.assert_allclose(factual, given["edited"], atol=1e-5)


@pytest.mark.parametrize("first", [3.0, 4.2])
def test_a_rule_reads_values_that_its_earlier_doses_have_moved(run, admitted, truth, first):
    (values, doses), (untreated, _) = truth(first, 6, by_rule), truth(first, 6, lambda *_: 0)
    result = run.edit(admitted(first), TIMES, rule=RULE)
    rows, used = potassium(result), result.usage.summary.row(0, named=True)
    np.testing.assert_allclose(rows["difference"], (values - untreated)[1:].mean(1), atol=0.08)
    lower, upper = rows["edited_lower", "edited_upper"].to_numpy().T[..., None]
    assert ((values[1:] > lower) & (values[1:] < upper)).mean() == pytest.approx(0.9, abs=0.06)
    assert used["amount"] == pytest.approx(doses.sum(0).mean(), abs=8)
    assert used["treated"] == pytest.approx(doses.any(0).mean(), abs=0.1)
    assert (untreated[:-1] < 3.8).sum(0).mean() > 1.3 * used["doses"]
    _, _, factual, edited = result.time_in_range.row(0)
    assert factual == pytest.approx((untreated[1:] >= 3.8).mean(), abs=0.08)
    assert edited == pytest.approx((values[1:] >= 3.8).mean(), abs=0.08)


def test_risk_under_a_rule_is_that_of_the_true_paths(run, admitted, truth):
    is_low = truth(3.4, 6, by_rule)[0][1:] < 3.6
    table = run.risk(admitted(3.4), TIMES, event="potassium<3.6", rule=RULE).table
    np.testing.assert_allclose(table["edited_chance"], is_low.mean(1), atol=0.09)
    np.testing.assert_allclose(
        table["edited_chance_so_far"], (is_low.cumsum(0) > 0).mean(1), atol=0.12
    )
    assert (table["factual_chance"] > table["edited_chance"] + 0.2).all()


@pytest.mark.parametrize("beside", [{}, {"give": "salt@2=30"}, {"scale": "potassium=1.1"}], ids=str)
def test_a_rule_that_always_fires_is_its_fixed_doses(run, admitted, beside):
    plans = ["give salt=10 when sodium>0 every 3", "give salt@0=10; give salt@3=10"]
    summary = run.edit(admitted(3.1, 3.9), TIMES, plans=plans, **beside).summary
    ruled, fixed = (
        rows["difference", "lower", "upper"].to_numpy() for rows in summary.partition_by("plan")
    )
    np.testing.assert_allclose(ruled, fixed, atol=0.01)


@pytest.mark.parametrize("rollout", [False, True])
def test_a_rule_that_never_fires_changes_nothing(run, admitted, rollout):
    asked = {"rule": "give salt when potassium>50 every 1", "rollout": rollout}
    result = run.edit(admitted(3.1, 3.9), [1, 3], **asked)
    risk = run.risk(admitted(3.1, 3.9), [1, 3], event="potassium<3.5", **asked).table
    for table, ends in [(result.table, ["", "_lower", "_upper"]), (risk, ["_chance_so_far"])]:
        assert all((table[f"edited{end}"] == table[f"factual{end}"]).all() for end in ends)
    assert "never fires" in result.cautions[-1]


def test_a_rule_changes_nothing_before_its_start_or_outside_only(run, admitted):
    table = run.edit(admitted(3.0), TIMES, rule=f"{RULE} from 3", only="potassium").table
    is_free = (pl.col("variable") == "potassium") & (pl.col("time") > 3)
    assert (table.filter(~is_free)["difference"] == 0).all()
    assert (table.filter(is_free)["difference"] > 0.1).all()


def test_other_subjects_and_batches_never_change_a_rules_answer(run, admitted, monkeypatch):
    events, plans = admitted(3.0, 3.7, 4.1), [f"{RULE}; give sham when potassium<last every 2"]
    together = run.edit(events, TIMES, plans=plans).table
    alone = run.edit(events.filter(subject_id=1), TIMES, plans=plans).table
    assert_frame_equal(alone, together.filter(subject_id=1), abs_tol=2e-3)
    monkeypatch.setattr(protocols, "VALUES_AT_ONCE", 1)
    assert_frame_equal(run.edit(events, TIMES, plans=plans).table, together, abs_tol=1e-5)
    assert not run.edit(events, TIMES, plans=plans, seed=1).table.equals(together)


def test_memory_does_not_grow_with_subjects_times_paths(run, admitted):
    def peak(count):
        tracemalloc.start()
        run.edit(admitted(*np.linspace(3, 4, count)), TIMES, rule=RULE)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    paths = 400 * len(TIMES) * protocols.PATHS * 4
    assert peak(600) - peak(200) < paths / 2


def test_a_sham_is_not_detected_and_an_unknown_effect_gives_no_answer(run, admitted):
    def summary(code):
        result = run.edit(admitted(3.0), [1, 4], rule=f"give {code} when potassium<3.8 every 1")
        return result, result.summary.filter(variable="potassium")

    assert summary("salt")[1]["verdict"].to_list() == ["raises"] * 2
    assert summary("sham")[1]["difference"].abs().max() < 0.06
    result, rows = summary("rare")
    assert rows["verdict"].to_list() == ["cannot be estimated"] * 2
    assert result.usage.summary["doses"].to_list() == [None]


def test_leaving_the_data_draws_a_caution_and_staying_in_it_none(run, admitted):
    def cautions(first, **edits):
        return " ".join(run.edit(admitted(first), [2, 4], **edits).cautions)

    assert not cautions(3.4, rule=RULE) + cautions(3.4, give=["salt@0", "salt@2"])
    assert "at which no training subject had" in cautions(4.5, rule=RULE.replace("3.8", "9"))
    assert "stack more 'salt'" in cautions(3.0, rule="give salt=60 when potassium<9 every 1")
    stacked = cautions(3.0, give=["salt@1"] * 10)
    assert "stack up to 10 times the usual" in stacked


@pytest.mark.parametrize(
    ("rule", "fault", "expected"),
    [
        ("salt when potassium<3 every 1", "salt when", "'give'"),
        ("give when potassium<3 every 1", "when", "a code"),
        ("give salt=lots when potassium<3 every 1", "=lots", "a dose"),
        ("give salt@2 when potassium<3 every 1", "@2", "'when'"),
        ("give salt if potassium<3 every 1", "if", "'when'"),
        ("give salt when every 1", "every", "an event"),
        ("give salt when potassium<3", "", "'every'"),
        ("give salt when potassium<3 every", "", "the time"),
        ("give salt when potassium<exit() every 1", "exit()", "a number"),
    ],
)
def test_a_malformed_rule_gets_a_pointer_to_the_fault(run, admitted, rule, fault, expected):
    with pytest.raises(clef.ClefError, match=f"Expected {expected}") as refusal:
        run.edit(admitted(3.0), 2, rule=rule)
    _, text, pointer, *_ = str(refusal.value).splitlines()
    rest = text[pointer.index("^") :]
    assert rest.startswith(fault) and bool(rest) == bool(fault)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("give salt when potasium<3 every 1", "nearest are 'potassium'"),
        ("give slat when potassium<3 every 1", "nearest are 'salt'"),
        ("give salt when potassium<3 every 0", "time between checks"),
        ("give salt when potassium<3 every 6h", "counts time in numbers"),
        ("give salt when potassium<3 every 1e-12", "limit is 500"),
        ("give salt=2g when potassium<3 every 1", "Write it in mEq"),
    ],
)
def test_a_mistaken_rule_is_refused_with_the_fix(run, admitted, rule, message):
    with pytest.raises(clef.ClefError, match=message):
        run.edit(admitted(3.0), 2, plans=rule)


def test_a_rule_reads_back_as_it_is_written():
    text = "give potassium chloride=40mEq when k<3.5 or k<last-0.5 every 6h from +2h"
    rule = clef.Rule("potassium chloride", "k<3.5 or k<last-0.5", "6h", "40mEq", "+2h")
    assert clef.Rule.parse(text) == rule and str(rule) == text


def test_the_command_compares_a_protocol_with_a_fixed_plan(run, admitted, command, tmp_path):
    admitted(3.0, 3.3).write_csv(events := tmp_path / "events.csv")
    words = ["edit", run.path, events, "--at", "2,4", "--out", tmp_path / "out.csv"]
    words += ["--plan", RULE, "--plan", "give salt@0=10", "--target", "potassium=3.7..4.6"]
    document = json.loads(command(*words, "--json").out)
    assert [row["amount"] > 30 for row in document["doses"]] == [True, False]
    ruled, fixed = document["time_in_range"]
    assert ruled["edited"] > fixed["edited"] > fixed["factual"]
    assert "Doses used" in command(*words).out


@pytest.mark.parametrize("dose", [None, 2.0])
def test_a_rules_code_may_hold_a_comparison(dose):
    rule = clef.Rule("norepinephrine <= 0.1 micrograms/kg/min", "map<65", "4", dose)
    assert clef.Rule.parse(str(rule)) == rule


@pytest.mark.parametrize("code", ["salt", "norepinephrine <= 0.1 micrograms/kg/min", "age>=65"])
@pytest.mark.parametrize("at", [None, "+2"])
@pytest.mark.parametrize("dose", [None, 2.0, "40mEq"])
def test_a_fixed_dose_is_read_back_as_it_is_written(code, at, dose):
    edit = clef.Give(code, at, dose)
    assert clef.Give.parse(str(edit).removeprefix("give ")) == edit
