"""A request's queries as routes through an atlas. Queries with one itinerary share a route."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clef.cells.atlas import Atlas
from clef.cells.routes import NoRouteError, Origin, Route
from clef.cells.steps import REPLICATES
from clef.inference.cell_arms import CellArm
from clef.inference.request import Request
from clef.inference.samples import subject_stream

VALUES_AT_ONCE = 4_000_000
NO_STEP = -1


@dataclass(frozen=True)
class CellFutures:
    """Of Q queries. One that has no route gets NaN."""

    atlas: Atlas
    request: Request
    origins: np.ndarray  # [Q] each one's last step of the request, or NO_STEP
    routes: list[tuple[np.ndarray, Route]]  # each with its queries
    obstacles: Counter[str]  # the queries with no route, by reason

    @classmethod
    def of(
        cls,
        atlas: Atlas,
        request: Request,
        start: np.ndarray,
        arm: CellArm,
        last_day: float = np.inf,
    ) -> "CellFutures":
        """Measurements count up to `start` [N]. A cell of the `last_day` has no route."""
        steps, subject = request.trajectories.steps, request.subject
        before = np.minimum(request.time, np.nextafter(start[subject], np.inf))
        origins = steps.search(subject, before) - 1
        origins[origins < steps.offsets[subject]] = NO_STEP
        began = np.append(steps.times, atlas.days[None][0])[origins]

        # A matrix's cell is its own label, so the average cell may not stand in for its past.
        is_past = np.zeros(len(subject), dtype=bool)
        if request.cells is not None:
            is_past = (
                request.time <= np.append(request.cells.days, -np.inf)[request.cell_rows[subject]]
            )

        plans, alike = arm.by_subject(atlas, request), defaultdict(list)
        for query in np.flatnonzero((began < last_day) & ~is_past).tolist():
            end = min(request.time[query], last_day)
            alike[plans[subject[query]], began[query], end, origins[query] == NO_STEP].append(query)

        batches = _batches(atlas, request)
        routes, values = [], request.trajectories.values
        obstacles = +Counter({"they are not after their cell's own day": int(is_past.sum())})
        for (plan, since, end, is_unmeasured), queries in alike.items():
            own = (
                Origin(filled(atlas, values[origins[queries]]), batches[subject[queries]])
                if not is_unmeasured
                else None
            )
            try:
                routes.append(
                    (np.array(queries), Route.of(atlas, own, plan.itinerary(atlas, since, end)))
                )
            except NoRouteError as reason:
                obstacles[str(reason)] += len(queries)
        return cls(atlas, request, origins, routes, obstacles)

    @cached_property
    def is_answered(self) -> np.ndarray:
        found = np.zeros(len(self.origins), dtype=bool)
        for queries, _ in self.routes:
            found[queries] = True
        return found

    @cached_property
    def last_values(self) -> np.ndarray:
        """[Q, V] NaN with no measurement."""
        values = self.request.trajectories.values
        return np.vstack([values, np.full(values.shape[1], np.nan, values.dtype)])[self.origins]

    def expected(self, traits: np.ndarray | None = None) -> np.ndarray:
        """[Q, V] the mean expression, or the mean of the `traits` [C, any] of the cells reached."""
        width = self.atlas.genes.height if traits is None else traits.shape[1]
        found = np.full((len(self.origins), width), np.nan, np.float32)
        for queries, route in self.routes:
            found[queries] = route.expected(traits)
        return found

    def replicates(self, is_counted: np.ndarray, traits: np.ndarray | None = None) -> np.ndarray:
        """[R, V] the sum of `expected` over some queries [Q], in each replicate."""
        total = np.zeros(
            (REPLICATES, self.atlas.genes.height if traits is None else traits.shape[1])
        )
        for queries, route in self.routes:
            if (weights := is_counted[queries].astype(float)).any():
                total += route.replicates(
                    weights.sum(keepdims=True) if route.origin is None else weights, traits
                )
        return total

    def cells_behind(self, is_counted: np.ndarray) -> int:
        """The fewest distinct cells that any of these queries' answers rests on."""
        counts = (route.cells_behind for queries, route in self.routes if is_counted[queries].any())
        return min(counts, default=REPLICATES)

    def sampled(
        self, count: int, genes: np.ndarray, seed: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some queries at a time, and their cells [q, count, genes].

        A subject's noise depends on the seed and its id alone, so its paths join up over its
        queries, and are shared by the arms.
        """
        ids = self.request.ids.gather(self.request.subject).to_list()
        for queries, route in self.routes:
            sample, shape = route.sampler(genes), (len(route.legs), 3, count)
            parts = 1 + len(queries) * count * (len(genes) + 4 * len(route.legs)) // VALUES_AT_ONCE
            for rows in np.array_split(np.arange(len(queries)), min(parts, len(queries))):
                noise = np.stack(
                    [subject_stream(ids[q], seed).random(shape) for q in queries[rows]]
                )
                yield queries[rows], sample(rows * (route.origin is not None), noise)

    def paths(self, count: int, genes: np.ndarray, seed: int) -> np.ndarray:
        """[Q, count, genes]"""
        found = np.full((len(self.origins), count, len(genes)), np.nan, np.float32)
        for queries, cells in self.sampled(count, genes, seed):
            found[queries] = cells
        return found

    def cautions(self) -> Iterator[str]:
        total = f"{len(self.origins):,}"
        for reason, count in self.obstacles.items():
            yield f"{count:,} of {total} queries cannot be estimated, as {reason}."
        late = (q for q, route in self.routes if route.legs[-1].end > route.legs[-1].step.end)
        if count := sum(map(len, late)):
            yield (
                f"{count:,} of {total} queries lie past their arm's last day, so its last step is "
                "taken once more. They are an extrapolation."
            )
        if count := int((self.is_answered & (self.origins == NO_STEP)).sum()):
            yield (
                f"{count:,} of {total} queries have no measurement before them and their edit, so "
                "they are answered for the average cell of the first day."
            )


def _batches(atlas: Atlas, request: Request) -> np.ndarray:
    """[N] -1 where a subject's is unknown."""
    cells, columns = request.cells, atlas.source.batch_columns
    if cells is None or not all(map(cells.find, columns)):
        return np.full(len(request.ids), -1)
    return np.append(atlas.batch_numbers(cells.batches(columns)), -1)[request.cell_rows]


def filled(atlas: Atlas, values: np.ndarray) -> np.ndarray:
    """A gene that was not measured takes its mean."""
    is_missing = np.isnan(values)
    return np.where(is_missing, atlas.values.mean(0), values) if is_missing.any() else values
