"""How fast the lab redraws an edit, and how fast it opens, in headless Chromium.

    CLEF_TEST_DATA=... python benchmarks/lab.py

Speed does not depend on how well a run was trained, so each is fitted for a few steps only.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer
from playwright.sync_api import Browser, Page, sync_playwright

import clef
from clef.datasets.dataset import Dataset, write_dataset
from clef.tables.standard import Tables
from clef_recipes.sources import table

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


def random_walks(subjects: int, steps: int, variables: int) -> Tables:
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
    return table.recipe(events, given.with_columns(code=codes))


@contextmanager
def lab(run: Path, data: Dataset) -> Iterator[tuple[str, float]]:
    """The address of a running `clef lab`, and the seconds that it took to start."""
    start = time.perf_counter()
    words = [Path(sys.executable).with_name("clef"), "lab", run, "--data", data.path, "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr or () if "http://" in line)
            yield line.split()[4], time.perf_counter() - start
        finally:
            server.terminate()


def opened(browser: Browser, address: str) -> tuple[Page, float]:
    """A page with an empty cache, and the seconds until its first forecast is drawn."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    start = time.perf_counter()
    page.goto(address)
    page.wait_for_function(f"() => document.querySelector('{READY}')")
    return page, time.perf_counter() - start


def redraws(page: Page, kind: str) -> list[float]:
    page.get_by_label("Edit").select_option(kind)
    search = page.get_by_role("combobox", name="Add to the plan")
    search.press("ArrowDown")
    search.press("Enter")
    slider = page.locator(".track > input").last
    slider.wait_for()
    page.wait_for_function(f"() => document.querySelector('{READY}')")
    return [slider.evaluate(MOVE_EDIT, 1 + move % 6) for move in range(REDRAWS)]


def measure(browser: Browser, name: str, training: Tables, shown: Tables | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = write_dataset(training, folder / "training", source="table")
        run = clef.fit(data, out=folder / "run", max_steps=3)
        data = write_dataset(shown, folder / "shown", source="table") if shown else data
        with lab(run.path, data) as (address, started):
            seconds = []
            for _ in range(OPENINGS):
                page, took = opened(browser, address)
                seconds.append(took)
                if len(seconds) < OPENINGS:
                    page.close()
            given, scaled = redraws(page, "give"), redraws(page, "scale")
            page.close()
    print(
        f"{name}: server starts in {started:.1f} s; page opens in {seconds[0]:.2f} s at first, "
        f"median {np.median(seconds):.2f} s; a moved drug redraws in {np.median(given):.0f} ms "
        f"(worst {max(given):.0f}), a moved concept in {np.median(scaled):.0f} ms "
        f"(worst {max(scaled):.0f}); load average {os.getloadavg()[0]:.1f}"
    )


def main(only: Annotated[str, typer.Argument(help="Rows whose name holds this.")] = "") -> None:
    real = Path(os.environ.get("CLEF_TEST_DATA", "")) / "eicu-labs"
    rows = {
        "eicu-labs": lambda: (table.recipe(real), None),
        "100,000 subjects": lambda: (random_walks(200, 12, 18), random_walks(100_000, 12, 18)),
        "1,479 variables": lambda: (random_walks(30, 8, 1_479), None),
    }
    if not real.is_dir():
        print("Skipped eicu-labs: CLEF_TEST_DATA does not name the folder of real data.")
        del rows["eicu-labs"]
    if not (chromium := shutil.which(os.environ.get("CLEF_BROWSER", "chromium"))):
        print("Skipped the lab: install chromium, or name a browser in CLEF_BROWSER.")
        return
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        for name, tables in rows.items():
            if only in name:
                measure(browser, name, *tables())


if __name__ == "__main__":
    typer.run(main)
