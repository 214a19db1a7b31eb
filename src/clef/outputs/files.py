"""Single files: checked before the work starts, written aside, and moved into place."""

import glob
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
import psutil

from clef.errors import ClefError
from clef.outputs.disk import beside, explaining_full_disk, flush, input_paths, require_writable
from clef.outputs.inventory import written_folder

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_FORMULA = r"^([=@\t\r]|[+-].)"
_SIGNED_AMOUNT = r"^[+-]([\d.]+([eE][+-]?\d+)?[a-z]*)+$"  # such as -5 or +24h, which runs nothing


def check_output(
    path: str | Path, inputs: Iterable[object] = (), suffixes: tuple[str, ...] = TABLE_SUFFIXES
) -> Path:
    """Refuse a file that can't be written, is an input, or is part of a folder that Clef made.

    Inputs that are not paths are ignored.
    """
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise ClefError(f"Can't write {path}: end its name with {' or '.join(suffixes)}.")
    require_writable(path)
    _remove_abandoned_scratch(path.resolve())
    if not path.exists():
        return path
    if not path.is_file():
        raise ClefError(f"Can't write {path}: it is a folder or a device. Name a file.")
    folder = written_folder(path)
    if any(given.samefile(path) or given.samefile(folder or path) for given in input_paths(inputs)):
        raise ClefError(f"{path} is one of this command's inputs. Choose another --out.")
    if folder:
        raise ClefError(f"{path} is a part of {folder}, which needs it. Choose another --out.")
    return path


@contextmanager
def replacing_file(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place on success."""
    target = Path(path).resolve()
    scratch = beside(target, f"{os.getpid()}-{secrets.token_hex(4)}{target.suffix}")
    with explaining_full_disk(Path(path)):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.exists():  # first, so that a private file's successor is never public
                scratch.touch(0o600)
            yield scratch
            flush(scratch)
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def write_table(frame: pl.DataFrame | pl.LazyFrame, path: str | Path) -> None:
    """Write CSV, TSV or Parquet by suffix. In CSV and TSV, a would-be formula gets a leading '.

    A lazy frame is streamed.
    """
    suffix = check_output(path).suffix.lower()
    with replacing_file(path) as scratch:
        if suffix == ".parquet":
            frame.lazy().sink_parquet(scratch)
        else:
            _escape_formulas(frame).sink_csv(scratch, separator="\t" if suffix == ".tsv" else ",")


def _remove_abandoned_scratch(target: Path) -> None:
    """What a killed command had written of this file may hold patients' data."""
    prefix = beside(target, "").name
    for scratch in target.parent.glob(glob.escape(prefix) + "*"):
        writer = re.match(r"(\d+)-[0-9a-f]{8}", scratch.name.removeprefix(prefix))
        if writer and not psutil.pid_exists(int(writer[1])):
            with suppress(OSError):
                scratch.unlink()


def _escape_formulas(frame: pl.DataFrame | pl.LazyFrame) -> pl.LazyFrame:
    """With a leading ' on every cell and heading that a spreadsheet would run."""
    names = frame.collect_schema().names()
    headings = pl.select(_escaped(pl.lit(pl.Series(names, dtype=pl.String)))).to_series()
    text = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
    return frame.lazy().with_columns(_escaped(text)).rename(dict(zip(names, headings, strict=True)))


def _escaped(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_AMOUNT)
    return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)
