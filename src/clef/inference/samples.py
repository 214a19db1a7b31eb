"""Sample paths: possible futures, each joint across variables and times."""

from hashlib import blake2b

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.model.copula import PARTS, Copula, Timing
from clef.model.distribution import Distribution

VALUES_AT_ONCE = 100_000


def sample_paths(
    distribution: Distribution,
    timing: Timing,
    copula: Copula,
    ids: pl.Series,
    count: int,
    seed: int,
) -> np.ndarray:
    """[Q, V, count]. A subject's depend on the seed and its id, and on no other subject."""
    variables = distribution.variables
    found = np.empty((len(timing.subject), len(variables), count))
    starts = timing.firsts[:: max(VALUES_AT_ONCE // found[0].size, 1)]
    streams: dict[int, np.random.Generator] = {}

    def noise(subjects: np.ndarray, turn: int, width: int) -> np.ndarray:
        if not turn:
            streams.clear()
            streams.update({s: subject_stream(ids[s], seed) for s in subjects.tolist()})
        shape = (PARTS, width, count)
        return np.stack([streams[s].standard_normal(shape, np.float32) for s in subjects.tolist()])

    for start, stop in zip(starts, [*starts[1:], len(found)], strict=True):
        for rows, scores in copula.paths(timing.take(slice(start, stop)), variables, noise):
            values = distribution.take(start + rows).at(np.moveaxis(scores, 2, 0))
            found[start + rows] = np.moveaxis(values, 0, 2)
    return found


def require_whole_number(value: object, option: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ClefError(f"{option} must be a whole number, {least} or more, not {value!r}.")


def subject_stream(subject_id: object, seed: int) -> np.random.Generator:
    digest = blake2b(str(subject_id).encode(), digest_size=8).digest()
    return np.random.default_rng([seed, int.from_bytes(digest)])
