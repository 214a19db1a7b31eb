"""A stored folder's kind and format version, and the checks on opening it."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clef.errors import ClefError
from clef.outputs.files import replacing_file
from clef.outputs.folders import recover, recover_all
from clef.outputs.inventory import Inventory, read_json

log = logging.getLogger(__name__)

MANIFEST = "manifest.json"
MADE_BY = {
    "dataset": "clef prepare",
    "run": "clef fit",
    "study": "clef seqcf fit",
    "simulation": "clef simulate",
    "tuning": "clef tune",
}
_UNCHECKED = (MANIFEST, "logs/")  # reading checks the manifest, and logs may be deleted


def write_manifest(folder: str | Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    document = {"kind": kind, "format_version": version, **content}
    with replacing_file(Path(folder) / MANIFEST) as scratch:
        scratch.write_text(json.dumps(document, indent=2, allow_nan=False), encoding="utf-8")


def read_manifest(folder: str | Path, kind: str, version: int) -> dict[str, Any]:
    """What `write_manifest` was given, if the folder is whole and this Clef can read it."""
    folder = Path(folder)
    recover(folder)
    remedy = f"Make one with `{MADE_BY[kind]}`."
    if not folder.exists():
        raise ClefError(f"There is no {kind} at {folder}. {remedy}")
    if not (folder / MANIFEST).is_file():
        raise ClefError(f"{folder} is not a Clef {kind}: it has no {MANIFEST}. {remedy}")
    content = read_json(folder / MANIFEST)
    found_kind, found_version = content.pop("kind", None), content.get("format_version")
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
    _require_whole(folder, kind)
    return content


def kind_of(folder: str | Path) -> str | None:
    """What a folder is or, if its manifest is damaged, was. None if it is absent or not Clef's."""
    folder = Path(folder)
    recover(folder)
    return read_json(folder / MANIFEST).get("kind") or Inventory.read(folder).kind


def newest(parent: str | Path, kind: str) -> Path:
    """The most recently made folder of this kind directly under `parent`."""
    recover_all(Path(parent))
    manifests = [p for p in Path(parent).glob(f"[!.]*/{MANIFEST}") if kind_of(p.parent) == kind]
    if not manifests:
        raise ClefError(
            f"There is no {kind} in {parent}/. Name one, or make one with `{MADE_BY[kind]}`."
        )
    folder = max(manifests, key=lambda path: path.stat().st_mtime_ns).parent
    log.info("Using the newest %s, %s", kind, folder)
    return folder


def _require_whole(folder: Path, kind: str) -> None:
    inventory = Inventory.read(folder)
    # A dataset may be huge, so the content of each of its files is checked as that is read.
    is_whole = inventory.has_size if kind == "dataset" else inventory.is_as_written
    for name in inventory.sizes:
        if not (name.startswith(_UNCHECKED) or is_whole(folder, name)):
            raise ClefError(
                f"The {kind} {folder} is damaged: {name} is missing, cut short or changed. Copy "
                f"it again, or make it again with `{MADE_BY[kind]}`."
            )
