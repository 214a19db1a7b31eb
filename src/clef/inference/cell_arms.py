"""An arm of a what-if on cells, laid on the steps of an atlas."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clef.cells.atlas import Atlas
from clef.cells.regulation import Clamp, is_regulator
from clef.cells.routes import Itinerary, NoRouteError
from clef.cells.steps import NO_BRANCH, Step
from clef.effects.arms import KEPT
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.inference.request import Request
from clef.inference.schedule import Schedule

MANY_REGULATORS = 200
Conditions = tuple[tuple[float, str], ...]  # each one's time and code


class CellPlan(NamedTuple):
    """One cell's part of an arm."""

    listed: Conditions
    given: Conditions
    forks: Conditions
    clamps: tuple[tuple[float, Clamp], ...]

    def itinerary(self, atlas: Atlas, start: float, end: float) -> Itinerary:
        """A given branch waits for a step on which it can be followed, and a listed one lapses."""
        forks = [(_next_chance(atlas, code, time), NO_BRANCH) for time, code in self.forks]
        listed = [
            (t, c) for t, c in [*forks, *self.listed] if t < end and _next_chance(atlas, c, t) == t
        ]
        given = [(_next_chance(atlas, code, time), code) for time, code in self.given if time < end]
        taken: dict[Step, str] = {}
        for time, code in given:
            if atlas.is_experiment(code):
                if any(atlas.is_experiment(own) for _, own in listed):
                    raise NoRouteError("their cells are in an experiment already")
                if not atlas.is_measured_alike(code, end):
                    raise NoRouteError(
                        f"{code!r} and the control were not measured on the same days around them"
                    )
            elif time >= end:
                raise NoRouteError(f"too few cells took {code!r}, or another way, before then")
            elif (other := taken.setdefault(Step.of(atlas, None, time), code)) != code:
                raise NoRouteError(f"a step takes one branch, not both {other!r} and {code!r}")
        clamps = sorted(each for each in self.clamps if each[0] < end)
        return Itinerary(start, end, (*listed, *given), tuple(clamps))


@dataclass(frozen=True)
class CellArm:
    listed: Doses
    given: Doses
    forks: Doses  # where any arm gives or withholds a branch; this one takes none but its own
    clamps: list[tuple[np.ndarray, Clamp]]  # each from its own times [N]

    @classmethod
    def factual(cls, histories: Histories, schedules: Iterable[Schedule] = ()) -> "CellArm":
        forks = Doses.joined(schedule.course.changed for schedule in schedules)
        return cls(Doses.recorded(histories), Doses.joined([]), forks, [])

    def edited(self, schedule: Schedule, rollout: bool) -> "CellArm":
        """With `rollout`, the other genes respond to a scaled one as they do to a held one."""
        clamps = [(times, Clamp(gene, factor, 0)) for gene, factor, times in schedule.factors]
        held = [(times, Clamp(gene, 0, level)) for gene, level, times in schedule.holds]
        kept = schedule.course.doses.take(schedule.course.change == KEPT)
        return CellArm(kept, schedule.given, self.forks, clamps * rollout + held)

    def by_subject(self, atlas: Atlas, request: Request) -> list[CellPlan]:
        codes, count = request.schema.vocabulary.table["code"].to_list(), len(request.ids)
        is_branch = np.array([not atlas.is_experiment(code) for code in codes], dtype=bool)

        def conditions(doses: Doses) -> list[Conditions]:
            found: list[Conditions] = [()] * count
            for owner, time, code, amount in zip(*(each.tolist() for each in doses), strict=True):
                found[owner] += ((time, codes[code]),) * (amount != 0)
            return found

        clamps = [tuple((times[n], clamp) for times, clamp in self.clamps) for n in range(count)]
        parts = map(
            conditions, (self.listed, self.given, self.forks.take(is_branch[self.forks.code]))
        )
        return list(map(CellPlan._make, zip(*parts, clamps, strict=True)))


def plan_cautions(atlas: Atlas, request: Request, schedule: Schedule) -> Iterator[str]:
    """What each edit rests on: an experiment, a branch, or neither."""
    rows = np.unique(schedule.course.changed.code)
    codes = request.schema.vocabulary.table["code"].gather(rows).to_list()
    yield from atlas.bases(codes)
    for row, code in zip(rows, codes, strict=True):
        times, counts = np.unique(
            schedule.given.time[schedule.given.code == row], return_counts=True
        )
        chances = np.array([_next_chance(atlas, code, time) for time in times])
        if atlas.is_experiment(code) and (times > atlas.days[code][0]).any():
            yield (
                f"{code!r} was only ever begun on day {atlas.days[code][0]:g}. Cells "
                "that get it later are taken to catch up with its arm in one step."
            )
        if waiting := counts[(chances > times) & np.isfinite(chances)].sum():
            yield (
                f"Too few cells took {code!r} on the day when {waiting:,} cells get it, so these "
                "take it on the next day when enough did. --hold can set its gene at any time."
            )
    for gene, level, _ in schedule.holds:
        name, highest = request.schema.variables[gene], atlas.values[:, gene].max()
        yield (
            f"No experiment held {name}: the other genes' response is a guess from how they vary "
            "together and follow one another."
        )
        if level == 0 > (lowest := atlas.lowest[gene]):
            yield f"{name} goes down to {lowest:.3g} in these data, so 0 is not a knock-out."
        if level > 2 * highest:
            yield f"No cell had {name} above {highest:.3g}, so {level:g} is an extrapolation."
    if schedule.holds and (count := int(is_regulator(atlas).sum())) > MANY_REGULATORS:
        yield f"With {count:,} regulators to share it, expect the response to be too small."


def _next_chance(atlas: Atlas, code: str, time: float) -> float:
    """The first time from this one at which a condition can be followed, or infinity."""
    if atlas.is_experiment(code):
        return time
    days = atlas.days[None][:-1]
    chances = (
        day for day in [time, *days[days > time]] if code in Step.of(atlas, None, day).takers
    )
    return float(next(chances, np.inf))
