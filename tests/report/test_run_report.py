from base64 import b64decode

import polars as pl
import pytest
from bs4 import BeautifulSoup
from typer.testing import CliRunner

from clef import ClefError, seqcf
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


def test_a_study_folder_gets_the_studys_page(tmp_path):
    tables = longcovid.simulate(1500)
    cohort = seqcf.build([tables.events, tables.conditions], tables.subjects).cohort
    seqcf.fit(cohort).save(tmp_path / "study")
    assert report(tmp_path / "study", tmp_path / "study.html").h1.text == "Long COVID heart failure"
    with pytest.raises(ClefError, match="no --split"):
        report(tmp_path / "study", tmp_path / "study.html", "--split", "val")


def test_a_page_that_is_not_html_is_refused(icu_run, tmp_path):
    with pytest.raises(ClefError, match=r"\.html"):
        report(icu_run.path, tmp_path / "run.pdf")
