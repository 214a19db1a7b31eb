"""The page in real Chromium, against a real `clef lab`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which(os.environ.get("CLEF_BROWSER", "chromium"))
pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="no chromium on PATH, nor one named in CLEF_BROWSER"
)
PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def address(run, study):
    words = [Path(sys.executable).with_name("clef"), "lab", run.path, study, "--port", "0"]
    words += ["--unit", "time=hours", "--unit", "glucose=<i>mg/dL"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(
                found[0] for line in server.stderr if (found := re.search(r"http://\S+", line))
            )
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def page(browser, address):
    """Every test also checks that no request left the origin, and that nothing went wrong."""
    page, requests, problems = browser.new_page(viewport={"width": 1366, "height": 900}), [], []
    page.set_default_timeout(PATIENCE)
    page.context.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(address)
    settled(page, "futures", "predict")
    yield page
    page.close()
    assert requests
    assert [url for url in requests if not url.removeprefix("blob:").startswith(address)] == []
    assert problems == []


def settled(page, view, in_command):
    """The view's answer, once it is the one whose command holds this text."""
    answer = page.locator(f"[data-view={view}][aria-busy=false]")
    expect(answer.locator("pre")).to_contain_text(in_command)
    return answer


def pick(page, label, text):
    search = page.get_by_role("combobox", name=label, exact=True)
    search.fill(text)
    search.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).press("Enter")


def downloaded(answer, label):
    with answer.page.expect_download() as download:
        answer.get_by_role("button", name=label).click()
    return download.value.path().read_bytes()


def numbers(text):
    return [float(n) for n in re.findall(r"[+-]?\d+\.?\d*", text.replace("\N{MINUS SIGN}", "-"))]


def test_two_plans_made_by_keyboard_show_the_command_lines_numbers(page, reproduce):
    pick(page, "Subject", "7")
    expect(page.get_by_role("heading", name="Subject 7", exact=True)).to_be_visible()
    pick(page, "Add to the plan", "insul")
    page.get_by_label("Dose of insulin").fill("9")
    page.get_by_label("Time to give insulin").press("ArrowRight")
    press(page, "Add a plan")
    press(page, "Scale glucose")
    page.get_by_label("Factor for glucose").press("ArrowRight")
    answer = settled(page, "futures", "--plan 'give insulin@+1=9' --plan 'scale glucose@+0=0.55'")
    page.get_by_label("Read at").select_option(label="+6")

    table = reproduce(answer.locator("pre").inner_text(), downloaded(answer, "inputs"))
    drug, concept = table.filter(variable="glucose").partition_by("plan")
    name, *cells = answer.locator("tbody tr").first.locator("> *").all_inner_texts()
    assert name.startswith("glucose")
    expected = [
        *drug["factual", "edited", "difference"].row(5),
        *concept["edited", "difference"].row(5),
    ]
    for cell, value in zip(cells, expected, strict=True):
        decimals = len(cell.split()[0].partition(".")[2])
        assert numbers(cell)[0] == round(value, decimals) != 0

    chart = answer.locator(".chart").first
    drawn = chart.evaluate("chart => Object.fromEntries(chart.data.map((t) => [t.name, t.y]))")
    for line, column in [
        ("Factual", drug["factual"]),
        ("Plan A", drug["edited"]),
        ("Plan B", concept["edited"]),
    ]:
        assert drawn[line] == pytest.approx(column.to_list(), rel=1e-6)
    expect(chart.locator(".xtitle")).to_have_text("hours from now")
    expect(chart.locator(".ytitle")).to_have_text("<i>mg/dL")
    assert downloaded(answer, "Picture").startswith(b"\x89PNG")


def test_a_drug_dragged_along_the_timeline_acts_from_where_it_is_dropped(page):
    pick(page, "Add to the plan", "insulin")
    settled(page, "futures", "insulin@+0")
    box = page.get_by_label("Time to give insulin").bounding_box()
    page.mouse.move(box["x"] + 8, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"], steps=5)
    page.mouse.up()
    answer = settled(page, "futures", "insulin@+12")
    changes = pl.read_csv(downloaded(answer, "Table")).filter(variable="glucose")["difference"]
    assert (changes != 0).to_list() == [False] * 12 + [True] * 12

    press(page, "Remove give insulin")
    settled(page, "futures", "predict")


def test_html_shows_as_text_and_thin_data_is_flagged_beside_the_answer(page, markup):
    pick(page, "Subject", "<img")
    expect(page.get_by_role("heading", name=f"Subject {markup}")).to_be_visible()
    pick(page, "Add to the plan", "rare")
    expect(page.locator(".lane.edit")).to_contain_text(f"give rare; {markup}")
    pick(page, "Show a variable first", "<b>")
    expect(page.locator(".charts h3").first).to_have_text("<b>Na</b>")
    expect(settled(page, "futures", "rare").locator(".note")).to_contain_text(
        f"subjects had 'rare; {markup}'"
    )
    page.get_by_role("button", name="Cohort").click()
    press(page, "Patient")
    pick(page, "Patient", "<img")
    expect(page.get_by_role("heading", name=f"Patient {markup}")).to_be_visible()
    assert page.locator("img[src=x], [onerror]").count() == 0


def test_a_subgroups_what_if_shows_the_command_lines_numbers(page, reproduce):
    page.get_by_role("button", name="Cohort").click()
    page.get_by_role("combobox", name="Intervention").select_option("Insulin")
    pick(page, "Subgroup", "E11_history=1")
    answer = settled(page, "simulation", "--give Insulin@history --where E11_history=1")
    table = reproduce(answer.locator("pre").inner_text()).with_columns(pl.col(pl.Float64) * 100)
    for feature in ("Glucose_H_last", "outcome"):
        shown = answer.locator(f"[data-feature={feature}] text").all_text_contents()
        expected = table.filter(feature=feature)[
            "difference", "lower", "upper", "factual", "counterfactual"
        ]
        assert numbers(" ".join(shown[1:3])) == pytest.approx(expected.row(0), abs=0.051)

    pick(page, "Subgroup", "age>=200")
    expect(page.get_by_role("alert")).to_contain_text("No patient")
    expect(page.locator(".flow")).to_be_hidden()
    press(page, "Remove age>=200")
    expect(page.locator(".flow")).to_be_visible()


def test_a_patient_has_plans_and_removing_their_diabetes_is_refused(page, reproduce):
    page.get_by_role("button", name="Cohort").click()
    press(page, "Patient")
    answer = settled(page, "plans", "explain")
    plans = reproduce(answer.locator("pre").inner_text())
    shown = [numbers(cell)[0] for cell in answer.locator("tbody td:nth-child(2)").all_inner_texts()]
    assert shown
    assert shown == pytest.approx(list(100 * (plans["risk"] - plans["expected_shift"])), abs=0.051)
    press(page, "Remove E11")
    expect(settled(page, "verdict", "audit")).to_contain_text("E11 is chronic")

    press(page, "Audit")
    answer = settled(page, "audit", "audit")
    violations = reproduce(answer.locator("pre").inner_text())["P1"].sum()
    expect(answer.locator("tbody tr").first).to_contain_text(f"{violations:,}")
    for view in ("Graph", "Cascades"):
        press(page, view)
        picture = settled(page, view.lower(), "seqcf").locator("img")
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300
