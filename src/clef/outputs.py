"""Writing files and folders so that a kill or an error leaves the old output whole."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from clef.errors import ClefError

log = logging.getLogger(__name__)

MANIFEST = "manifest.json"
INVENTORY = ".clef-files.json"  # what Clef wrote in a folder; anything else there is the user's
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
MADE_BY = {
    "dataset": "clef prepare",
    "run": "clef fit",
    "study": "clef seqcf fit",
    "simulation": "clef simulate",
}
# A spreadsheet would run such a cell as a formula. Signed numbers and offsets (+24h) are harmless.
_FORMULA = r"^([=@\t\r]|[+-].*[(!|]|[+-][A-Za-z=@])"


def check_output(
    path: str | Path, inputs: Iterable[object] = (), suffixes: tuple[str, ...] = TABLE_SUFFIXES
) -> Path:
    """Refuse, before the work starts, a file that can't be written or is one of the inputs.

    Inputs that are not paths are ignored. An input folder protects the files Clef wrote in it.
    """
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise ClefError(f"Can't write {path}: end its name with {' or '.join(suffixes)}.")
    if path.is_dir():
        raise ClefError(f"Can't write {path}: it is a folder. Name a file.")
    if path.exists():
        for given in (Path(item) for item in inputs if isinstance(item, str | Path)):
            held = [given / name for name in _inventory(given).get("files", ())]
            if any(file.exists() and path.samefile(file) for file in [given, *held]):
                raise ClefError(f"{path} is one of this command's inputs. Choose another --out.")
    return path


@contextmanager
def replacing_file(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place on success."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _beside(path, f"{os.getpid()}{path.suffix}")
    try:
        yield scratch
        _flush(scratch)
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_table(frame: pl.DataFrame, path: str | Path) -> None:
    """Write CSV, TSV or Parquet by suffix. In CSV and TSV, a would-be formula gets a leading '."""
    suffix = check_output(path).suffix.lower()
    with replacing_file(path) as scratch:
        if suffix == ".parquet":
            frame.write_parquet(scratch)
            return
        text = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
        inert = frame.with_columns(text.str.replace(_FORMULA, "'$1"))
        inert.columns = pl.Series(frame.columns).str.replace(_FORMULA, "'$1").to_list()
        inert.write_csv(scratch, separator="\t" if suffix == ".tsv" else ",")


@contextmanager
def replacing_folder(out: str | Path, kind: str, keep_unfinished: bool = False) -> Iterator[Path]:
    """Yield a staging folder, and swap it in for `out` on success.

    Files that a user added to the old folder move to the new one. With `keep_unfinished`, the
    staging folder survives an interruption and the next call yields it again.
    """
    out = Path(out).resolve()
    check_folder(out, kind)
    out.parent.mkdir(parents=True, exist_ok=True)
    staging = unfinished_folder(out)
    with _locked(out):
        _finish_swap(out)
        if not keep_unfinished:
            shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(exist_ok=True)
        try:
            yield staging
            _take_inventory(staging, kind)
            check_folder(out, kind)
            if out.exists():
                shutil.copymode(out, staging)
                out.rename(_beside(out, "previous"))
            staging.rename(out)
        finally:
            _finish_swap(out)
            if not keep_unfinished:
                shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):
                staging.rmdir()


def unfinished_folder(out: str | Path) -> Path:
    """Where `replacing_folder` stages `out`."""
    return _beside(Path(out).resolve(), "unfinished")


def check_folder(out: str | Path, kind: str) -> None:
    """Refuse an output folder that Clef may not replace."""
    out = Path(out).resolve()
    if not out.exists():
        return
    if not out.is_dir():
        raise ClefError(f"{out} is a file, and a {kind} is a folder. Choose another --out.")
    if Path.cwd().is_relative_to(out) or out.is_mount():
        raise ClefError(
            f"{out} can't be replaced, because it holds the working directory or is a mount "
            f"point. Name a folder inside it, such as --out {out / kind}."
        )
    if any(out.iterdir()) and _inventory(out).get("kind") != kind:
        raise ClefError(
            f"{out} is not empty and is not a {kind} that Clef made, so it was left alone. "
            "Choose another --out, or remove the folder."
        )


def write_manifest(folder: str | Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    document = {"kind": kind, "format_version": version, **content}
    with replacing_file(Path(folder) / MANIFEST) as scratch:
        scratch.write_text(json.dumps(document, indent=2, allow_nan=False), encoding="utf-8")


def read_manifest(folder: str | Path, kind: str, version: int) -> dict[str, Any]:
    """The content given to `write_manifest`, if this Clef can read the folder."""
    folder = Path(folder)
    _recover(folder.resolve())
    remedy = f"Make one with `{MADE_BY.get(kind, 'clef')}`."
    if not folder.exists():
        raise ClefError(f"There is no {kind} at {folder}. {remedy}")
    if not (folder / MANIFEST).is_file():
        raise ClefError(f"{folder} is not a Clef {kind}: it has no {MANIFEST}. {remedy}")
    content = _read_json(folder / MANIFEST)
    found_kind, found_version = content.pop("kind", None), content.pop("format_version", None)
    if not isinstance(found_version, int):
        raise ClefError(
            f"{folder / MANIFEST} is cut short or is not Clef's. Copy the {kind} again."
        )
    if found_kind != kind:
        raise ClefError(f"{folder} is a {found_kind}, and a {kind} is needed here. {remedy}")
    if found_version > version:
        raise ClefError(
            f"{folder} has {kind} format {found_version}, and this Clef reads up to {version}. "
            "Upgrade Clef."
        )
    return content


def newest(parent: str | Path, kind: str) -> Path:
    """The most recently made folder of this kind directly under `parent`."""
    for interrupted in Path(parent).glob(".*.previous"):
        _recover(interrupted.with_name(interrupted.stem[1:]).resolve())
    manifests = [
        path
        for path in Path(parent).glob(f"[!.]*/{MANIFEST}")
        if _read_json(path).get("kind") == kind
    ]
    if not manifests:
        raise ClefError(
            f"There is no {kind} in {parent}/. Name one, or make one with "
            f"`{MADE_BY.get(kind, 'clef')}`."
        )
    folder = max(manifests, key=lambda path: path.stat().st_mtime_ns).parent
    log.info("Using the newest %s, %s", kind, folder)
    return folder


def _beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}")


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    lock = FileLock(_beside(out, "lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ClefError(
            f"Another Clef command is writing {out}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _recover(out: Path) -> None:
    if out.name and _beside(out, "previous").exists():
        with FileLock(_beside(out, "lock")):
            _finish_swap(out)


def _finish_swap(out: Path) -> None:
    """Complete or undo a swap from any point at which it may have been cut off."""
    previous = _beside(out, "previous")
    if not previous.exists():
        return
    if not out.exists():
        previous.rename(out)
        return
    digests = _inventory(previous).get("files", {})
    for name in _file_names(previous):
        file = previous / name
        if name in (INVENTORY, MANIFEST):
            continue
        if name in digests and digests[name] == _digest(file):
            file.unlink()
            continue
        target = out / name
        while target.exists():
            target = target.with_name(f"{target.name}.kept")
        target.parent.mkdir(parents=True, exist_ok=True)
        file.rename(target)
        log.info("Kept %s, which was added or changed after Clef wrote the folder.", target)
    shutil.rmtree(previous)


def _take_inventory(folder: Path, kind: str) -> None:
    digests = {name: _digest(folder / name) for name in _file_names(folder)}
    (folder / INVENTORY).write_text(json.dumps({"kind": kind, "files": digests}), encoding="utf-8")
    for name in [*digests, INVENTORY]:
        _flush(folder / name)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _inventory(folder: Path) -> dict[str, Any]:
    return _read_json(folder / INVENTORY)


def _file_names(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def _read_json(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one where the file is absent or damaged."""
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
