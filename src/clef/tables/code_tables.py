"""A user's table of codes, with a vector, a sequence or a description for each."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.tables.columns import find_column, require_column
from clef.tables.conversions import as_numbers, as_text, exactly
from clef.tables.fasta import FASTA_NAME, checked_sequence, read_fasta
from clef.tables.reading import TableSource, label_of, read_table


def read_codes(source: TableSource) -> pl.DataFrame:
    """`code`, then `vector`, `sequence` or `description`, from a table or a FASTA file.

    A vector is one column of lists, or else all the other columns.
    """
    if isinstance(source, str | Path) and re.fullmatch(FASTA_NAME, str(source), re.IGNORECASE):
        return read_fasta(source)
    frame, label = read_table(source, "embeddings").collect(), label_of(source, "embeddings")
    key = require_column(frame, "code", label)
    codes = frame.select(code=as_text(frame, key, label))
    if codes.is_empty() or codes["code"].has_nulls():
        raise ClefError(f"{label} is empty, or has a row with no code. Give each row one.")
    worded = {role: find_column(frame, role, label) for role in ("sequence", "description")}
    columns = {role: as_text(frame, name, label) for role, name in worded.items() if name}
    table = codes.hstack(frame.select(**columns)) if columns else codes
    if worded["sequence"]:
        rows = table.select("code", "sequence").rows()
        checked = [checked_sequence(text or "", f"{code!r} in {label}") for code, text in rows]
        table = table.with_columns(sequence=pl.Series(checked))
    elif others := [name for name in frame.columns if name not in (key, worded["description"])]:
        table = table.with_columns(vector=_vectors(frame.select(map(exactly, others)), label))
    table = table.unique(maintain_order=True)
    if len(repeated := table["code"].filter(table["code"].is_duplicated())):
        raise ClefError(f"{label} has different rows for {repeated[0]!r}. Keep one row a code.")
    return table


def _vectors(frame: pl.DataFrame, label: str) -> np.ndarray:
    cells = frame.to_series()
    if frame.width == 1 and cells.dtype == pl.String:  # a list, as pandas or numpy prints one
        cells = cells.str.extract_all(r"[^\s,;\[\]()]+")
    if frame.width == 1 and cells.dtype.is_nested():
        lists = cells.cast(pl.List(pl.Float64), strict=False)
        if lists.has_nulls() or lists.list.len().n_unique() > 1:
            raise ClefError(f"The vectors of {label} differ in length. Give them all one length.")
        vectors = lists.explode().to_numpy().reshape(len(lists), -1)
    else:
        numbers = (as_numbers(frame, name, label, allow_few=False) for name in frame.columns)
        vectors = frame.select(numbers).to_numpy()
    if not np.isfinite(vectors).all():
        raise ClefError(f"A vector of {label} has an empty or infinite number. Fill it in.")
    return vectors.astype(np.float32)
