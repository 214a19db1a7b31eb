"""`risk`, samples and roll-outs, against each other and against a process with known chances."""

import json
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import clef

STEPS, PERSISTENCE, CORRELATION = 12, 0.8, 0.7


def simulate(subjects, seed):
    """x and y are correlated autoregressions, and score is x as a whole number up to 15.

    Usual care gives a drug to everyone in turn, half a step on, and it adds 3 to the next level.
    """
    rng = np.random.default_rng(seed)
    shocks = rng.multivariate_normal(
        [0, 0], [[1, CORRELATION], [CORRELATION, 1]], (subjects, STEPS)
    )
    shocks[:, 0] /= np.sqrt(1 - PERSISTENCE**2)
    for step in range(1, STEPS):
        shocks[:, step] += PERSISTENCE * shocks[:, step - 1]
    treated = rng.random((subjects, STEPS)) < 0.7
    subject, time = np.divmod(np.arange(subjects * STEPS), STEPS)
    x, y = shocks.reshape(-1, 2).T
    level = (10 + 3 * np.roll(treated, 1, axis=1)).ravel() + rng.normal(0, 0.3, len(x))
    columns = {"x": x, "y": y, "score": (14 + x).round().clip(3, 15), "level": level}
    events = pl.DataFrame({"subject_id": subject, "time": time} | columns)
    given = events.filter(treated.ravel()).select(
        "subject_id", pl.col("time") + 0.5, code=pl.lit("drug")
    )
    ages = pl.DataFrame({"subject_id": range(subjects), "age": rng.integers(20, 90, subjects)})
    return {"events": events, "conditions": given, "subjects": ages}


@pytest.fixture(scope="module")
def known(prepare, tmp_path_factory):
    folder, new = tmp_path_factory.mktemp("known"), simulate(300, seed=1)
    run = clef.fit(
        prepare(folder, **simulate(1200, 0)),
        out=folder / "run",
        max_steps=600,  # the score, which has a ceiling, is the slowest to learn
        members=1,
        width=32,
        layers=1,
    )
    past = {name: new[name].filter(pl.col("time") <= 5) for name in ("events", "conditions")}
    past["subjects"] = new["subjects"]
    return SimpleNamespace(
        run=run, past=past, events=new["events"], last=past["events"].filter(time=5)
    )


def few(tables, *subjects):
    return {name: t.filter(pl.col("subject_id").is_in(subjects)) for name, t in tables.items()}


def test_chances_are_those_of_the_process(known):
    table = known.run.risk(**known.past, at=[6, 8], event="x>1").table
    assert table.columns == ["subject_id", "time", "event", "chance", "chance_so_far"]
    for ahead in (1, 3):
        deviation = np.sqrt((PERSISTENCE ** (2 * np.arange(ahead))).sum())
        truth = stats.norm.sf(1, PERSISTENCE**ahead * known.last["x"], deviation)
        assert np.abs(table.filter(time=5 + ahead)["chance"] - truth).mean() < 0.04


@pytest.mark.parametrize("event", ["x>1", "x>0 and y>0", "x<-1 or y<-1", "score=15"])
def test_the_chance_so_far_is_that_of_the_processes_own_paths(known, event):
    rng, paths = np.random.default_rng(0), np.tile(known.last["x", "y"].to_numpy(), (3000, 1, 1))
    happened = np.zeros(paths.shape[:2], dtype=bool)
    for _ in range(5):
        shocks = rng.multivariate_normal(
            [0, 0], [[1, CORRELATION], [CORRELATION, 1]], happened.shape
        )
        paths = PERSISTENCE * paths + shocks
        x, y = np.moveaxis(paths, 2, 0)
        ways = {"x>1": x > 1, "x>0": (x > 0) & (y > 0), "x<-": (x < -1) | (y < -1), "sco": x > 0.5}
        happened |= ways[event[:3]]
    table = known.run.risk(**known.past, at=range(6, 11), event=event).table
    errors = table.filter(time=10)["chance_so_far"].to_numpy() - happened.mean(0)
    assert abs(errors.mean()) < 0.04 and np.abs(errors).mean() < 0.06
    assert (table["chance_so_far"] >= table["chance"]).all()
    assert table.select((pl.col("chance_so_far").diff().over("subject_id") >= 0).all()).item()


def test_samples_chances_and_summaries_come_from_one_distribution(known):
    asked = few(known.past, 0) | {"at": [6, 8]}
    samples = known.run.predict(**asked, samples=20_000).table
    assert samples.columns == ["subject_id", "time", "variable", "sample", "value"]
    value = pl.col("value")
    found = samples.group_by("time", "variable", maintain_order=True).agg(
        value.median(), lower=value.quantile(0.05), upper=value.quantile(0.95), mean=value.mean()
    )
    summary = known.run.predict(**asked).table.select(found.columns)
    for is_score, tolerance in [(False, 0.08), (True, 1)]:  # a score's end may fall either way
        rows = (pl.col("variable") == "score") == is_score
        assert_frame_equal(found.filter(rows), summary.filter(rows), abs_tol=tolerance)
    wide = samples.pivot("variable", index=["time", "sample"], values="value")
    assert set(wide["score"]) <= set(range(3, 16))
    wide = wide.with_columns(happens=(pl.col("x") > 0) & (pl.col("y") > 0))
    risk = known.run.risk(**asked, event="x>0 and y>0").table
    assert risk["chance"][0] == pytest.approx(wide.filter(time=6)["happens"].mean(), abs=0.025)
    ever = wide.group_by("sample").agg(pl.col("happens").any())["happens"].mean()
    assert risk["chance_so_far"][1] == pytest.approx(ever, abs=0.03)
    assert np.corrcoef(wide["x"], wide["y"])[0, 1] == pytest.approx(CORRELATION, abs=0.1)


@pytest.mark.parametrize("question", ["samples", "risk", "rollout"])
def test_sampled_answers_depend_on_the_seed_and_not_on_other_subjects_or_later_queries(
    known, question
):
    def ask(subjects, at=(6, 7, 8), seed=0):
        asked = few(known.past, *subjects) | {"at": at, "seed": seed}
        if question == "risk":
            result = known.run.risk(**asked, event=["x>0 and y<1", "x>last"])
        elif question == "rollout":
            result = known.run.edit(**asked, rollout=True)
        else:
            result = known.run.predict(**asked, samples=5)
        return result.table.filter(
            pl.col("time") <= 7,
            subject_id=3,
        ).filter(pl.col("^variable|event$") != "score")

    assert_frame_equal(ask([3]), ask([1, 3, 4], at=(7, 6)), rel_tol=1e-3, abs_tol=2e-3)
    assert not ask([3]).equals(ask([3], seed=1))


def test_a_rollout_is_as_uncertain_as_the_process(known):
    table = known.run.edit(**few(known.past, *range(40)), at=range(6, 11), rollout=True).table
    x = table.filter(variable="x").group_by("time", maintain_order=True)
    widths = x.agg((pl.col("factual_upper") - pl.col("factual_lower")).mean())["factual_upper"]
    truth = 2 * 1.645 * np.sqrt(np.cumsum(PERSISTENCE ** (2 * np.arange(5))))
    np.testing.assert_allclose(widths, truth, rtol=0.08)


def test_a_forecast_is_for_usual_care_and_a_what_if_for_the_listed_conditions_alone(known):
    def level(table, column):
        return table.filter(variable="level")[column].mean()

    forecast = known.run.predict(**known.past, at=8).table
    assert level(forecast, "value") == pytest.approx(13, abs=0.6)
    assert level(forecast, "mean") == pytest.approx(10 + 0.7 * 3, abs=0.4)
    assert level(forecast, "lower") < 10.3
    assert level(known.run.edit(**known.past, at=8).table, "factual") == pytest.approx(10, abs=0.4)


def test_an_edit_moves_the_chances_only_after_its_time(known):
    asked = few(known.past, 0, 1, 2) | {"at": [6, 7], "event": "level>11.5"}
    table = known.run.risk(**asked, give="drug@6.5").table
    before, after = table.filter(time=6), table.filter(time=7)
    assert before["edited_chance"].equals(before["factual_chance"])
    assert after["factual_chance_so_far"].max() < 0.15 and after["edited_chance"].min() > 0.85
    plans = known.run.risk(**asked, plans={"none": [], "later": "give drug@6.5"})
    assert_frame_equal(plans.table.filter(plan="later").drop("plan"), table)
    same = plans.table.filter(plan="none")
    assert same["edited_chance_so_far"].equals(same["factual_chance_so_far"])
    assert plans.summary["plan"].to_list() == ["none"] * 2 + ["later"] * 2


def test_an_event_on_a_last_value_has_no_chance_without_one(known):
    asked = few(known.past, 0, 1)
    asked["events"] = asked["events"].with_columns(x=pl.when(pl.col("subject_id") == 0).then("x"))
    risk = known.run.risk(**asked, at=[6, 7], event=["x>last+1", "y>500"])
    assert risk.table.filter(event="x>last+1")["chance_so_far"].is_null().to_list() == [0, 0, 1, 1]
    assert risk.summary["subjects"].to_list() == [1, 1, 2, 2]
    assert "no chance at 2 of 4 queries" in risk.cautions[0]
    assert "500 is far from the usual y" in risk.cautions[1]


def test_evaluate_scores_events_as_scikit_learn_does_and_by_subgroup(known):
    from sklearn.metrics import brier_score_loss, roc_auc_score

    scores, data = known.run.evaluate(warmup=6, event="x>last+1", by="AGE"), known.run.dataset()
    test = few(simulate(1200, 0), *data.subjects.filter(split="test")["subject_id"])
    past = test | {
        name: test[name].filter(pl.col("time") <= 5) for name in ("events", "conditions")
    }
    chance = known.run.risk(**past, at=range(6, STEPS), event="x>last+1").table["chance"]
    rise = pl.col("x") - pl.col("x").filter(time=5).first().over("subject_id")
    happened = test["events"].with_columns(rise).filter(pl.col("time") > 5)["x"] > 1
    overall, *groups = scores.events.to_dicts()
    assert overall["brier"] == pytest.approx(brier_score_loss(happened, chance), rel=1e-3)
    assert overall["auroc"] == pytest.approx(roc_auc_score(happened, chance), rel=1e-3)
    assert sum(group["targets"] for group in groups) == overall["targets"] == len(happened)
    assert scores.calibration["targets"].sum() == len(happened)
    assert scores.subgroups["subgroup"][0].startswith("20 to ")
    assert scores.subgroups["subjects"].sum() == scores.subjects
    ours, last, _ = scores.summary.to_dicts()
    assert last["crps"] == last["mae"] and 0.65 < ours["crps"] / ours["mae"] < 0.78
    for row in (ours, scores.usual_care.row(0, named=True)):
        assert row["coverage_with_ties"] == pytest.approx(0.9, abs=0.03)
    assert scores.usual_care["mae"][0] > ours["mae"]


def test_the_commands_write_tables_pictures_and_json(known, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in few(known.past, 0, 1).items():
        table.write_csv(f"{name}.csv")
    asked = [known.run.path, "events.csv", "--conditions", "conditions.csv", "--at", "+1,+2"]
    risk = ["risk", *asked, "--event", "x>1", "--out", "risk.csv", "--plot", "risk.svg"]
    assert "by then" in command(*risk).out
    printed = json.loads(command(*risk, "--give", "drug@+0", "--json").out)
    written = pl.read_csv("risk.csv").filter(time=7)["edited_chance"].mean()
    assert printed["summary"][1]["edited_chance"] == pytest.approx(written)
    assert "give drug@+0" in (tmp_path / "risk.svg").read_text()
    assert (
        command("predict", *asked, "--samples", 3, "--out", "s.csv", "--plot", "s.svg").status == 0
    )
    assert pl.read_csv("s.csv").height == 2 * 2 * 4 * 3
    assert "1 or more" in command("predict", *asked, "--samples", 0, "--out", "s.csv").err
    scored = command("evaluate", known.run.path, "--event", "x>1", "--by", "age", "--plot", "c.svg")
    assert all(word in scored.out for word in ("Brier", "CRPS", "usual care", "20 to"))
    assert "Forecast chance" in (tmp_path / "c.svg").read_text()
    assert "nearest are" in command("evaluate", known.run.path, "--by", "aeg").err
