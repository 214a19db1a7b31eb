"""Which values each variable can take: its bounds, its rounding, and how far a crisis can go."""

from dataclasses import dataclass

import numpy as np

from clef.features.scaling import EVERY, NO_BOUND, Columns, Scaling, fences

# Past this many widths of the central 95%, on both scales, a value is no crisis but a slip.
OUTER_WIDTHS, OUTER_LOG_WIDTHS = 6.0, 2.5
# A bound is a value that many measurements have, and hardly any passes.
FEWEST_AT_A_BOUND, LEAST_SHARE_AT_A_BOUND, MOST_PAST_A_BOUND = 30, 0.005, 0.01
BOUND_DEPTH = 0.25  # in typical changes
MOST_OFF_A_GRID = 0.02
MOST_OTHERS_OFF = 0.25  # besides the commonest value, as a sparse gene's zeros lie on any grid
FEWEST_REPEATS = 5  # measurements for each distinct value, or a grid could be chance
MOST_SCORES = 21  # as from 0 to 20
# At 0.1 a 90% interval just reaches the extreme value. Below 0.5 the median stays away from it.
CRISIS_RANGE, CRISIS_PRIOR, CRISIS_PRIOR_WEIGHT = (0.1, 0.45), 0.25, 4
CRISES_TO_LEARN_FROM = 30
NINES = np.array([99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99_999, 999_999], np.float32)


@dataclass(frozen=True)
class Support:
    """One number a variable in each field."""

    lowest: np.ndarray  # a bound with a point mass, such as 0 or a GCS of 3; else the floor
    highest: np.ndarray
    depth: np.ndarray  # in levels: how far past its bound training puts a value that is on it
    resolution: np.ndarray  # values are rounded to multiples of this from `origin`; 0 if not
    origin: np.ndarray
    is_score: np.ndarray  # it takes so few values that its median is one of them
    seen_low: np.ndarray  # the range in training, of the values that are possible
    seen_high: np.ndarray
    outer_low: np.ndarray  # of the values that are possible
    outer_high: np.ndarray
    crisis: np.ndarray  # the chance that a lone extreme value is real
    untried: np.ndarray  # 1 where training had no extreme value that was borne out, 0 with many

    @classmethod
    def continuous(cls, scaling: Scaling) -> "Support":
        """With nothing known but the floor."""
        zeros = np.zeros(len(scaling.floor))
        floor, top = scaling.floor, zeros + NO_BOUND
        return cls(floor, top, zeros, zeros, zeros, zeros > 0, -top, top, floor, top, zeros, zeros)

    @classmethod
    def fit(cls, samples: list[np.ndarray], scaling: Scaling) -> "Support":
        """From the samples of `Scaling.fit`."""
        rows = [_fit_variable(s[0], s[1], scaling, column) for column, s in enumerate(samples)]
        return cls(**{name: np.array([row[name] for row in rows]) for name in rows[0]})

    def is_possible(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (values >= self.outer_low[columns]) & (values <= self.outer_high[columns])

    def is_believed(
        self, scaling: Scaling, values: np.ndarray, previous: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """A value far outside the training range is believed if the one before bears it out.

        A sentinel never does: a row of nines, or one impossible value twice over.
        """
        believed = scaling.is_usual(values, columns)
        odd = np.flatnonzero(~believed)
        now, before, columns = values[odd], previous[odd], columns[odd]
        is_close = np.abs(now - before) <= 0.5 * np.maximum(np.abs(now), np.abs(before))
        is_unsigned = (now < scaling.floor[columns]) | (now == before)
        is_sentinel = is_unsigned & ~self.is_possible(now, columns)
        is_sentinel |= np.isin(np.abs(now), NINES) & (self.crisis[columns] > 0)
        believed[odd] = is_close & ~is_sentinel
        return believed

    def past_bounds(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Levels to add to targets, so that quantiles in a point mass come to rest past it."""
        on_top, on_bottom = values == self.highest[columns], values == self.lowest[columns]
        return self.depth[columns] * (on_top.astype(float) - on_bottom)

    def reined_in(self, levels: np.ndarray, scaling: Scaling, columns: np.ndarray) -> np.ndarray:
        """Quantiles [knots, Q, V] that pass all values seen in training do so logarithmically.

        No data shaped them, and on a log scale they would otherwise own the mean.
        """
        middle, step = len(levels) // 2, scaling.change[columns].astype(levels.dtype)
        for sign, seen, side in [
            (-1, self.seen_low, levels[:middle][::-1]),
            (1, self.seen_high, levels[middle + 1 :]),
        ]:
            limit = sign * scaling.to_levels(seen[columns], columns).astype(levels.dtype)
            excess = (sign * side - np.maximum(limit, sign * levels[middle] + 2 * step)) / step
            np.maximum(excess, 0, out=excess)
            side -= sign * step * (excess - np.log1p(excess))
        return levels

    def rounded(self, values: np.ndarray, columns: Columns = EVERY) -> np.ndarray:
        """As the variables [..., V] are recorded: 3.4, and not 3.4000000000000004."""
        resolution, origin = self.resolution[columns], self.origin[columns]
        step = np.where(resolution > 0, resolution, 1)
        digits = 10 ** np.ceil(3 - np.log10(step)).clip(0)
        on_grid = np.rint((origin + step * np.rint((values - origin) / step)) * digits) / digits
        return np.where(resolution > 0, on_grid, values)


def _fit_variable(
    values: np.ndarray, previous: np.ndarray, scaling: Scaling, column: int
) -> dict[str, float]:
    floor, low, high = (field[column] for field in (scaling.floor, scaling.low, scaling.high))
    signed = values[values >= min(floor, 0)].astype(float)
    on_both_scales = [fences(signed, 20 * float(np.abs(signed).max() or 1), OUTER_WIDTHS)]
    if floor >= 0 and (positive := signed[signed > 0]).size:
        on_both_scales.append(fences(positive, float(positive.min()) / 4, OUTER_LOG_WIDTHS))
    outer_low = max(min(low, *(ends[0] for ends in on_both_scales)), min(floor, 0))
    outer_high = min(max(high, *(ends[1] for ends in on_both_scales)), NO_BOUND)

    possible = signed[(signed >= outer_low) & (signed <= outer_high)]
    distinct, counts = np.unique(possible, return_counts=True)
    resolution, origin = _grid(distinct, counts)
    commonest = np.sort(counts)[-MOST_SCORES:].sum() / counts.sum()

    was_extreme = (previous >= outer_low) & (previous <= outer_high)
    was_extreme &= (previous < low) | (previous > high)
    now, before = (scaling.to_levels(a[was_extreme], np.array(column)) for a in (values, previous))
    borne_out = np.count_nonzero(np.abs(now - before) < np.abs(now))
    crisis = (borne_out + CRISIS_PRIOR * CRISIS_PRIOR_WEIGHT) / (len(now) + CRISIS_PRIOR_WEIGHT)
    return {
        "lowest": _bound(distinct, counts, otherwise=min(floor, 0)),
        "highest": _bound(distinct[::-1], counts[::-1], otherwise=NO_BOUND),
        "depth": BOUND_DEPTH * scaling.change[column],
        "resolution": resolution,
        "origin": origin,
        "is_score": bool(resolution and commonest > 0.9995),
        "seen_low": float(distinct[0]),
        "seen_high": float(distinct[-1]),
        "outer_low": outer_low,
        "outer_high": outer_high,
        "crisis": float(np.clip(crisis, *CRISIS_RANGE)),
        "untried": CRISES_TO_LEARN_FROM / (CRISES_TO_LEARN_FROM + borne_out),
    }


def _bound(distinct: np.ndarray, counts: np.ndarray, otherwise: float) -> float:
    """Among the distinct values, from the outermost inwards."""
    is_common = counts >= max(FEWEST_AT_A_BOUND, LEAST_SHARE_AT_A_BOUND * counts.sum())
    first = is_common.argmax()
    is_bound = is_common[first] and counts[:first].sum() <= MOST_PAST_A_BOUND * counts[first]
    return float(distinct[first]) if is_bound else otherwise


def _grid(distinct: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The widest spacing that nearly all values lie on, or 0, and one of those values."""
    common = np.sort(distinct[np.argsort(-counts, kind="stable")[:40]])
    origin = float(f"{distinct[counts.argmax()]:.7g}")
    if len(distinct) < 2 or counts.sum() < FEWEST_REPEATS * max(len(distinct), 10):
        return 0.0, origin
    span, others = np.ptp(common), counts.sum() - counts.max()
    # Counting the gaps over the whole span keeps the rounding of float32 out of the spacing.
    for gap in np.unique([float(f"{gap:.3g}") for gap in np.diff(common)])[::-1]:
        for spacing in (gap, span / np.rint(span / gap)):
            places = (distinct - origin) / spacing
            off = counts[np.abs(places - np.rint(places)) >= 0.02].sum()
            if off <= min(MOST_OFF_A_GRID * counts.sum(), MOST_OTHERS_OFF * others):
                return float(spacing), origin
    return 0.0, origin
