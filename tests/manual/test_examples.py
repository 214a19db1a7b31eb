import shlex

import pytest

from .checks import check_clef, check_pip, check_script, recipe
from .pages import PAGES, Block, page
from .reader import Reader

(README_PICTURE,) = (block for block in PAGES[0].blocks if "--demo" in block.text)


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=str)
def test_a_pages_blocks_run_in_order(page, props, room):
    reader = Reader(props)
    for block in page.blocks:
        if block != README_PICTURE:
            reader.follow(block)


def test_the_readmes_picture_is_made_by_commands_that_the_tutorial_runs():
    """They need real data, so the rest of the README is run without them."""
    tutorial = [block.text for block in page("tutorial-potassium.md").blocks]
    assert set(README_PICTURE.text.splitlines()) <= set("".join(tutorial).splitlines())


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("", "clef --help"),
        ("sh", "clef fit --no-such-option"),
        ("sh", "clef prepare table absent.csv"),
        ("sh", "make absent"),
        ("sh", "pip install '.[absent]'"),
        ("sh", "python benchmarks/absent.py"),
        ("sh", "srun clef fit --no-such-option"),
        ("sh", "rsync a b"),
        ("python", "clef.absent"),
        ("toml", "absent = 1"),
    ],
)
def test_a_wrong_block_fails(language, text, props, room):
    with pytest.raises(Exception, match="here:1"):
        Reader(props).follow(Block("here:1", language, text))


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_commands_in_the_prose_exist_with_their_options(page):
    checks = {
        "clef": check_clef,
        "seqcf": lambda words: check_clef(["seqcf", *words]),
        "pip": check_pip,
        "make": lambda words: recipe(*words),
        "python": check_script,
    }
    for span in page.spans:
        program, _, rest = span.partition(" ")
        if program in checks and rest and not rest.startswith("-m "):
            checks[program](shlex.split(rest))
