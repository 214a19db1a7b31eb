"""A run's views in real Chromium, against a real `clef lab`."""

import json
import re
import shlex
from io import BytesIO
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from polars.testing import assert_frame_equal

from .driver import LONG_CODES, MARKUP, RARE, UNSEEN, assert_shows, overlap

CHARTS = ".panel h3"


def row_of(variable, curve):
    return f".comparison [data-variable='{variable}'] [data-curve={curve}]"


def test_plans_show_the_numbers_of_their_table_and_command_straight_after_typing(lab, command):
    lab.pick("Subject", "7").pick("Treatment", "insul").press("Add a plan").press("Scale glucose")
    lab.control("Slide the factor for glucose").press("ArrowRight")
    lab.control("Slide the time to give insulin").press("ArrowRight")
    lab.choose("Read at", "+6 hours")
    table = lab.type("Dose of insulin", "9").agreed("futures", "futures.csv")
    assert table["plan"].unique().sort().to_list() == ["give insulin@+1=9", "scale glucose@+0=0.55"]

    changes = lab.table("futures", "changes.csv")
    printed = command(*shlex.split(lab.command("futures"))[1:], "--json").out
    summary = pl.DataFrame(json.loads(printed)["summary"])
    assert_frame_equal(changes.drop("at"), summary.drop("at"), check_dtypes=False)
    for letter, plan in zip(
        "AB", table.filter(variable="glucose").partition_by("plan"), strict=True
    ):
        values = plan.row(5, named=True)
        for curve, arm in [("factual", "factual"), (letter, "edited")]:
            ends = (values[arm + end] for end in ("", "_lower", "_upper"))
            assert_shows(lab.text(f"{row_of('glucose', curve)} .value"), *ends)
    drug = changes.filter(variable="glucose").row(5, named=True)
    assert drug["verdict"] == "lowers"
    for place in (
        row_of("glucose", "A") + " .change",
        ".panel[data-variable=glucose] [data-plan=A]",
    ):
        assert_shows(lab.text(place), drug["difference"], drug["lower"], drug["upper"])
    assert lab.text(f"{row_of('glucose', 'A')} .verdict") == "lowers"
    assert lab.texts(".finding .verdict:first-child") == ["lowers glucose"] * 2


def test_a_chart_draws_the_tables_values_at_their_times(lab):
    lab.pick("Treatment", "insulin")
    table = lab.table("futures", "futures.csv").filter(variable="glucose")
    chart = lab.page.locator(".panel[data-variable=glucose] .chart")
    path = chart.locator("path[stroke='#D55E00']").get_attribute("d").removesuffix("h.01")
    drawn = np.array(re.findall(r"[-\d.]+", path), dtype=float).reshape(-1, 2)
    for column, (axis, side) in enumerate([("x", "left"), ("y", "top")]):
        ticks = chart.locator(f".{axis}-ticks span").evaluate_all(
            f"ticks => ticks.slice(-2).map((t) => [parseFloat(t.style.{side}), +t.textContent])"
        )
        read_off = np.polyval(np.polyfit(*np.transpose(ticks), 1), drawn[:, column])
        expected = table["edited"] if axis == "y" else np.arange(1, table.height + 1)
        np.testing.assert_allclose(read_off, expected, atol=0.05)


def test_the_copied_command_is_that_of_the_dose_just_typed(lab):
    lab.pick("Treatment", "insulin").type("Dose of insulin", "11.5")
    lab.button("Copy the command").click()
    copied = lab.settle().page.evaluate("navigator.clipboard.readText()")
    assert copied == lab.command("futures")
    assert "insulin@+0=11.5" in copied


def test_an_answer_that_arrives_during_a_click_does_not_move_the_button_away(lab):
    lab.page.evaluate("document.body.style.overflowAnchor = 'none'")  # as in Safari
    held = []
    lab.page.route("**/futures", lambda route: held.append(route), times=1)
    with lab.page.expect_request("**/futures"):
        lab.control("Also draw the forecast for usual care").check()  # which lengthens the table
    lab.button("futures.csv").hover()
    before = lab.button("futures.csv").bounding_box()
    lab.page.mouse.down()
    with lab.page.expect_request_finished():
        held[0].continue_()
    lab.page.wait_for_timeout(100)
    with lab.page.expect_download():
        lab.page.mouse.up()
    assert not overlap(before, lab.settle().button("futures.csv").bounding_box())


def test_the_evidence_beside_an_effect_is_that_of_clef_effects_and_leads_to_its_curve(lab, run):
    lab.pick("Treatment", "insulin").set("Time to give insulin", "2").choose("Read at", "+6 hours")
    row = run.effects("insulin", "glucose", 4).table.row(0, named=True)
    shown = lab.text(f"{row_of('glucose', 'A')} .evidence")
    assert_shows(shown, row["treated"], row["overlap"], row["e_value"])
    lab.press("Evidence for insulin on glucose")
    assert lab.text(".detail h2") == "Insulin on glucose"


def test_a_threshold_shows_each_plans_chance_as_its_table_and_command_do(lab):
    lab.press("Set a threshold on glucose").choose("Side of the threshold", "above")
    alone = lab.type("Threshold on glucose", "140").agreed("chances", "chances.csv")
    lab.pick("Treatment", "insulin").choose("Read at", "+3 hours")
    table = lab.agreed("chances", "chances.csv")
    assert set(table["event"]) == {"glucose>140"}
    assert_frame_equal(table.select("^factual.*$"), alone.select("^factual.*$"))
    row = table.select(pl.col("^.*chance.*$") * 100).row(2, named=True)
    assert row["edited_chance"] < row["factual_chance"]
    assert_shows(" ".join(lab.texts("[data-view=chances] td")), *row.values())
    assert_shows(" ".join(lab.texts(".threshold b")), row["factual_chance"], row["edited_chance"])
    assert lab.page.locator(".panel[data-variable=glucose] .level").count() == 1


def test_a_rule_is_a_plan_with_the_doses_that_its_command_expects(lab, command):
    lab.choose("Action", "Give it by a rule").pick("Treatment", "insulin")
    lab.set("Time between checks for insulin", "5").set("Dose of insulin", "4")
    table = lab.type("When to give insulin", "glucose>110").agreed("futures", "futures.csv")
    assert "--rule 'give insulin=4 when glucose>110 every 5'" in lab.command("futures")
    assert table["difference"].min() < 0
    printed = json.loads(command(*shlex.split(lab.command("futures"))[1:], "--json").out)
    [doses], [clear] = printed["doses"], printed["time_in_range"]
    figures = 100 * doses["treated"], doses["doses"], doses["amount"]
    assert_shows(
        lab.text(".finding p"), *figures, 110, 100 * clear["edited"], 100 * clear["factual"]
    )


def test_the_dose_curve_agrees_with_its_table_and_command_and_its_best_dose_joins_a_plan(lab):
    lab.open("clinic").choose("Action", "Find a treatment's dose").pick("Treatment", "insulin")
    lab.choose("After now", "No further treatment").set("From", "")
    table = lab.type("To", "130").agreed("dose", "doses.csv")
    assert "glucose=..130" in lab.command("dose")
    assert_shows(" ".join(lab.texts(".doses dd")), *100 * table["chance"])
    best = table.filter("best")["dose"].item()
    lab.press(f"Add {best:g} units to the plan")
    assert f"insulin@+0h={best:g}units" in lab.command("futures")


def test_the_factual_curve_is_named_and_adding_a_plan_does_not_move_it(lab):
    lab.choose("After now", "No further treatment")
    lab.control("Also draw the forecast for usual care").check()
    before, usual = (lab.agreed("futures", file) for file in ("futures.csv", "usual-care.csv"))
    names = [lab.text(f"{row_of('glucose', curve)} .key") for curve in ("factual", "usual")]
    assert names == ["No further treatment", "Usual care"]
    last = usual.filter(variable="glucose")["value", "lower", "upper"].row(-1)
    assert_shows(lab.text(f"{row_of('glucose', 'usual')} .value"), *last)
    assert not np.allclose(before["factual"], usual["value"])
    after = lab.pick("Treatment", "insulin").table("futures", "futures.csv")
    assert_frame_equal(after.select("^factual.*$"), before.select("^factual.*$"))


def test_a_plan_with_no_detected_effect_says_so_and_the_charts_keep_their_order(lab):
    order = lab.texts(CHARTS)
    lab.set("Ahead (hours)", "2").pick("Treatment", "norepinephrine >")
    assert not {"raises", "lowers"} & set(lab.table("futures", "changes.csv")["verdict"])
    assert "No effect is detected on 7 variables" in lab.text(".finding")
    assert lab.texts(CHARTS) == order
    assert lab.press(f"Scale {order[-1]}").texts(CHARTS) == order


def test_a_drug_dragged_along_the_timeline_acts_from_where_it_is_dropped(lab):
    lab.set("Ahead (hours)", "24").pick("Treatment", "insulin")
    box, mouse = lab.control("Slide the time to give insulin").bounding_box(), lab.page.mouse
    mouse.move(box["x"] + 8, box["y"] + box["height"] / 2)
    mouse.down()
    mouse.move(box["x"] + box["width"] / 2, box["y"], steps=5)
    mouse.up()
    changes = lab.table("futures", "futures.csv").filter(variable="glucose")["difference"]
    assert (changes != 0).to_list() == [False] * 12 + [True] * 12
    assert "insulin" not in lab.press("Remove give insulin").command("futures")


def test_looking_less_far_ahead_and_back_again_leaves_the_plans_as_they_were(lab):
    lab.set("Ahead (hours)", "24").pick("Treatment", "insulin").set("Time to give insulin", "8")
    lab.press("Add a plan").pick("Treatment", "insulin").set("Time to give insulin", "18")
    before = lab.command("futures")
    assert "Raise “Ahead”" in lab.set("Ahead (hours)", "6").text("[data-view=futures] .note")
    assert lab.set("Ahead (hours)", "24").command("futures") == before
    sliders = lab.control("Slide the time to give insulin").all()
    assert [slider.input_value() for slider in sliders] == ["8", "18"]


def test_a_double_click_on_a_drug_adds_one_edit_and_touches_nothing_beneath(lab):
    rollout = lab.page.get_by_label("Roll out")
    beneath = rollout.bounding_box()
    lab.search("Treatment", "insulin")
    point, mouse = (beneath["x"] + 9, beneath["y"] + 8), lab.page.mouse
    mouse.click(*point)
    lab.settle()
    mouse.down(click_count=2)
    mouse.up(click_count=2)
    assert len(lab.texts(".lane.edit")) == 1
    assert not rollout.is_checked()
    mouse.click(*point)
    assert rollout.is_checked()


def test_withholding_a_code_unseen_in_training_draws_a_caution_beside_the_charts(lab):
    lab.pick("Subject", "7").press(f"Withhold {UNSEEN}")
    assert f"No training subject had {UNSEEN!r}" in lab.text("[data-view=futures] .note")
    assert len(lab.texts(CHARTS)) == 6
    assert set(lab.agreed("futures", "futures.csv")["difference"]) == {0}


def test_the_exported_picture_has_each_plan_in_its_colour_on_the_page(lab):
    lab.pick("Treatment", "insulin").press("Add a plan").press("Add a plan").press("Remove Plan B")
    lab.pick("Treatment", "insulin").set("Dose of insulin", "12")
    pixels = (255 * imread(BytesIO(lab.download("futures", "picture.png")))[..., :3]).round()

    def is_drawn(colour):
        return (pixels == list(bytes.fromhex(colour[1:]))).all(2).any()

    keys = lab.page.locator(".finding .key path").all()
    assert [is_drawn(key.get_attribute("stroke")) for key in keys] == [True, True]
    assert not is_drawn("#009E73")  # Plan B's


def test_a_deleted_plan_leaves_the_others_their_names(lab):
    lab.pick("Treatment", "insulin").press("Add a plan").press("Scale glucose")
    lab.press("Remove Plan A")
    assert lab.texts(".finding .key") == ["Plan B"]
    assert "insulin" not in lab.command("futures")


def test_a_reload_keeps_the_question_and_no_id_enters_the_address_or_the_history(lab, address):
    history = "[history.length, history.state, location.href, document.title]"
    before = lab.page.evaluate(history)
    lab.open("clinic").pick("Subject", "1042").pick("Treatment", "insulin")
    asked = lab.set("Dose of insulin", "7").command("futures")
    lab.page.reload()
    assert (lab.text(".title h2"), lab.command("futures")) == ("Subject 1042", asked)
    assert lab.page.evaluate(history) == before == [before[0], None, address, "Clef lab"]
    assert "insulin" not in lab.press("Start again").command("futures")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("male", pl.col("sex") == "male"),
        ("age 65", pl.col("age") == 65),
        ("female, age>=80", (pl.col("sex") == "female") & (pl.col("age") >= 80)),
        ("cardiac smoker", (pl.col("ward") == "cardiac surgery") & (pl.col("smoker") == 1)),
    ],
)
def test_a_search_finds_the_subjects_who_have_a_feature(lab, run, text, expected):
    wanted = set(run.dataset().subjects.filter(expected)["subject_id"])
    found = {name for name, _ in lab.search("Subject", text)}
    assert found <= wanted
    assert len(found) == min(len(wanted), 30) > 0


def test_a_subject_shows_all_six_static_features_and_a_time_with_its_unit(lab):
    facts = lab.pick("Subject", "7").text(".title span")
    names = [fact.split()[0] for fact in facts.split(", ")]
    assert names == [
        "age",
        "sex",
        "height",
        "weight",
        "smoker",
        "ward",
        "split",
    ]
    lab.page.get_by_role("slider", name="Now").press("Home")
    assert "Now: \N{MINUS SIGN}0.08 hours (step 1 of" in lab.text("aside")


def test_each_run_has_its_own_subjects_when_one_is_given_data(lab):
    assert lab.search("Subject", "1042") == []
    assert lab.open("clinic").search("Subject", "1042")[0][0] == "1042"
    assert lab.open("panel").search("Subject", "5003")[0][0] == "5003"


@pytest.mark.parametrize(("back", "ahead"), [("6", "96"), ("96", "6")])
def test_lopsided_times_and_long_codes_leave_controls_usable_and_labels_whole(lab, back, ahead):
    lab.set("Back (hours)", back).set("Ahead (hours)", ahead).press("Scale glucose")
    lab.pick("Treatment", "norepinephrine >").choose("Action", "Give it by a rule")
    lab.pick("Treatment", "norepinephrine <=").agreed("futures", "futures.csv")
    for slider in lab.page.locator(".timeline [type=range]").all():
        assert slider.bounding_box()["width"] >= 100
    for code in LONG_CODES:
        name = lab.page.locator(f".lane.edit [title='{code}']")
        assert name.inner_text().endswith(code.removeprefix("treatment//"))
        assert name.evaluate("name => name.scrollWidth <= name.parentNode.clientWidth")
    labels = ".lane.edit input, .lane.edit [title^=treat], .axis .track > *, .x-ticks span"
    boxes = lab.page.locator(labels).evaluate_all(
        "all => all.map((each) => each.getBoundingClientRect().toJSON())"
    )
    assert not any(overlap(*pair) for pair in combinations(boxes, 2))
    assert lab.page.evaluate("document.documentElement.scrollWidth") <= 1366


def test_an_error_names_the_pages_control_and_goes_when_it_is_put_right(lab):
    lab.choose("Action", "Find a treatment's dose").pick("Treatment", "insulin")
    assert (
        lab.set("From", "").set("To", "").text("[role=alert]") == "Give “Target” at least one end."
    )
    assert lab.set("To", "140").texts("[role=alert]") == []
    lab.type("Ahead (hours)", "-").control("Back (hours)").focus()
    assert float(lab.settle().control("Ahead (hours)").input_value()) > 0


def test_html_shows_as_text_and_plans_with_a_semicolon_are_reproduced_one_by_one(lab):
    lab.pick("Subject", "<img").pick("Treatment", "rare").pick("Show a variable first", "<b>")
    assert (lab.text(".title h2"), lab.texts(CHARTS)[0]) == (f"Subject {MARKUP}", "<b>Na</b>")
    assert f"give {RARE}" in lab.text(".lane.edit")
    assert f"subjects had '{RARE}'" in lab.answer("futures").locator(".note").text_content()
    assert lab.text(".panel[data-variable=glucose] .y-title") == "<i>mg/dL"
    lab.press("Add a plan").pick("Treatment", "insulin")
    written = pl.concat(lab.reproduced("futures").values())
    assert_frame_equal(lab.table("futures", "futures.csv").drop("plan"), written)
    lab.press("Evidence")
    assert lab.page.locator("img, [onerror], i, .map b").count() == 0


def test_a_run_on_timestamps_shows_dates_and_counts_in_hours(lab):
    lab.open("clinic").choose("Action", "Give it by a rule").pick("Treatment", "insulin")
    assert "Now: 2024-03-04 00:00 UTC" in lab.text("aside")
    table = lab.type("Time to give insulin", "24").agreed("futures", "futures.csv")
    assert re.search(r"--at \+24h,\+48h.* every 24h from \+24h", lab.command("futures"))
    last = lab.choose("Read at", "+72 hours").text(f"{row_of('glucose', 'A')} .value")
    assert_shows(last, *table["edited", "edited_lower", "edited_upper"].row(2))


def test_any_of_210_variables_can_be_reached_and_edited(lab):
    first_page = lab.open("panel").texts(CHARTS)
    assert lab.texts(".subheader nav button") == ["Trajectory"]
    assert not set(lab.press("Next charts").texts(CHARTS)) & set(first_page)
    assert "2 of 35" in lab.text("[data-view=futures] .inline")
    assert lab.pick("Variable", "protein 209").texts(CHARTS)[0] == "protein 209"
    table = lab.type("Factor for protein 209", "2").agreed("futures", "futures.csv")
    assert set(table.filter(pl.col("difference") != 0)["variable"]) == {"protein 209"}
    assert table["variable"].n_unique() == 210


def test_the_evidence_view_lists_the_verdicts_of_its_table_and_command(lab):
    table = lab.press("Evidence").agreed("effects", "effects.csv")
    detected = table.filter(pl.col("verdict").is_in(["raises", "lowers"]))
    pairs = set(detected["code", "variable"].rows())
    assert lab.text("[role=status] b") == f"{len(pairs)} effects detected "
    cells = lab.page.locator(".map [data-verdict=raises], .map [data-verdict=lowers]").all()
    assert {re.match("(.*) on (.*):", c.get_attribute("title")).groups() for c in cells} == pairs
    first = table.sort("p_value", nulls_last=True).row(0, named=True)
    figures = (first[name] for name in ("at", "treated", "estimate", "lower", "upper"))
    assert_shows(lab.texts(".clearest tbody tr")[0], *figures)

    narrowed = lab.pick("Variable", "<b>").agreed("effects", "effects.csv")
    assert set(narrowed["variable"]) == {"<b>Na</b>"}


def test_a_click_on_the_map_shows_that_effects_curve_and_diagnostics(lab):
    lab.press("Evidence").press("potassium chloride on potassium: raises")
    table = lab.agreed("effect", "effect.csv")
    assert set(table["code", "variable"].rows()) == {("potassium chloride", "potassium")}
    figures = table["at", "treated", "crude", "estimate", "lower", "upper", "e_value"].rows()
    for shown, row in zip(lab.texts(".detail tbody tr"), figures, strict=True):
        assert_shows(shown, *row)
    assert_shows(" ".join(lab.texts(".detail .small b")), *table["overlap", "imbalance"].row(0))
    assert lab.page.locator(".detail .band").get_attribute("d").count("L") > 50
