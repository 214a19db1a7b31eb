"""A time course's views in real Chromium, against a real `clef lab`."""

import polars as pl
import pytest

from .driver import MARKUP, assert_shows

MUSCLE = ".fates tbody tr:first-child"


def mean_chance(table, column):
    """Of muscle, in percent, over the two days before the last."""
    number = pl.col("subject_id").str.strip_prefix("cell").cast(int)
    return 100 * table.filter(number < 120, fate="muscle")[column].mean()


def dots_by_colour(lab, side):
    paths = lab.page.locator(".embeddings .chart").nth(side).locator("path").all()
    return [path.get_attribute("d").count("M") for path in paths]


def test_the_embedding_and_the_fates_show_their_table_and_command(lab):
    table = lab.open("course").agreed("fates", "fates.csv")
    assert lab.page.get_by_label("Fates from").inner_text().split() == ["cell_type", "batch"]
    assert lab.texts(".fates tbody th") == ["muscle", MARKUP]
    assert_shows(lab.text(MUSCLE), mean_chance(table, "chance"))
    likelier = (table.filter(fate="muscle")["chance"] > 0.5).sum()
    assert dots_by_colour(lab, 0) == [likelier, 180 - likelier]
    assert sum(dots_by_colour(lab, 1)) == 180
    assert dots_by_colour(lab.choose("Colour by", "day"), 0) == [60, 60, 60]
    assert lab.page.locator("img").count() == 0


def test_a_held_gene_changes_the_fates_as_its_table_and_command_do_straight_after_typing(lab):
    lab.open("course").pick("Gene", "TFB")
    table = lab.type("Level of TFB", "3").agreed("fates", "fates.csv")
    assert "--hold TFB@+0=3" in lab.command("fates")
    factual, edited = (mean_chance(table, f"{arm}_chance") for arm in ("factual", "edited"))
    assert edited < factual
    assert_shows(lab.text(MUSCLE), factual, edited, edited - factual)
    assert lab.text(f"{MUSCLE} .verdict") == "guess"


@pytest.mark.parametrize(("how", "best"), [("held high", "TFA"), ("knocked out", "TFB")])
def test_the_ranking_shows_its_table_and_command_and_a_factor_can_be_tried(lab, how, best):
    table = lab.open("course").choose("Each factor is", how).agreed("ranking", "ranking.csv")
    assert table["code"][0] == best
    figures = table.select(pl.col("difference", "lower", "upper") * 100).rows()
    for shown, row in zip(lab.texts(".ranking .change"), figures, strict=True):
        assert_shows(shown, *row)
    tried = lab.press(f"Try {best}").table("fates", "summary.csv").filter(fate="muscle")
    assert tried["difference"].item() == pytest.approx(table["difference"][0], abs=1e-4)


def test_a_walk_takes_a_hold_and_a_branch_whose_evidence_counts_cells(lab, cell_run):
    lab.open("course", "Trajectory").pick("Treatment", "TFA")
    [cells] = cell_run.codes.filter(code="TFA")["subjects"]
    assert lab.texts(".evidence")[0] == f"TFA: {cells} cells, a branch, and no experiment"
    lab.press("Remove Plan A").choose("Action", "Hold a variable at a level").pick(
        "Variable", "TFB"
    )
    table = lab.type("Level of TFB", "2").agreed("futures", "futures.csv")
    assert set(table.filter(variable="TFB")["edited"]) == {2}
