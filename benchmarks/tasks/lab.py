"""How fast the lab opens, and how fast it redraws an edit, in headless Chromium.

Speed does not depend on how well a run was trained, so each is fitted for a few steps only.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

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
READY = ".answer[aria-busy=false] .chart svg"
# From the slider's event to the frame after the charts and the table have changed.
MOVE_EDIT = """(slider, steps) => new Promise((resolve) => {
  const answer = document.querySelector(".answer"), start = performance.now();
  slider.value = steps * slider.step;
  slider.dispatchEvent(new Event("input"));
  const observer = new MutationObserver(() => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
  });
  observer.observe(answer, { attributeFilter: ["aria-busy"] });
})"""


def measure(work: Workspace, subjects: int = 100_000, genes: int = 1_479) -> Records:
    from playwright.sync_api import sync_playwright

    name = cohorts.for_timing()
    labs = work.cohort(name)
    few, many = (work.prepare(**random_walks(n), name=f"walks-{n}") for n in (200, subjects))
    wide = work.prepare(cells.simulate(subjects=30, genes=genes, steps=8), "cells")
    cases = {
        cohorts.TITLES[name]: (labs, labs),
        f"{subjects:,} subjects": (few, many),
        f"{genes:,} genes": (wide, wide),
    }
    for title, (training, shown) in cases.items():
        run = work.fit(training, max_steps=3)
        with serving(run.path, shown.path) as address, sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=browser_path(), args=["--disable-gpu"]
            )
            yield {"data": title} | median_seconds(browser, address)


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


def median_seconds(browser: "Browser", address: str) -> dict[str, float]:
    openings = []
    for _ in range(OPENINGS):
        with browser.new_page(viewport={"width": 1366, "height": 768}) as page:  # an empty cache
            openings.append(time_call(partial(load, page, address))["seconds"])
            if len(openings) == OPENINGS:
                edits = {kind: median(redraws(page, kind)) for kind in ("give", "scale")}
    return {"open": median(openings)} | edits


def load(page: "Page", address: str) -> None:
    page.goto(address)
    wait_for_forecast(page)


def wait_for_forecast(page: "Page") -> None:
    page.wait_for_function(f"() => document.querySelector('{READY}')")


def redraws(page: "Page", kind: str) -> list[float]:
    page.get_by_label("Edit").select_option(kind)
    search = page.get_by_role("combobox", name="Add to the plan")
    search.press("ArrowDown")
    search.press("Enter")
    slider = page.locator(".track > input").last
    slider.wait_for()
    wait_for_forecast(page)
    return [slider.evaluate(MOVE_EDIT, 1 + move % 6) / 1000 for move in range(REDRAWS)]


def show(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Data": record["data"],
            "Opening the page": formats.duration(record["open"]),
            "Moving a drug": formats.duration(record["give"]),
            "Moving a scaled variable": formats.duration(record["scale"]),
        }


ROWS = {"lab": Row(measure, Suite.LONG, Need.BROWSER)}
TABLES = {"lab": Table(ROWS, show)}
