import re
from urllib.parse import urlsplit

import pytest

from .pages import PAGES, ROOT, Page


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    for link in map(urlsplit, page.links):
        if link.scheme:
            continue
        target = (page.path.parent / link.path).resolve() if link.path else page.path
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in Page(target).anchors, link.geturl()


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_source_files_that_a_page_names_exist(page):
    ours = r"(src|cli|data_recipes|tests|benchmarks|examples|docs)/[\w/.]*"
    named = [span for span in page.spans if re.fullmatch(ours, span)]
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert {str(page) for page in pages} <= set(readme.links)


def test_every_picture_is_shown():
    shown = {(page.path.parent / link).resolve() for page in PAGES for link in page.links}
    assert set(ROOT.glob("docs/images/*")) <= shown
