import re
from base64 import b64decode
from xml.etree import ElementTree

import matplotlib
import polars as pl
import pytest

from clef.errors import ClefError
from clef.plots.style import chart, save, to_svg
from clef.report.page import Page

MARKUP = "<b>Na & K</b>"
DOLLARS = r"$5 \copay_$"


def labels(svg):
    texts = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return ["".join(text.itertext()) for text in texts]


def bars(names):
    with chart() as (figure, (axes,)):
        axes.bar(names, range(1, len(names) + 1))
    return figure


def test_dollar_signs_are_drawn_as_typed_even_on_ticks_made_at_saving():
    names = [f"{DOLLARS} {index}" for index in range(12)]
    assert set(names) <= set(labels(to_svg(bars(names))))


def test_a_log_axis_is_labelled_with_plain_numbers():
    with chart() as (figure, (axes,)):
        axes.semilogy([0.1, 1000])
    drawn = labels(to_svg(figure))
    assert {"0.1", "1000"} <= set(drawn)
    assert not any("$" in label for label in drawn)


def test_drawing_leaves_the_users_matplotlib_settings_alone():
    before = matplotlib.rcParams["text.parse_math"], matplotlib.rcParams["axes.prop_cycle"]
    to_svg(bars(["a"]))
    assert (
        matplotlib.rcParams["text.parse_math"],
        matplotlib.rcParams["axes.prop_cycle"],
    ) == before


@pytest.mark.parametrize(
    ("name", "opening"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")]
)
def test_the_suffix_picks_a_figures_format(tmp_path, name, opening):
    save(bars(["a"]), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(opening)


def test_a_wrong_suffix_is_refused_with_the_right_ones(tmp_path):
    with pytest.raises(ClefError, match=r"\.png"):
        save(bars(["a"]), tmp_path / "a.txt")
    with pytest.raises(ClefError, match=r"\.html"):
        Page("a").write(tmp_path / "a.csv")


def test_users_text_stays_text_in_every_block_of_one_self_contained_file(tmp_path):
    page = Page(MARKUP, MARKUP).heading(MARKUP).heading(MARKUP).subheading(MARKUP)
    page.paragraph(MARKUP).note(MARKUP).bullets([MARKUP]).highlights({MARKUP: MARKUP})
    page.table(pl.DataFrame({MARKUP: [MARKUP]}), MARKUP).figure(bars([MARKUP]), MARKUP)
    page.write(tmp_path / "page.html")

    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<b>" not in html
    assert "&lt;b&gt;Na &amp; K&lt;/b&gt;" in html
    (image,) = re.findall(r'(?:src|href)="([^#][^"]*)"', html)
    assert MARKUP in labels(b64decode(image.removeprefix("data:image/svg+xml;base64,")))


def test_a_table_rounds_numbers_keeps_ids_and_says_when_it_is_cut():
    frame = pl.DataFrame({"subject_id": [147784, 2, 3], "n": 12345, "mae": [0.92649, None, 1.0]})
    html = Page("a").table(frame, most_rows=2).html()
    cells = re.findall(r"<td[^>]*>(.*?)</td>", html)
    assert cells == ["147784", "12,345", "0.926", "2", "12,345", "\N{EN DASH}"]
    assert "The first 2 of 3 rows." in html
