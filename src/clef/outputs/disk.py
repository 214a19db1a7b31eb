"""What writers of files and of folders share: flushing, and one message when the disk refuses."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os.path import expanduser
from pathlib import Path

from clef.errors import ClefError

# Each library raises an error of its own, and most quote the system's words in it.
_NO_ROOM = {
    **{os.strerror(code): os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)},
    "Invalid thrift: transport error": "a write failed",  # polars, in a Parquet file's footer
}
_FREE_SPACE = "It was left as it was. Free some space or choose another --out, and try again."


@contextmanager
def explaining_full_disk(written: str | Path, fix: str = _FREE_SPACE) -> Iterator[None]:
    """Name the output and the cause, whichever library was writing whichever part of it."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause:
            if reason := next((why for words, why in _NO_ROOM.items() if words in str(cause)), ""):
                raise ClefError(f"There is no room to write {written} ({reason}). {fix}") from error
            cause = cause.__cause__ or cause.__context__
        raise


def require_writable(path: Path) -> None:
    """Refuse an output that is protected, or whose folder can't be written in or made."""
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not parent.is_dir():
        raise ClefError(f"Can't write {path}: {parent} is a file. Choose another --out.")
    for place in (parent, path):
        if place.exists() and not os.access(place, os.W_OK):
            raise ClefError(f"Can't write {path}: {place} is read-only. Choose another --out.")


def input_paths(inputs: Iterable[object]) -> list[Path]:
    """The inputs that are files or folders, and the links in those folders, followed."""
    # Unlike Path's methods, these take any text, such as a long list of times.
    named = [expanduser(item) for item in inputs if isinstance(item, str | Path)]  # noqa: PTH111
    found = [Path(name) for name in named if os.access(name, os.F_OK)]
    links = [link for path in found for link in path.glob("*") if link.is_symlink()]
    return found + [link for link in links if link.exists()]


def beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.clef-{role}")


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
