"""The effects of doses that are given on some sampled paths and not on others.

On a path, a dose's effect depends on the level that it meets and on the rules' doses shortly before
it, and is linear in each. So the model is read once at a few points, for all paths.

Shapes: D doses, P points in time, S paths, R codes of the rules that modify effects, F features.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from clef.datasets.trajectories import Timeline, ranges
from clef.effects.curves import Basis, Links
from clef.effects.fitted import Effects
from clef.effects.lookup import CodeEffects
from clef.effects.modifiers import LARGEST_GAIN
from clef.features.doses import Doses
from clef.features.histories import Histories


class DosesAsked(NamedTuple):
    doses: Doses  # [D] by owner and time
    rows: np.ndarray  # their owners' last rows
    levels: np.ndarray  # that they usually meet; a certain dose with none only modifies others
    is_ruled: np.ndarray  # the rest are certain


class Contingent(NamedTuple):
    """Of the doses on one variable."""

    effects: "scipy.sparse.csc_array"  # [P, D * F] of each feature, in the order of `features`
    nearby: list["scipy.sparse.csr_array"]  # R of [D, D]: what a dose given adds to a modifier
    room: np.ndarray  # [R, D] before that modifier reaches its bound
    variation: np.ndarray  # [D] between subjects, as a share of the effect
    unknown: "scipy.sparse.csr_array"  # [P, D] 1 where the effect cannot be estimated

    @classmethod
    def of(
        cls,
        effects: Effects,
        histories: Histories,
        variable: int,
        ruled: list[CodeEffects],
        asked: DosesAsked,
        points: Timeline,
    ) -> "Contingent":
        doses, rows, levels, is_ruled = asked
        found = {r.curve.code: r for e in ruled for r in e.responses if variable in r.variables}
        if is_modified := any(response.curve.gain_count for response in found.values()):
            found |= {response.curve.code: response for response in effects.modified[variable]}
        responses = [found[code] for code in sorted(found)]
        acts = np.flatnonzero(is_ruled | np.isin(doses.code, list(found)) & np.isfinite(levels))
        after = points.search(doses.owner[acts], np.nextafter(doses.time[acts], np.inf))
        place, point = ranges(after, points.offsets[doses.owner[acts] + 1])
        dose, lag = acts[place], points.times[point] - doses.time[acts[place]]
        is_known, variation = ~is_ruled[dose], np.zeros(len(levels))
        for code, response in found.items():
            is_known |= (doses.code[dose] == code) & response.covers(lag)
            variation[is_ruled & (doses.code == code)] = response.variation
        shape = (len(points.times), len(levels))
        unknown = _sparse(np.ones((~is_known).sum()), point[~is_known], dose[~is_known], shape)

        nearby, room = [], []
        probes: list[np.ndarray | None] = [None]
        if is_modified:
            modifiers = effects.modifiers(variable)
            own = modifiers.own_responses(histories, rows)
            probes = [certain := modifiers.of(histories, doses, rows, own, chance=~is_ruled)]
            near, other, weight = modifiers.nearness(doses)
            for code in np.intersect1d(doses.code[is_ruled], modifiers.codes):
                counts = is_ruled[other] & (doses.code[other] == code)
                nearby.append(_sparse(weight[counts], near[counts], other[counts], shape[1:] * 2))
                cells = np.arange(len(levels)), modifiers.columns_of(code, doses.code, certain)
                room.append(LARGEST_GAIN - certain[cells])
                probes.append(raised := certain.copy())
                raised[cells] += 1

        point, dose, lag = point[is_known], dose[is_known], lag[is_known]
        readings = np.zeros((2 * len(probes) + 1, len(lag)))
        if len(lag):
            basis, links = Basis([r.curve for r in responses]), Links.apart(dose, lag)
            usable = doses._replace(code=np.where(np.isin(doses.code, basis.codes), doses.code, -1))
            coefficients = [r.coefficients[:, r.variables == variable][:, 0] for r in responses]
            for index, (probe, step) in enumerate((p, s) for p in probes for s in (0, 1)):
                terms = basis.matrix(links, usable, levels + step, probe)
                readings[index] = terms @ np.concatenate(coefficients)
                for slot, response in enumerate(responses * (not index)):
                    one = replace(response, scale=response.scale[:, response.variables == variable])
                    readings[-1] += one.errors(terms[:, basis.columns(slot)])[:, 0]
        readings[1:-1:2] -= readings[:-1:2]
        readings[2:-1] -= np.tile(readings[:2], (len(probes) - 1, 1))
        count = len(readings)
        columns = (dose * count + np.arange(count)[:, None]).ravel()
        by_feature = _sparse(
            readings.ravel(), np.tile(point, count), columns, (shape[0], shape[1] * count)
        )
        return cls(by_feature.tocsc(), nearby, np.array(room), variation, unknown)

    def features(self, doses: np.ndarray, distance: np.ndarray, given: np.ndarray) -> np.ndarray:
        """[d, F, S] of some doses that meet levels this far [d, S] from their usual ones.

        `given` [D, S] is 1 where a rule gives the dose. The last feature, left at 0, adds standard
        errors of the effect.
        """
        found = np.zeros((len(doses), 3 + 2 * len(self.nearby), given.shape[1]), np.float32)
        found[:, 0], found[:, 1] = 1, distance
        for index, (nearby, room) in enumerate(zip(self.nearby, self.room, strict=True)):
            exposure = np.minimum(nearby[doses] @ given, room[doses, None].astype(np.float32))
            found[:, 2 + 2 * index], found[:, 3 + 2 * index] = exposure, exposure * distance
        return found

    def change(self, doses: np.ndarray, features: np.ndarray) -> np.ndarray:
        """[P, S] what these doses add."""
        count = features.shape[1]
        columns = (doses[:, None] * count + np.arange(count)).ravel()
        return self.effects[:, columns] @ features.reshape(len(columns), -1)


def _sparse(
    entries: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> "scipy.sparse.csr_array":
    return scipy.sparse.csr_array((entries.astype(np.float32), (rows, columns)), shape)
