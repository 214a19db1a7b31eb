from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

from clef import seqcf
from clef.errors import ClefError
from clef.report.study import trial_report
from inputs import survival
from tasks import seqcf_real

STUDY = survival.STUDY
DEATH = STUDY.changed(taxonomy={})  # and no concepts


def ask(events, subjects=None, study=STUDY, grace=0, horizon=365, **options):
    return seqcf.trial(
        events, subjects, study, treat="Drug", grace=grace, horizon=horizon, **options
    )


def timed(**times):
    """Events from an array of times for each code, infinite where it never comes."""
    count = len(next(iter(times.values())))
    return pl.concat(
        pl.DataFrame({"subject_id": range(count), "time": time.astype(float)})
        .with_columns(code=pl.lit(code.replace("_", " ")))
        .filter(pl.col("time").is_finite())
        for code, time in ({"enrolled": np.zeros(count)} | times).items()
    )


def share(rng, chance, time, count):
    return np.where(rng.random(count) < chance, time, np.inf)


def assert_holds(found, truth):
    """Within three standard errors."""
    row = found.at_horizon
    assert abs(row["difference"] - truth) < 0.77 * (row["upper"] - row["lower"])


@pytest.fixture(scope="module")
def records():
    return survival.records(survival.WORLDS["worsening"], 1_500, 0.3, 0)


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
def test_with_nothing_to_adjust_for_the_curves_and_errors_are_kaplan_meiers():
    rng = np.random.default_rng(0)
    death, lost = np.ceil(rng.exponential([[30], [60]], (2, 4_000)))
    drug = share(rng, 0.4, 0, 4_000)
    found = ask(timed(Drug=drug, death=death, last_seen=lost), study=DEATH, horizon=40).table
    for arm, members in (("treated", drug == 0), ("untreated", drug > 0)):
        sample = stats.CensoredData.right_censored(
            np.minimum(death, lost)[members], (lost < death)[members]
        )
        curve = stats.ecdf(sample).cdf
        for column in (arm, f"naive_{arm}"):
            np.testing.assert_allclose(found[column], curve.evaluate(found["time"]), atol=1e-9)
        greenwood = [float(bound.evaluate(40)) for bound in curve.confidence_interval()]
        assert found[f"{arm}_lower", f"{arm}_upper"].row(-1) == pytest.approx(greenwood, abs=0.002)


@pytest.mark.parametrize("name", survival.WORLDS)
def test_the_true_difference_is_found_where_the_naive_one_is_wrong(name):
    world = survival.WORLDS[name]
    found = ask(*survival.records(world, 30_000, 0.3, 1), grace=world.grace)
    truth, row = survival.true_difference(world, 0.3, 200_000), found.at_horizon
    assert_holds(found, truth)
    assert abs(row["naive_treated"] - row["naive_untreated"] - truth) > 0.03
    assert row["upper"] - row["lower"] < 0.03
    assert found.balance["before"].abs().max() > 0.2
    assert found.evidence["imbalance"] < 0.06


def test_a_confounder_that_arises_in_the_grace_period_must_be_in_the_study():
    world = survival.WORLDS["worsening"]
    unaware = STUDY.changed(taxonomy={"immutable": ["Diabetes"]})
    found = ask(*survival.records(world, 10_000, 0.3, 1), unaware, grace=30)
    assert found.at_horizon["lower"] > survival.true_difference(world, 0.3, 200_000) + 0.02


def test_a_labs_latest_result_is_adjusted_for_and_no_result_is_not_a_normal_one():
    rng, count = np.random.default_rng(0), 12_000
    kind = rng.integers(0, 4, count)  # never tested, normal, high and then normal, high
    frail = np.isin(kind, [0, 3])
    events = timed(
        Drug=share(rng, np.where(frail, 0.6, 0.2), 3, count),
        death=3 + rng.exponential(np.where(frail, 200, 900)),
    )
    tests = pl.concat(
        pl.DataFrame({"subject_id": np.flatnonzero(tested)}).with_columns(
            time=time, code=pl.lit("lactate"), value=value
        )
        for tested, time, value in ((kind > 1, 1.0, 5.0), (np.isin(kind, [1, 2]), 2.0, 1.0))
    )
    found = ask([events, tests], study=DEATH.changed(concepts={"Lactate_H": {"above": 2}}), grace=5)
    assert_holds(found, 0)
    assert found.at_horizon["naive_treated"] - found.at_horizon["naive_untreated"] > 0.15


def test_a_diagnosis_entered_after_its_treatment_is_an_indication_within_the_baseline_window():
    rng, count = np.random.default_rng(0), 6_000
    septic = rng.random(count) < 0.3
    events = timed(
        Drug=share(rng, np.where(septic, 0.7, 0.2), 0, count),
        Shock=np.where(septic, 0.2, np.inf),
        death=1 + rng.exponential(np.where(septic, 200, 900)),
    )
    assert ask(events).evidence["verdict"] == "raises"
    assert_holds(ask(events, study=STUDY.changed(baseline_days=0.25)), 0)


def test_censoring_of_the_frail_does_not_lower_the_risk():
    rng, count = np.random.default_rng(0), 20_000
    frail = rng.random(count) < 0.5
    scale = np.where(frail, 200, 2_000)
    death, lost = rng.exponential(scale), rng.exponential(scale)
    events = timed(Drug=share(rng, 0.5, 0, count), death=death, last_seen=lost)
    row = ask(events, pl.DataFrame({"subject_id": range(count), "frail": frail})).at_horizon
    assert (row["treated"], row["untreated"]) == pytest.approx(
        [(death <= 365).mean()] * 2, abs=0.02
    )
    assert row["naive_treated"] < row["treated"] - 0.05


def test_late_entrants_are_censored_when_the_records_stop():
    rng, count = np.random.default_rng(0), 8_000
    entry, survives = rng.uniform(0, 700, count), rng.exponential(500, count)
    events = timed(enrolled=entry, Drug=share(rng, 0.5, entry, count), death=entry + survives)
    row = ask(events.filter(pl.col("time") <= 700)).at_horizon
    assert row["untreated"] == pytest.approx(1 - np.exp(-365 / 500), abs=0.025)


def test_the_flow_accounts_for_every_subject():
    never = np.inf
    found = ask(
        timed(
            enrolled=np.array([never, 0, 0, 0, 0, 0, 0, 0, 0]),
            Drug=np.array([5, never, -1, never, 10, 11, never, never, 20]),
            death=np.array([never, 0, never, never, 50, never, 4, 400, 30]),
            last_seen=np.array([never, never, never, 0, never, 90, never, never, 15]),
        ),
        grace=10,
    )
    assert found.flow["lost"].to_list() == [0, 1, 1, 1, 1]
    assert found.groups.drop("group").rows() == [
        (1, 1, 0, 0),
        (1, 1, 0, 0),
        (1, 0, 0, 1),
        (2, 0, 0, 1),
    ]


def test_order_and_the_unit_of_time_change_nothing(records):
    events, subjects = records
    events = events.with_columns((pl.col("time") * 24).ceil())
    hours = ask(events, subjects, STUDY.changed(time_unit="hours"), grace=30)
    dates = pl.lit(datetime(2020, 1, 1)) + pl.duration(hours=pl.col("time").cast(pl.Int64))
    dated = events.with_columns(time=dates).sample(fraction=1, shuffle=True, seed=0)
    assert_frame_equal(ask(dated, subjects.reverse(), grace=30).table, hours.table)


def test_what_follows_the_grace_period_is_not_adjusted_for(records):
    events, subjects = records
    deaths = events.filter(code="death")
    prodrome = deaths.with_columns(time=(pl.col("time") - 1).clip(31), code=pl.lit("Shock"))
    with_it = ask(pl.concat([events, prodrome]), subjects, grace=30)
    assert_frame_equal(with_it.table, ask(*records, grace=30).table)


def test_where_gives_the_trial_of_those_patients_alone(records):
    events, subjects = records
    men = subjects.filter(pl.col("age") >= 50, sex="male")
    chosen = ask(*records, grace=30, where="sex=male and age>=50")
    alone = ask(events.join(men, on="subject_id", how="semi"), men, grace=30)
    assert_frame_equal(chosen.table, alone.table)


@pytest.mark.parametrize("seed", range(10))
def test_any_small_trial_gives_ordered_risks_or_a_reason(seed):
    rng = np.random.default_rng(seed)
    world = list(survival.WORLDS.values())[seed % len(survival.WORLDS)]
    tables = survival.records(world, rng.integers(40, 400), rng.uniform(0.05, 0.95), seed)
    found = ask(*tables, grace=world.grace, horizon=rng.choice([90, 365, 700]))
    if found.evidence["verdict"] == "cannot be estimated":
        assert found.evidence["caution"]
        assert not found.table["difference"].count()
        return
    assert found.table["time"][0, -1].to_list() == [0, found.horizon]
    assert found.table.select(pl.col("difference").is_between("lower", "upper").all()).item()
    for arm in ("treated", "untreated"):
        assert found.table[arm].is_between(0, 1).all()
        assert found.table[arm].is_sorted()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda t: {"Drug": np.where(np.arange(600) < 1, 0, np.inf)}, "too few treated patients"),
        (lambda t: {"Drug": np.full(600, np.inf)}, "too few treated patients"),
        (lambda t: {"death": np.where(np.arange(600) < 4, 9, np.inf)}, "too few events"),
        (lambda t: {"last_seen": np.linspace(100, 200, 600)}, "shorten the horizon"),
        (lambda t: {"Diabetes": t["Drug"] - 20}, "nobody comparable.*Diabetes"),
        (lambda t: {"Drug": np.full(600, 30)}, "went untreated through the grace period"),
    ],
)
def test_without_support_there_is_a_reason_and_no_estimate(change, reason, tmp_path):
    rng = np.random.default_rng(0)
    times = {"Drug": share(rng, 0.5, 0, 600), "death": rng.exponential(300, 600)}
    found = ask(timed(**times | change(times)), grace=30)
    assert pl.Series([found.evidence["caution"]]).str.contains(reason).item()
    assert found.evidence["verdict"] == "cannot be estimated"
    assert not any(found.table[name].count() for name in ("treated", "difference", "lower"))
    if "Diabetes" in reason:
        trial_report(found, tmp_path / "trial.html")
        assert "cannot be estimated" in (tmp_path / "trial.html").read_text()


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"treat": "Drgu"}, "no concept of the study.*Nearest.*Drug"),
        ({"treat": "diabetes"}, "immutable.*Drug"),
        ({"grace": -1}, "--grace is -1"),
        ({"grace": 400}, "up to the horizon"),
        ({"horizon": float("nan")}, "--horizon is nan"),
        ({"where": "sex=M"}, "female, male"),
    ],
)
def test_a_faulty_question_is_refused(records, question, message):
    with pytest.raises(ClefError, match=message):
        seqcf.trial(*records, STUDY, **{"treat": "Drug", "grace": 0, "horizon": 365} | question)


def test_real_records_give_their_known_answers(real_data):
    colon, thinned, heart, *shams = seqcf_real.measure_trials(None, thinnings=8, shams=1)
    assert colon["naive"] == pytest.approx(0.366 - 0.474, abs=0.001)
    assert (colon["difference"], thinned["difference"]) == pytest.approx([-0.108] * 2, abs=0.04)
    assert thinned["naive"] > -0.03
    assert heart["naive"] == pytest.approx(0.56 - 0.93, abs=0.01)
    assert heart["naive"] / 2 < heart["difference"] < 0 < heart["upper"]
    assert all(each["lower"] < 0 < each["upper"] for each in shams)
