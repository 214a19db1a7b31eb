"""What Clef wrote in a folder, with sizes and digests. Anything else there is the user's."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

INVENTORY = ".clef-files.json"


@dataclass(frozen=True)
class Inventory:
    """Files go by their names inside the folder. A folder that Clef did not make has none."""

    kind: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)

    @classmethod
    def take(cls, folder: Path, kind: str) -> "Inventory":
        files = {name: folder / name for name in file_names(folder)}
        sizes = {name: file.stat().st_size for name, file in files.items()}
        return cls(kind, sizes, {name: _digest(file) for name, file in files.items()})

    @classmethod
    def read(cls, folder: Path) -> "Inventory":
        stored = read_json(folder / INVENTORY)
        return cls(stored.get("kind"), stored.get("sizes", {}), stored.get("digests", {}))

    def write(self, folder: Path) -> None:
        (folder / INVENTORY).write_text(json.dumps(asdict(self)), encoding="utf-8")

    def has_size(self, folder: Path, name: str) -> bool:
        file = folder / name
        return file.is_file() and file.stat().st_size == self.sizes.get(name)

    def is_as_written(self, folder: Path, name: str) -> bool:
        return self.has_size(folder, name) and _digest(folder / name) == self.digests.get(name)


def file_names(folder: Path) -> list[str]:
    """Every file and link under a folder, apart from its inventory."""
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted({path.relative_to(folder).as_posix() for path in files} - {INVENTORY})


def written_folder(file: Path) -> Path | None:
    """The folder in which Clef wrote this file, if it did."""
    file = file.resolve()
    for folder in file.parents:
        if file.relative_to(folder).as_posix() in Inventory.read(folder).sizes:
            return folder
    return None


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one where the file is absent or damaged."""
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
