"""How each code was dosed in training: in what sizes, and how much of it in a short time.

Shapes: K codes with an effect, W windows, D doses, S paths.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from clef.datasets.trajectories import Timeline, Trajectories, offsets_of
from clef.effects.support import FEWEST_RECIPIENTS
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.schema import Schema

WINDOWS = 0.5 * 3.0 ** np.arange(7)  # in the pace's unit
WITNESSES = 3  # subjects who had that much, as one or two may be slips of the record
MOST_SIZES = 12
CENTRAL = (0.025, 0.975)  # of the doses, between which sizes are offered
ROUND_NUMBERS = np.array([1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10])


@dataclass(frozen=True)
class Dosing:
    dosed_codes: np.ndarray  # [K] ascending
    windows: np.ndarray  # [W] lengths of time
    most_stacked: np.ndarray  # [K, W] in usual doses
    sizes: np.ndarray  # [K, MOST_SIZES] ascending, in the code's unit, then NaN

    @classmethod
    def of(
        cls,
        codes: list[int],
        histories: Iterable[Histories],
        trajectories: Iterable[Trajectories],
        schema: Schema,
    ) -> "Dosing":
        known, windows = np.array(codes, dtype=np.int64), WINDOWS * schema.pace.unit
        most = np.zeros((len(known), WITNESSES, len(windows)))
        for part in histories if codes else ():
            doses = Doses.recorded(part)
            doses = doses.take(np.isin(doses.code, known))
            series, of_dose = np.unique(
                doses.code * len(part.statics) + doses.owner, return_inverse=True
            )
            peaks = np.zeros((len(windows), len(series)))
            for peak, total in zip(peaks, stacked(doses, doses, windows), strict=True):
                np.maximum.at(peak, of_dose, total[:, 0])
            bounds = offsets_of(np.searchsorted(known, series // len(part.statics)), len(known))
            for slot, own in enumerate(np.split(peaks.T, bounds[1:-1])):
                most[slot] = np.sort(np.vstack([most[slot], own]), axis=0)[-WITNESSES:]
        sizes, given = np.full((len(known), MOST_SIZES), np.nan), {}
        if codes:
            given = pl.concat(map(_counted, trajectories)).partition_by("code", as_dict=True)
        for slot, name in enumerate(schema.vocabulary.table["code"].gather(known)):
            found = _sizes(given[(name,)]) if (name,) in given else np.empty(0)
            sizes[slot, : len(found)] = found
        return cls(known, windows, most[:, 0].clip(1), sizes)

    def sizes_of(self, code: int) -> np.ndarray:
        """Empty for a code with no effect of its own, or with no recorded doses."""
        found = self.sizes[self.dosed_codes == code].ravel()
        return found[np.isfinite(found)]

    def room(self, course: Doses, asked: Doses) -> np.ndarray:
        """[W, D] how much more than the course's doses could lead up to each asked one."""
        most = np.full((len(asked.code), len(self.windows)), np.inf)
        known = np.isin(asked.code, self.dosed_codes)
        most[known] = self.most_stacked[np.searchsorted(self.dosed_codes, asked.code[known])]
        return 1.001 * most.T - np.hstack(list(stacked(course, asked, self.windows))).T


def stacked(
    doses: Doses, asked: Doses, windows: np.ndarray, amounts: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """For each window, [asked, S]: the owner's total of that code, up to and with that time.

    `amounts` [D, S] replaces the doses' own.
    """
    amounts = doses.amount[:, None] if amounts is None else amounts
    width = 1 + max(doses.code.max(initial=0), asked.code.max(initial=0))
    keys = np.concatenate([each.owner * width + each.code for each in (doses, asked)])
    distinct, series = np.unique(keys, return_inverse=True)
    series, own = np.split(series, [len(doses.code)])
    order = np.lexsort((doses.time, series))
    timeline = Timeline(offsets_of(series, len(distinct)), doses.time[order])
    totals = np.zeros((len(order) + 1, amounts.shape[1]))
    np.cumsum(amounts[order], axis=0, dtype=float, out=totals[1:])
    so_far = totals[timeline.search(own, np.nextafter(asked.time, np.inf))]
    for window in windows:
        yield so_far - totals[timeline.search(own, asked.time - 0.999 * window)]


def _counted(part: Trajectories) -> pl.DataFrame:
    rows = pl.DataFrame({"code": part.codes, "dose": part.doses, "owner": part.conditions.owners})
    rows = rows.filter(pl.col("dose").is_finite(), pl.col("dose") > 0)
    dose = pl.col("dose").cast(pl.Float64).round_sig_figs(3)
    return rows.group_by("code", dose).agg(subjects=pl.col("owner").n_unique())


def _sizes(counted: pl.DataFrame) -> np.ndarray:
    """The commonest doses where a few make up nearly all, and otherwise round ones in the range."""
    doses, counts = counted.group_by("dose").agg(pl.sum("subjects")).sort("dose").to_numpy().T
    commonest = np.argsort(-counts, kind="stable")[:MOST_SIZES]
    commonest = commonest[counts[commonest] >= max(FEWEST_RECIPIENTS, CENTRAL[0] * counts.max())]
    if counts[commonest].sum() >= 0.8 * counts.sum():
        return np.sort(doses[commonest])
    low, middle, high = np.quantile(
        doses, [CENTRAL[0], 0.5, CENTRAL[1]], weights=counts, method="inverted_cdf"
    )
    wanted = np.geomspace(max(low, middle / 8), high, MOST_SIZES)
    decade = 10 ** np.floor(np.log10(wanted))
    rounded = decade * ROUND_NUMBERS[np.abs(wanted / decade - ROUND_NUMBERS[:, None]).argmin(0)]
    inside = rounded[(rounded >= low) & (rounded <= high)]
    return np.unique([float(f"{dose:.3g}") for dose in (inside if len(inside) else [middle])])
