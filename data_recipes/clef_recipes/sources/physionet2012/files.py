"""Finding each stay's file among the challenge's folders and archives."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from clef.errors import ClefError

# A browser numbers a second download, and wget keeps the address's query in the name.
_SET = re.compile(r"set-([abc])( ?\(\d+\))?(\.zip|\.tar|\.tar\.gz|\.tgz)?([?@]download)?")
_STAY = re.compile(r"\d{1,18}\.txt")
_WANTED = "Name the folder that holds set-a, set-b and set-c, as folders or archives."


class StayFile(NamedTuple):
    place: str  # for messages
    content: bytes

    @property
    def record_id(self) -> int:
        return int(Path(self.place).stem)


def stay_files(raw: Path) -> Iterator[StayFile]:
    """Every stay once, however many copies of its set there are."""
    seen: dict[int, str] = {}
    for found in _find_sets(raw):
        before = len(seen)
        for file in _in_folder(found) if found.is_dir() else _in_archive(found):
            if (record_id := file.record_id) in seen:
                raise ClefError(
                    f"{seen[record_id]} and {file.place} are the same stay. Remove one of them."
                )
            seen[record_id] = file.place
            yield file
        if len(seen) == before:
            raise ClefError(f"{found} has no stay's file, such as 132539.txt. {_WANTED}")


def _find_sets(raw: Path) -> list[Path]:
    """Each set's copy nearest to `raw`, which passes over the superseded sets in phase1/."""
    if not raw.exists():
        raise ClefError(f"There is nothing at {raw}. {_WANTED}")
    if raw.is_file() and not _SET.fullmatch(raw.name):
        raise ClefError(
            f"{raw} is not one of the sets. If it is the whole download, unpack it. {_WANTED}"
        )
    sets: dict[str, Path] = {}
    # An archive is whole or fails to open, while a folder may be half unpacked.
    for path in sorted(raw.rglob("set-*"), key=lambda p: (len(p.parts), p.is_dir(), p.name)):
        if match := _SET.fullmatch(path.name):
            sets.setdefault(match[1], path)
    return [sets[letter] for letter in sorted(sets)] or [raw]


def _in_folder(folder: Path) -> Iterator[StayFile]:
    for path in sorted(folder.rglob("*.txt"), key=str):
        if _STAY.fullmatch(path.name):
            yield StayFile(str(path), path.read_bytes())


def _in_archive(path: Path) -> Iterator[StayFile]:
    def is_stay(name: str) -> bool:
        return bool(_STAY.fullmatch(PurePosixPath(name).name))

    try:
        if ".zip" in path.name:
            with zipfile.ZipFile(path) as zipped:
                for name in filter(is_stay, zipped.namelist()):
                    yield StayFile(f"{path}/{name}", zipped.read(name))
        else:
            with tarfile.open(path) as tarred:
                for member in tarred:
                    if member.isfile() and is_stay(member.name):
                        file = tarred.extractfile(member)
                        yield StayFile(f"{path}/{member.name}", file.read() if file else b"")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError) as error:
        raise ClefError(f"{path} is damaged or incomplete. Download it again.") from error
