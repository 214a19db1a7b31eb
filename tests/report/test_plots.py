from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import clef
from clef.plots.style import to_svg
from clef.plots.trajectory import plot_cohort
from clef.report.excerpt import Excerpt

HOURS = ["+2", "+4", "+6", "+12"]


@pytest.fixture(scope="module")
def stays(icu_run):
    return Excerpt.sample(icu_run.dataset(), "test", 6, icu_run.variables)


def lines_of(panel):
    return {line.get_label(): line for line in panel.lines}


def test_a_subjects_plot_draws_the_rows_of_its_table(icu_run, stays):
    known = stays.first_steps(5)
    edited = icu_run.edit(
        at=HOURS, plans={"_early": "give insulin@+0", "late": "scale glucose@+4=2"}, **known.tables
    )
    subject = edited.request.ids[3]
    figure = edited.plot(subject, ["glucose"])
    lines, rows = (
        lines_of(figure.axes[0]),
        edited.table.filter(subject_id=subject, variable="glucose"),
    )
    for plan in ("_early", "late"):
        assert lines[plan].get_xydata() == pytest.approx(
            rows.filter(plan=plan)["time", "edited"].to_numpy()
        )
    assert lines["factual"].get_ydata() == pytest.approx(rows["factual"][:4].to_numpy())
    history = known.events.filter(subject_id=subject, variable="glucose")
    assert lines["measured"].get_xydata() == pytest.approx(history["time", "value"].to_numpy())
    assert {"_early", "late"} <= {text.get_text() for text in figure.legends[0].texts}


def test_long_plans_that_differ_in_the_middle_each_have_their_whole_name(icu_run, stays):
    plans = [
        f"give antibiotic@+0; give fluid bolus@+0; give insulin@+0={dose}; "
        "give potassium chloride@+0; give antibiotic@+12; give fluid bolus@+12"
        for dose in (4, 8)
    ]
    edited = icu_run.edit(at=HOURS, plans=plans, **stays.first_steps(5).tables)
    legend = edited.plot(edited.request.ids[0], ["glucose"]).legends[0]
    assert set(plans) <= {" ".join(text.get_text().split()) for text in legend.texts}


def test_a_single_query_shows_its_interval_as_a_bar(icu_run, stays):
    forecast = icu_run.predict(at="+6", **stays.tables)
    [bar] = forecast.plot(variables=["wbc"]).axes[0].collections[0].get_segments()
    row = forecast.table.filter(variable="wbc").row(0, named=True)
    assert bar[:, 1] == pytest.approx([row["lower"], row["upper"]])


def test_measurements_that_an_edit_ignores_are_set_apart(icu_run, stays):
    edited = icu_run.edit(at=[30, 40], give="insulin@20", **stays.tables)
    lines = lines_of(edited.plot(edited.request.ids[0], ["glucose"]).axes[0])
    assert (
        lines["measured"].get_xdata().max()
        <= 20
        < lines["measured later, not used"].get_xdata().min()
    )


def test_hundreds_of_codes_take_a_few_rows_and_none_is_lost(icu_run, stays):
    subject = stays.subjects["subject_id"][0]
    times = np.linspace(1, 20, 300)
    many = pl.DataFrame(
        {"subject_id": subject, "time": times, "code": [f"c{n}" for n in range(300)]}
    )
    strip = (
        icu_run.predict(at="+6", **replace(stays, conditions=many).tables).plot(subject).axes[-1]
    )
    assert [label.get_text() for label in strip.get_yticklabels()][5:] == ["295 other codes"]
    assert sorted(x for line in strip.lines for x in line.get_xdata()) == pytest.approx(times)


def test_timestamps_are_drawn_as_dates_and_odd_codes_as_typed(clinic_run):
    visits = Excerpt.sample(clinic_run.dataset(), "val", 1, clinic_run.variables)
    figure = clinic_run.edit(at="+1d", plans={"$_$": "scale wbc=2"}, **visits.tables).plot()
    assert lines_of(figure.axes[0])["factual"].get_xdata().tolist() == [datetime(2024, 3, 15)]
    assert "$_$" in to_svg(figure)


def test_a_cohorts_plot_draws_its_summary_in_order_of_time(icu_run, stays):
    edited = icu_run.edit(at=HOURS[::-1], give="insulin@+0", **stays.tables)
    panel = edited.plot(variables=["glucose"]).axes[0]
    assert [label.get_text() for label in panel.get_xticklabels()] == HOURS
    expected = edited.summary.filter(variable="glucose")["difference"].to_numpy()
    assert lines_of(panel)["give insulin@+0"].get_ydata() == pytest.approx(expected)


@pytest.mark.parametrize("lower", [-2.0, None])
def test_a_cohorts_plot_names_intervals_only_where_it_has_some(lower):
    row = {"plan": "a", "variable": "Sparc", "at": "4", "x": 4.0, "difference": -1.0}
    bound = pl.lit(lower, pl.Float64)
    summary = pl.DataFrame([row]).with_columns(lower=bound, upper=bound + 2)
    title = plot_cohort(summary, ["Sparc"], 10, {}).get_suptitle()
    assert ("intervals" in title) == (lower is not None)


@pytest.mark.parametrize(("at", "arrows"), [("+6", 2), ("+5000", 1)])
def test_a_plan_has_no_path_where_its_effect_cannot_be_estimated(icu_run, stays, at, arrows):
    first = stays.events.filter(subject_id=stays.subjects["subject_id"][0])
    edited = icu_run.edit(first, at, give="insulin@+0", only="glucose")
    assert len(edited.plot_paths().axes[0].texts) == arrows


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"subject": "nobody"}, "no subject 'nobody'"),
        ({"variables": ["glucoze"]}, "nearest are 'glucose'"),
        ({"variables": ["glucose"] * 25}, "up to 24 variables"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(icu_run, stays, asked, message):
    with pytest.raises(clef.ClefError, match=message):
        icu_run.predict(at="+6", **stays.tables).plot(**asked)


def test_scores_are_named_for_a_few_variables_and_a_distribution_for_many(icu_run):
    scores = icu_run.evaluate()
    panel = scores.plot().axes[0]
    names = [label.get_text() for label in panel.get_yticklabels()]
    expected = dict(scores.variables.filter(model="clef")["variable", "relative_mae"].rows())
    assert dict(zip(names, panel.lines[0].get_xdata(), strict=True)) == expected

    copies = pl.DataFrame({"copy": range(200)})
    genes = scores.variables.join(copies, how="cross").with_columns(
        variable=pl.format("{}{}", "variable", "copy")
    )
    figure = replace(scores, variables=genes).plot()
    assert "1,400 variables" in figure.axes[0].get_ylabel()
    assert figure.get_figheight() < 8
