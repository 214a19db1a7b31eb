import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import clef

EFFECT = -20.0


@pytest.fixture(scope="module")
def confounded(prepare, tmp_path_factory):
    """The higher the sugar, the likelier both drugs. One lowers it for two steps; one is inert."""
    rng, subjects, steps = np.random.default_rng(0), 600, 10
    severity = rng.normal(0, 1, (subjects, 1)) + 0.3 * rng.normal(0, 1, (subjects, steps)).cumsum(1)
    sugar = 200 + 35 * severity + rng.normal(0, 8, severity.shape)
    given = np.zeros((2, subjects, steps), dtype=bool)
    for step in range(steps):
        given[:, :, step] = rng.random((2, subjects)) < expit((sugar[:, step] - 205) / 20).clip(
            0.03, 0.9
        )
        sugar[:, step + 1 : step + 3] += EFFECT * given[0, :, step, None]
    assert sugar[:, 1:][given[0, :, :-1]].mean() > sugar[:, 1:][~given[0, :, :-1]].mean()

    subject, time = np.divmod(np.arange(sugar.size), steps)
    salt = 140 + 2 * severity + rng.normal(0, 1, severity.shape)
    events = pl.DataFrame(
        {"subject_id": subject, "time": time, "sugar": sugar.ravel(), "salt": salt.ravel()}
    )
    code, subject, time = np.nonzero(given)
    conditions = pl.DataFrame(
        {"subject_id": subject, "time": time, "code": np.array(["active", "inert"])[code]}
    )
    folder = tmp_path_factory.mktemp("confounded")
    run = clef.fit(prepare(folder, events=events, conditions=conditions), out=folder / "run")
    return run, events.filter(pl.col("time") <= 4), conditions


def test_give_recovers_an_effect_whose_crude_association_has_the_wrong_sign(confounded):
    run, history, conditions = confounded
    before = conditions.filter(pl.col("time") < 4)
    plans = {"now": "give active@+0", "later": "give active@+2", "inert": "give inert@+0"}
    summary = run.edit(history, ["+1", "+2", "+3", "+4"], conditions=before, plans=plans).summary

    def effect(plan, variable):
        return summary.filter(plan=plan, variable=variable)["difference"].to_numpy()

    np.testing.assert_allclose(effect("now", "sugar") / EFFECT, [1, 1, 0, 0], atol=0.2)
    np.testing.assert_allclose(effect("later", "sugar") / EFFECT, [0, 0, 1, 1], atol=0.2)
    assert np.abs(effect("inert", "sugar") / EFFECT).max() < 0.1
    assert np.abs(effect("now", "salt") / 2).max() < 0.1 * abs(EFFECT) / 35

    first = summary.filter(variable="sugar", at="+1")
    assert first.filter(plan="now")["upper"].item() < 0
    assert (
        first.filter(plan="inert")["lower"].item() < 0 < first.filter(plan="inert")["upper"].item()
    )


def test_withholding_undoes_the_doses_from_its_time_on(confounded):
    run, history, conditions = confounded
    table = run.edit(history, [5], conditions=conditions, withhold="active@4").table
    treated = conditions.filter(time=4, code="active")["subject_id"].implode()
    sugar, was_treated = table.filter(variable="sugar"), pl.col("subject_id").is_in(treated)
    assert sugar.filter(was_treated)["difference"].mean() == pytest.approx(-EFFECT, rel=0.2)
    assert (sugar.filter(~was_treated)["difference"] == 0).all()


def test_a_subject_unlike_all_recipients_is_reported(confounded):
    run, _, _ = confounded
    usual, low = (
        pl.DataFrame({"subject_id": 0, "time": [0, 1], "sugar": value}) for value in (220.0, 20.0)
    )
    assert not run.edit(usual, "+1", give="active@+0").cautions
    cautions = run.edit(low, "+1", give="active@+0").cautions
    assert any("unlike all who received 'active'" in caution for caution in cautions)


def test_a_larger_dose_has_a_larger_effect(run, ward):
    plans = [clef.Give("insulin", "+0", dose) for dose in (5, 10, 20)]
    summary = run.edit(ward.events, "+2", plans=plans).summary.filter(variable="glucose")
    assert summary["plan"].to_list() == [f"give insulin@+0={dose}" for dose in (5, 10, 20)]
    assert 0 > summary["difference"][0] > summary["difference"][1] > summary["difference"][2]


def test_the_table_has_the_documented_columns_and_names_plans_only_when_comparing(run, ward):
    columns = ["subject_id", "time", "variable", "factual", "edited", "difference", "concept"]
    columns += ["factual_lower", "factual_upper", "edited_lower", "edited_upper"]
    assert run.edit(ward.events, "+2", give="insulin@+0").table.columns == columns
    compared = run.edit(ward.events, "+2", plans=["give insulin@+0", "scale glucose=2"]).table
    assert compared.columns == [*columns, "plan"]


def test_an_edit_with_no_time_starts_at_the_last_measurement_before_the_first_query(run, ward):
    events = ward.events.filter(subject_id=0)
    start = events.filter(pl.col("time") < 6.5)["time"].max()
    timed = run.edit(events, [6.5, 12], scale=clef.Scale("glucose", 2, start)).table
    assert run.edit(events, [6.5, 12], scale="glucose=2").table.equals(timed)


def test_a_code_with_few_training_subjects_is_reported(ward, prepare, tmp_path):
    rare = ward.conditions.with_columns(
        code=pl.when(pl.col("subject_id") < 20).then(pl.lit("rare")).otherwise("code")
    )
    run = clef.fit(
        prepare(tmp_path, events=ward.events, conditions=rare), out=tmp_path / "run", max_steps=5
    )
    cautions = run.edit(ward.events, "+1", give="rare@+0").cautions
    assert any("training subjects had 'rare'" in caution for caution in cautions)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"give": "insuln@+0"}, "nearest are 'drug//insulin'"),
        ({"give": "drug//insulim@+0"}, "nearest are 'drug//insulin'"),
        ({"give": "insulin=lots"}, r"CODE@TIME.*insulin@\+0"),
        ({"give": "insulin@"}, "CODE@TIME"),
        ({"give": "@3"}, "CODE@TIME"),
        ({"give": "insulin@soon"}, "Can't read the time 'soon'"),
        ({"give": "insulin@3=lots"}, "must be a number, 0 or more"),
        ({"give": "insulin@3=-2"}, "must be a number, 0 or more"),
        ({"withhold": "salin"}, "nearest are 'drug//saline'"),
        ({"scale": "glucos=0.5"}, "nearest are 'glucose'"),
        ({"scale": "glucose"}, "VARIABLE=FACTOR"),
        ({"scale": "glucose=-1"}, "must be a number, 0 or more"),
        ({"scale": "glucose=nan"}, "must be a number, 0 or more"),
        ({"scale": "glucose=half"}, "must be a number, 0 or more"),
        ({"only": "balanse"}, "nearest are 'balance'"),
        ({"plans": "take insulin@+0"}, "give, withhold, scale or hold"),
    ],
    ids=str,
)
def test_a_mistaken_edit_gets_a_message_with_the_valid_choices(run, ward, edits, message):
    with pytest.raises(clef.ClefError, match=message):
        run.edit(ward.events, "+2", **edits)


def test_a_code_given_with_no_time_starts_at_the_last_measurement(run, ward):
    untimed, now = (run.edit(ward.events, "+2", give=text) for text in ("insulin", "insulin@+0"))
    assert untimed.table.equals(now.table)
    assert untimed.table["difference"].abs().max() > 0


def test_a_held_variable_keeps_its_level_from_its_time_on_and_the_rest_is_a_guess(confounded):
    run, history, _ = confounded
    asked = history.filter(pl.col("subject_id") < 40)
    edited = run.edit(asked, [5, 8], hold="sugar@5=260")
    early, late = edited.table.partition_by("time")
    assert (early["difference"] == 0).all()
    assert set(late.filter(variable="sugar")["edited_lower"]) == {260}
    # Both follow severity, so the forecaster takes high sugar as a sign of high salt.
    salt = edited.summary.filter(variable="salt", at="8").row(0, named=True)
    assert salt["difference"] > 0.1 and (salt["verdict"], salt["lower"]) == ("guess", None)
    with pytest.raises(clef.ClefError, match="both a rule and a hold"):
        run.edit(asked, [8], hold="sugar=260", rule="give active when sugar>200 every 1")
