"""How fast the lab opens, and how fast it redraws an edit, in headless Chromium.

Speed does not depend on how well a run was trained, so each is fitted for a few steps only.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

import clef
from clef_recipes.simulators import cells
from harness import formats
from harness.rows import Lines, Need, Records, Row, Suite, Table
from harness.rows import browser as browser_path
from harness.timing import CLEF, time_call
from harness.workspace import Workspace
from inputs import cohorts

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

OPENINGS, REDRAWS = 5, 20
PLACES = 6  # that an edit is moved through: more than the lab remembers answers for
FITTED_STAYS = 2_000  # of PhysioNet's
ACTIONS = {
    "give": "Give a treatment once",
    "scale": "Scale a variable's concept",
    "rule": "Give it by a rule",
}
IS_DRAWN = "document.querySelector('.panel svg') && !document.querySelector('[aria-busy=true]')"
# From the slider's event to the frame after the charts and the table have changed.
MOVE_EDIT = f"""(slider, steps) => new Promise((resolve) => {{
  const start = performance.now();
  const observer = new MutationObserver(() => {{
    if (!({IS_DRAWN})) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
  }});
  observer.observe(document.body, {{ subtree: true, attributeFilter: ["aria-busy"] }});
  slider.value = steps * slider.step;
  slider.dispatchEvent(new Event("input"));
}})"""


class Case(NamedTuple):
    title: str
    training: clef.Dataset
    shown: clef.Dataset
    treatment: str = ""  # to search for; by default the commonest
    actions: tuple[str, ...] = tuple(ACTIONS)


def measure(work: Workspace, subjects: int = 100_000, genes: int = 1_479) -> Records:
    from playwright.sync_api import sync_playwright

    for case in cases(work, subjects, genes):
        run = work.fit(case.training, max_steps=3)
        with serving(run.path, case.shown.path) as address, sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=browser_path(), args=["--disable-gpu"]
            )
            yield {"data": case.title} | median_seconds(browser, address, case)


def cases(work: Workspace, subjects: int, genes: int) -> Iterator[Case]:
    labs = work.cohort(name := cohorts.for_timing())
    yield Case(cohorts.TITLES[name], labs, labs, "potassium chloride")
    if cohorts.has_real_data():
        stays = ventilated_stays()
        some = cohorts.of_subjects(stays, stays["subjects"]["subject_id"].head(FITTED_STAYS))
        few, every = work.prepare(**some, name="some-stays"), work.prepare(**stays, name="stays")
        yield Case(cohorts.TITLES["physionet-2012"], few, every)
    few, many = (work.prepare(**random_walks(n), name=f"walks-{n}") for n in (200, subjects))
    yield Case(f"{subjects:,} subjects", few, many)
    wide = work.prepare(cells.simulate(subjects=30, genes=genes, steps=8), "cells")
    yield Case(f"{genes:,} genes", wide, wide, actions=("give", "scale"))


def ventilated_stays() -> cohorts.Frames:
    """PhysioNet records no treatments, so each record of ventilation stands for a dose."""
    tables, is_ventilation = cohorts.read("physionet-2012"), pl.col("variable") == "MechVent"
    given = tables["events"].filter(is_ventilation).select("subject_id", "time")
    return {
        "events": tables["events"].filter(~is_ventilation),
        "conditions": given.with_columns(code=pl.lit("ventilation")),
        "subjects": tables["subjects"],
    }


def random_walks(subjects: int, steps: int = 12, variables: int = 18) -> cohorts.Frames:
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(0, 0.1, (subjects, steps, variables)).cumsum(1), dtype=np.float32)
    keys = {
        "subject_id": np.arange(subjects).repeat(steps),
        "time": rng.uniform(1, 7, (subjects, steps)).cumsum(1).round(1).ravel(),
    }
    wide = pl.DataFrame(values.reshape(-1, variables), [f"v{n}" for n in range(variables)])
    events = pl.DataFrame(keys).hstack(wide)
    given = events.select("subject_id", "time").sample(fraction=0.3, seed=0)
    codes = pl.format("drug {}", pl.Series(rng.integers(20, size=given.height)))
    return {"events": events, "conditions": given.with_columns(code=codes)}


@contextmanager
def serving(run: Path, data: Path) -> Iterator[str]:
    """The address of a running `clef lab`."""
    words = [CLEF, "lab", run, "--data", data, "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            printed = (word for line in server.stderr for word in line.split())
            yield next(word for word in printed if word.startswith("http://"))
        finally:
            server.terminate()


def median_seconds(browser: "Browser", address: str, case: Case) -> dict[str, float]:
    openings = []
    for _ in range(OPENINGS):
        with browser.new_page(viewport={"width": 1366, "height": 768}) as page:  # an empty cache
            openings.append(time_call(partial(load, page, address))["seconds"])
            if len(openings) == OPENINGS:
                edits = {kind: median(redraws(page, kind, case)) for kind in case.actions}
    return {"open": median(openings)} | edits


def load(page: "Page", address: str) -> None:
    page.goto(address)
    wait_for_charts(page)


def wait_for_charts(page: "Page") -> None:
    page.wait_for_function(f"() => {IS_DRAWN}")


def redraws(page: "Page", kind: str, case: Case) -> list[float]:
    page.get_by_role("button", name="Start again").click()
    page.get_by_label("Action").select_option(label=ACTIONS[kind])
    search = page.get_by_label("Variable" if kind == "scale" else "Treatment", exact=True).first
    search.click()
    search.fill("" if kind == "scale" else case.treatment)
    search.press("Enter")
    slider = page.locator(".track > input")
    slider.wait_for()
    wait_for_charts(page)
    return [slider.evaluate(MOVE_EDIT, 1 + move % PLACES) / 1000 for move in range(REDRAWS)]


def show(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Data": record["data"],
            "Opening the page": formats.duration(record["open"]),
            "Moving a drug": formats.duration(record["give"]),
            "Moving a scaled variable": formats.duration(record["scale"]),
            "Moving a rule": formats.duration(record["rule"]) if "rule" in record else "",
        }


ROWS = {"lab": Row(measure, Suite.LONG, Need.BROWSER)}
TABLES = {"lab": Table(ROWS, show)}
