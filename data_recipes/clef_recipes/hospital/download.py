"""Downloading a source's open demo from PhysioNet."""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import pooch

from clef.errors import ClefError
from clef_recipes.registry import SOURCES, Demo

log = logging.getLogger(__name__)

CHECKSUMS = "SHA256SUMS.txt"


def fetch_demo(source: str, folder: Path, vitals: bool = False) -> Path:
    """Download the tables that the recipe reads, each checked against the published checksum.

    Files that are already there and intact are not fetched again. No other file is replaced.
    """
    demo = _demo_of(source)
    if vitals:
        demo = replace(demo, tables=(*demo.tables, *SOURCES[source].load().VITALS_TABLES))
    url = demo.url
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        checksums = _checksums(demo, folder, source)
    except OSError as error:
        raise _unreachable(url, folder, error) from error
    for name, checksum in checksums.items():
        if (folder / name).exists() and pooch.file_hash(str(folder / name)) != checksum:
            raise ClefError(
                f"{folder / name} is not the demo's file, so it was left alone. Remove it, or "
                "name another folder for the demo."
            )
    for name, checksum in checksums.items():
        if not (folder / name).exists():
            log.info("Downloading %s", name)
            _download(url + name, checksum, folder / name)
    return folder


def _demo_of(source: str) -> Demo:
    demo: Demo | None = getattr(SOURCES[source].load(), "DEMO", None)
    if demo is None:
        others = " and ".join(name for name in SOURCES if hasattr(SOURCES[name].load(), "DEMO"))
        raise ClefError(f"There is no demo of {source}. There is one of {others}.")
    return demo


def _checksums(demo: Demo, folder: Path, source: str) -> dict[str, str]:
    url = demo.url
    listing = Path(pooch.retrieve(url + CHECKSUMS, None, f"{source}-demo-{CHECKSUMS}", folder))
    words = listing.read_text(encoding="utf-8", errors="replace").split()
    wanted = {f"{table.lower()}.csv.gz" for table in demo.tables}
    pairs = zip(words[1::2], words[::2], strict=False)
    checksums = {name: checksum for name, checksum in pairs if name.lower() in wanted}
    if len(checksums) < len(wanted):
        listing.unlink()
        raise ClefError(f"{url}{CHECKSUMS} does not list the demo's tables. Try again later.")
    return checksums


def _download(url: str, checksum: str, path: Path) -> None:
    try:
        pooch.retrieve(url, checksum, path.name, path.parent, progressbar=sys.stderr.isatty())
    except OSError as error:
        raise _unreachable(url, path.parent, error) from error
    except ValueError as error:
        raise ClefError(
            f"{url} did not match its checksum, and was discarded. Try again."
        ) from error


def _unreachable(url: str, folder: Path, error: OSError) -> ClefError:
    return ClefError(
        f"Can't download {url} ({type(error).__name__}). Check the connection, or put the files "
        f"in {folder} yourself and name that folder."
    )
