import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clef.errors import ClefError
from clef_recipes.hospital import download
from clef_recipes.sources import eicu


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A local stand-in for PhysioNet's eICU demo."""
    root = tmp_path / "served"
    root.mkdir()
    lines = []
    tables = [name.replace("drug", "Drug") for name in eicu.DEMO.tables]
    for table in [*tables, "vitalPeriodic", "vitalAperiodic"]:
        content = gzip.compress(table.encode())
        (root / f"{table}.csv.gz").write_bytes(content)
        lines.append(f"{hashlib.sha256(content).hexdigest()} {table}.csv.gz\n")
    (root / "SHA256SUMS.txt").write_text("".join(lines))
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setattr(eicu, "DEMO", replace(eicu.DEMO, url=url))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield root
    server.shutdown()
    server.server_close()


def test_only_the_recipes_tables_are_fetched_and_only_once(served, tmp_path):
    folder = download.fetch_demo("eicu", tmp_path / "demo")
    assert (folder / "infusionDrug.csv.gz").read_bytes() == (
        served / "infusionDrug.csv.gz"
    ).read_bytes()
    assert not (folder / "vitalPeriodic.csv.gz").exists()
    for file in served.iterdir():
        file.unlink()
    assert len(list(download.fetch_demo("eicu", folder).glob("*.gz"))) == 7


def test_vital_signs_are_fetched_when_asked_for(served, tmp_path):
    folder = download.fetch_demo("eicu", tmp_path / "demo", vitals=True)
    fetched = sorted(path.name for path in folder.glob("vital*"))
    assert fetched == ["vitalAperiodic.csv.gz", "vitalPeriodic.csv.gz"]


def test_a_terminal_gets_a_progress_bar(served, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    download.fetch_demo("eicu", tmp_path / "demo")
    assert "100%" in capsys.readouterr().err


def test_a_file_that_fails_its_checksum_is_discarded(served, tmp_path):
    (served / "lab.csv.gz").write_bytes(b"cut")
    with pytest.raises(ClefError, match=r"lab\.csv\.gz did not match its checksum"):
        download.fetch_demo("eicu", tmp_path / "demo")
    assert not (tmp_path / "demo" / "lab.csv.gz").exists()


def test_the_full_database_is_never_overwritten_by_the_demo(served, raw):
    folder = raw({"lab.csv.gz": "the real thing"})
    with pytest.raises(ClefError, match="left alone"):
        download.fetch_demo("eicu", folder)
    assert gzip.decompress((folder / "lab.csv.gz").read_bytes()) == b"the real thing\n"


def test_a_failed_download_says_what_to_do(served, tmp_path):
    (served / "SHA256SUMS.txt").unlink()
    with pytest.raises(ClefError, match="Check the connection"):
        download.fetch_demo("eicu", tmp_path / "demo")
