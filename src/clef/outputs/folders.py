"""Folders: filled aside under a lock, then swapped in. A swap that was cut off can be finished."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from clef.errors import ClefError
from clef.outputs.disk import beside, explaining_full_disk, flush, input_paths, require_writable
from clef.outputs.inventory import INVENTORY, Inventory, file_names

log = logging.getLogger(__name__)


def check_folder(out: str | Path, kind: str, inputs: Iterable[object] = ()) -> None:
    """Refuse an output folder that Clef may not replace. Inputs that are not paths are ignored."""
    out = Path(out).resolve()
    if Path.cwd().is_relative_to(out) or os.path.ismount(out):  # Path.is_mount raises on Windows
        raise ClefError(
            f"{out} can't be replaced, because it holds the working directory or is a mount "
            f"point. Name a folder inside it, such as --out {out / kind}."
        )
    require_writable(out)
    if not out.exists():
        return
    if not out.is_dir():
        raise ClefError(f"{out} is a file, and a {kind} is a folder. Choose another --out.")
    for given in input_paths(inputs):
        if any(map(out.samefile, [given, *given.resolve().parents])):
            raise ClefError(
                f"{given} is one of this command's inputs, and lies in {out}. Choose another --out."
            )
    if any(out.iterdir()) and Inventory.read(out).kind != kind:
        raise ClefError(
            f"{out} is not empty and is not a {kind} that Clef made, so it was left alone. "
            "Choose another --out, or remove the folder."
        )


@contextmanager
def replacing_folder(out: str | Path, kind: str, keep_unfinished: bool = False) -> Iterator[Path]:
    """Yield a staging folder, and swap it in for `out` on success.

    Files that a user added to the old folder move to the new one. With `keep_unfinished`, the
    staging folder survives an interruption and the next call yields it again.
    """
    check_folder(out, kind)
    target, staging = Path(out).resolve(), unfinished_folder(out)
    with explaining_full_disk(Path(out)), _locked(target):
        _finish_swap(target)
        if not keep_unfinished:
            shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(exist_ok=True)
        try:
            for leftover in [staging / INVENTORY, *staging.rglob(beside(Path("*"), "*").name)]:
                leftover.unlink(missing_ok=True)
            _inherit_mode(target, staging)
            yield staging
            _record_and_flush(staging, kind)
            check_folder(target, kind)
            _inherit_mode(target, staging)
            if target.exists():
                target.rename(beside(target, "previous"))
            staging.rename(target)
        finally:
            _finish_swap(target)
            if not keep_unfinished:
                shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):
                staging.rmdir()


def unfinished_folder(out: str | Path) -> Path:
    """Where `replacing_folder` stages `out`."""
    return beside(Path(out).resolve(), "unfinished")


def recover(out: Path) -> None:
    """Make a folder whole, if its writer was killed in the middle of the swap."""
    out = out.resolve()
    if out.name and beside(out, "previous").exists():
        with FileLock(beside(out, "lock")):
            _finish_swap(out)


def recover_all(parent: Path) -> None:
    for previous in parent.glob(beside(Path("*"), "previous").name):
        recover(previous.with_name(previous.stem[1:]))


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    out.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(beside(out, "lock"))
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


def _inherit_mode(out: Path, staging: Path) -> None:
    if out.exists():
        shutil.copymode(out, staging)


def _record_and_flush(staging: Path, kind: str) -> None:
    inventory = Inventory.take(staging, kind)
    inventory.write(staging)
    for name in [*inventory.sizes, INVENTORY]:
        flush(staging / name)


def _finish_swap(out: Path) -> None:
    """Complete or undo a swap from any point at which it may have been cut off."""
    previous = beside(out, "previous")
    if not previous.exists():
        return
    if not out.exists():
        previous.rename(out)
        return
    inventory = Inventory.read(previous)
    ours = {folder for name in inventory.sizes for folder in (previous / name).parents}
    # A folder of the user's moves whole, so that it keeps its permissions.
    for entry in sorted(previous.rglob("*")):
        if entry.parent in ours and entry not in ours and entry.is_dir():
            _keep(entry, out / entry.relative_to(previous))
    for name in file_names(previous):
        if (previous / name).is_symlink() or not inventory.is_as_written(previous, name):
            _keep(previous / name, out / name)
        else:
            (previous / name).unlink()
    shutil.rmtree(previous)


def _keep(entry: Path, target: Path) -> None:
    while target.exists() or target.is_symlink():
        target = target.with_name(f"{target.name}.kept")
    target.parent.mkdir(parents=True, exist_ok=True)
    entry.rename(target)
    log.info("Kept %s, which was added or changed after Clef wrote the folder.", target)
