from base64 import b64decode
from dataclasses import replace
from types import SimpleNamespace

import polars as pl
import pytest
from bs4 import BeautifulSoup
from typer.testing import CliRunner

from clef import ClefError, seqcf
from clef.report.run_methods import run_methods
from clef_cli.main import app
from clef_recipes.simulators import longcovid


def report(folder, out, *options):
    CliRunner().invoke(
        app, ["report", str(folder), "--out", str(out), *options], catch_exceptions=False
    )
    return BeautifulSoup(out.read_text(encoding="utf-8"), "html.parser")


def test_the_page_holds_the_scores_of_evaluate_and_needs_no_other_file(icu_run, tmp_path):
    page = report(icu_run.path, tmp_path / "run.html")
    assert float(page.dd.text) == pytest.approx(icu_run.evaluate().relative_mae, abs=0.005)
    assert "True counterfactuals" in [heading.text for heading in page("h2")]
    assert "hypotheses from observational data" in page.text
    assert {tag["src"][:5] for tag in page(src=True)} == {"data:"}
    assert {tag["href"][0] for tag in page(href=True)} == {"#"}


def test_html_in_codes_and_ids_stays_text_and_val_stands_in_for_test(clinic_run, tmp_path):
    page = report(clinic_run.path, tmp_path / "run.html")
    assert "val split" in page.header.text
    assert "Subject <b>" in page.text
    assert not page(["b", "script"])
    pictures = "".join(b64decode(image["src"].split(",")[1]).decode() for image in page("img"))
    assert "&lt;script&gt;" in pictures
    assert "<script" not in pictures


def test_the_page_shows_the_verdicts_of_clef_effects_and_says_each_thing_once(icu_run, tmp_path):
    page, found = report(icu_run.path, tmp_path / "run.html"), icu_run.effects()
    detected = found.clearest.filter(pl.col("verdict").is_in(["raises", "lowers"]))
    [table] = [table for table in page("table") if "E-value" in table.text]
    shown = [[cell.text for cell in row("td")] for row in table.tbody("tr")]
    assert [(row[0], row[1], row[10]) for row in shown] == detected[
        "code", "variable", "verdict"
    ].rows()
    assert ("insulin", "glucose", "lowers") in detected["code", "variable", "verdict"].rows()
    paragraphs = [tag.text for tag in page("p")]
    assert len(paragraphs) == len(set(paragraphs))


def test_the_map_colours_only_detected_effects(icu_run):
    found = icu_run.effects()
    coloured = found.plot_verdicts().axes[0].collections[0].get_array().compressed()
    verdicts = found.clearest["verdict"].to_list()
    assert ((coloured > 0).sum(), (coloured < 0).sum()) == tuple(
        map(verdicts.count, ["raises", "lowers"])
    )


def test_a_study_folder_gets_the_studys_page_with_its_own_methods(tmp_path):
    tables = longcovid.simulate(1500)
    study = seqcf.load_study().changed(gamma=2.5, buffer_days=14, matching={"on": ["sex"]})
    source = [tables.events, tables.conditions], tables.subjects, study
    fitted = seqcf.fit(seqcf.build(*source).cohort)
    trial = seqcf.trial(*source, treat="Insulin", grace=45, horizon=200)
    fitted.with_trial(trial).save(tmp_path / "study")
    page = report(tmp_path / "study", tmp_path / "study.html")
    assert page.h1.text == "Long COVID heart failure"
    for fact in (
        f"{len(fitted.cohort):,} patients, of whom {fitted.cohort.frame['outcome'].sum()} had",
        "events within 14 days of the outcome",
        "a case matched on sex",
        "relative risk was above 2.5,",
        f"scored on {fitted.performance.held_out} held-out patients",
    ):
        assert fact in methods_of(page)
    assert "Strategies: Start Insulin within 45 days" in page.text
    with pytest.raises(ClefError, match="no --split"):
        report(tmp_path / "study", tmp_path / "study.html", "--split", "val")


def test_a_page_that_is_not_html_is_refused(icu_run, tmp_path):
    with pytest.raises(ClefError, match=r"\.html"):
        report(icu_run.path, tmp_path / "run.pdf")


def methods_of(page):
    return page.find("h2", string="Methods").find_next("p").text


def test_the_methods_paragraph_has_the_runs_own_settings_and_counts(icu_run, tmp_path):
    methods = methods_of(report(icu_run.path, tmp_path / "run.html"))
    counts = dict(icu_run.dataset().subjects["split"].value_counts().rows())
    for fact in (
        f"trained on {counts['train']} subjects",
        f"7 variables, {icu_run.codes.height} condition codes and static features (age and sex)",
        "1-layer transformer encoder of width 16, with 1 concept head,",
        f"AdamW for up to 150 steps (batch size {icu_run.options.batch_size},",
        f"on {counts['val']} validation subjects",
        f"scored on {icu_run.evaluate().subjects} subjects of the test split,",
        f"in {counts['train'] + counts['val']} subjects, leaving out the test split",
    ):
        assert fact in methods


def test_the_methods_follow_other_options_and_count_no_other_datasets_subjects(icu_run):
    options = replace(icu_run.options, head="direct", mode="immediate", seed=7, from_run="a/icu")
    trained = replace(icu_run.trained, options=options, fingerprint="other")
    methods = run_methods(trained, icu_run.dataset(), icu_run.evaluate())
    for fact in ("1 direct head", "the next measurement", "seed 7", "run icu", "another dataset"):
        assert fact in methods
    assert "trained on the dataset data," in methods
    assert "validation subjects" not in methods


def test_a_time_courses_methods_count_its_cells_and_name_its_own_estimator(icu_run):
    cells = pl.DataFrame({"day": [0, 0, 1, 1, 2]})
    trained = replace(icu_run.trained, atlas=SimpleNamespace(cells=cells))
    methods = run_methods(trained, icu_run.dataset(), icu_run.evaluate())
    assert "5 cells of a time course, measured on 3 days" in methods
    assert "bootstrap samples of cells" in methods
    assert "g-estimation" not in methods
