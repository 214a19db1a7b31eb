"""The manual's pages, as their code blocks, links and headings."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @cached_property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @cached_property
    def tokens(self):
        return MarkdownIt().enable("table").parse(self.text)

    def inline(self, *kinds):
        parts = (part for token in self.tokens for part in token.children or ())
        return [part for part in parts if part.type in kinds]

    @property
    def blocks(self):
        return [
            Block(f"{self}:{token.map[0] + 1}", token.info, token.content)
            for token in self.tokens
            if token.type in ("fence", "code_block")
        ]

    @property
    def spans(self):
        """What stands in backticks."""
        return [part.content for part in self.inline("code_inline")]

    @property
    def links(self):
        return [
            part.attrGet("href") or part.attrGet("src")
            for part in self.inline("link_open", "image")
        ]

    @property
    def anchors(self):
        titles = (
            following.content
            for token, following in zip(self.tokens, self.tokens[1:], strict=False)
            if token.type == "heading_open"
        )
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    def section(self, title):
        """The text from a heading to the next of its level or above."""
        found = re.search(rf"^(#+) {re.escape(title)}\n", self.text, re.MULTILINE)
        assert found, f"{self} has no heading {title!r}"
        return re.split(rf"\n#{{1,{len(found[1])}}} ", self.text[found.end() :])[0]


def page(name):
    return Page(ROOT / "docs" / name)


PAGES = [Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]]
