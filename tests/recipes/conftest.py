import gzip

import pytest

from clef.tables import blocks, streaming


@pytest.fixture
def small_batches(monkeypatch):
    """Treat a few rows as a large table: in several batches, by way of scratch files."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 40)
    monkeypatch.setattr(streaming, "BATCH_ROWS", 7)
    monkeypatch.setattr(streaming, "MEGABYTE", 0)


@pytest.fixture
def raw(tmp_path):
    """Write CSV files, given as indented text by file name, and return their folder."""

    def write(files):
        for name, text in files.items():
            path = tmp_path / "raw" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            content = "".join(f"{line.strip()}\n" for line in text.strip().splitlines()).encode()
            path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / "raw"

    return write
