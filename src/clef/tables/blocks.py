"""A CSV file, gzipped or not, as blocks of whole rows.

`pl.scan_csv` reads only UTF-8, and its memory grows with the file: with it, `prepare` took 209 MB
at 1 million rows and 442 MB at 16 million, against 223 MB and 262 MB with blocks.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, AnyStr, cast

import polars as pl
from zlib_ng import gzip_ng, zlib_ng

BLOCK_BYTES = 3 << 20
# The stubs of zlib-ng declare its error as an instance.
UNREADABLE = (EOFError, OSError, cast(type[Exception], zlib_ng.error), pl.exceptions.PolarsError)


def opened(path: Path) -> IO[bytes]:
    return gzip_ng.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def blocks(file: IO[AnyStr], quote: AnyStr, start: AnyStr, size: int = 0) -> Iterator[AnyStr]:
    """`start` and the rest of the file, in one block or more.

    A block never ends inside quotes, where a cell may span lines.
    """
    while True:
        parts = [start, file.read(max(size, BLOCK_BYTES)), file.readline()]
        quotes = sum(part.count(quote) for part in parts if quote in part)
        while quotes % 2 and parts[-1]:
            parts.append(file.readline())
            quotes += parts[-1].count(quote)
        start = start[:0]
        yield start.join(parts)
        if not parts[-1]:
            return
