"""Embeddings from a knowledge graph, or from the hierarchy that codes spell out themselves."""

import re

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.features.embeddings.words import direction
from clef.tables.columns import find_column
from clef.tables.conversions import as_text
from clef.tables.reading import TableSource, label_of, read_table

HOPS = (0.5, 1.0, 1.0, 0.5)  # the weight of a node itself, its neighbours, theirs, and so on
_ENDS = [("source", "target"), ("head", "tail"), ("from", "to"), ("x_name", "y_name")]


def ancestors(code: str, description: str | None = None) -> set[str]:
    """A code and its prefixes: `icd10//E11.9` gives `icd10/e`, `icd10/e11`, `icd10/e119`."""
    namespace, *parts = re.split(
        r"//|\|", code.casefold() if "//" in code else f"//{code.casefold()}"
    )
    path, found = namespace, set()
    for part in map(str.strip, parts):
        path += "/"
        if re.fullmatch(r"[a-z]?\d[\da-z.]*", part):
            part = part.replace(".", "")
            found |= {path + part[:length] for length in range(1, len(part))}
        path += part
        found.add(path)
    return found


def embed_graph(source: TableSource) -> pl.DataFrame:
    """`code, vector` for every node of an edge list: random directions, spread along the edges.

    Nodes with neighbours in common end up close. Edges have no direction, weight or type here.
    """
    frame, label = read_table(source, "graph"), label_of(source, "graph")
    named = ([find_column(frame, end, label) for end in ends] for ends in _ENDS)
    columns = next(([a, b] for a, b in named if a and b), frame.collect_schema().names())
    if len(columns) != 2:
        raise ClefError(f"{label} is not an edge list. Name its two ends source and target.")
    edges = frame.select(as_text(frame, name, label) for name in columns).drop_nulls().collect()
    if edges.is_empty():
        raise ClefError(f"{label} has no edges. Give it rows of source and target.")
    nodes = pl.concat(edges.get_columns()).unique().sort()
    one, other = (positions(ends, nodes) for ends in edges)
    links = csr_array((np.ones(len(one), np.float32), (one, other)), shape=(len(nodes),) * 2)
    links = ((links + links.T) > 0).astype(np.float32)
    # Hubs speak less, or everything near one would look alike.
    voice = links.sum(axis=1)[:, None] ** -0.5
    reached = np.array([direction(node) for node in nodes], dtype=np.float32)
    vectors = np.zeros_like(reached)
    for weight in HOPS:
        reached /= np.linalg.norm(reached, axis=1, keepdims=True)
        vectors += weight * reached
        reached = links @ (voice * reached)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return pl.DataFrame({"code": nodes, "vector": vectors})
