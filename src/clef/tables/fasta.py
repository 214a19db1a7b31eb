"""Protein sequences from a FASTA file, under every name that a factor may go by."""

import re
from pathlib import Path

import polars as pl

from clef.errors import ClefError
from clef.tables.blocks import opened

FASTA_NAME = r".*\.(fasta|fa|faa)(\.gz)?"


def read_fasta(path: str | Path) -> pl.DataFrame:
    """`code, sequence`: a row for each gene symbol, UniProt entry name and accession.

    Where records share a name, a gene symbol outranks the others, and then the first record wins.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise ClefError(f"There is no FASTA file at {path}.")
    with opened(path) as file:
        records = re.split(r"(?m)^>", file.read().decode("utf-8-sig", "replace"))[1:]
    if not records:
        raise ClefError(f"{path} is not FASTA: no line of it starts with '>'.")
    rows = []
    for record in records:
        header, _, residues = record.partition("\n")
        sequence = checked_sequence(residues, f"{header.strip()!r} in {path}")
        rows += [(rank, name, sequence) for rank, name in _names(header)]
    table = pl.DataFrame(rows, ["rank", "code", "sequence"], orient="row")
    ranked = table.sort("rank", maintain_order=True)
    return ranked.filter(pl.col("code").str.to_lowercase().is_first_distinct()).drop("rank")


def checked_sequence(residues: str, label: str) -> str:
    sequence = "".join(residues.split()).upper().rstrip("*")
    if not re.fullmatch("[A-Z]+", sequence):
        raise ClefError(f"The sequence of {label} is empty, or has more than amino acid letters.")
    if len(sequence) > 50 and set(sequence) <= set("ACGTUN"):
        raise ClefError(f"The sequence of {label} is DNA or RNA. Give the protein's sequence.")
    return sequence


def _names(header: str) -> list[tuple[int, str]]:
    symbols = [(0, name) for name in re.findall(r"(?:\bGN=|gene_symbol:)(\S+)", header)]
    identifier = (header.split() or [""])[0]
    if uniprot := re.fullmatch(r"(?:sp|tr)\|([^|]+)\|([^_]+)\S*", identifier):
        return [*symbols, (1, uniprot[2]), (2, uniprot[1])]
    return [*symbols, *((1, name) for name in identifier.split("|") if name)]
