"""`prepare eicu` against pandas, and against itself on more rows."""

from collections.abc import Iterator
from pathlib import Path

import prepare


def against_pandas(scratch: Path, rows: int) -> Iterator[dict]:
    for plain in (False, True):
        yield prepare.run(rows, plain=plain)


def at_scale(scratch: Path, few: int, many: int) -> Iterator[dict]:
    yield {"few": prepare.run(few, with_pandas=False), "many": prepare.run(many, with_pandas=False)}
