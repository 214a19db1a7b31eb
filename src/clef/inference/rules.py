"""Rules laid on each subject's timeline: when each is checked, and what it may then give."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clef import limits
from clef.datasets.trajectories import Timeline, offsets_of, ranges
from clef.features.doses import Doses
from clef.inference.events import Event
from clef.inference.queries import shifted
from clef.inference.request import Request

SAME_TIME = 1e-9  # of a rule's interval: what rounding may leave between a check and a query


class TimedRule(NamedTuple):
    text: str
    event: Event
    code: int
    amount: float  # 1 is the code's usual dose
    dose: float  # in the code's own unit; NaN if it has no recorded doses
    start: np.ndarray  # [N]
    every: float


class Decisions(NamedTuple):
    """C checks of some rules, by subject and time, among P points: the checks and the queries."""

    rule: np.ndarray  # [C]
    point: np.ndarray  # [C]
    points: Timeline
    query_point: np.ndarray  # [Q]
    doses: Doses  # [D] that the checks may give; a treatment that lasts comes in parts
    check: np.ndarray  # [D] which gives each

    @classmethod
    def of(cls, rules: Sequence[TimedRule], request: Request) -> "Decisions":
        count = len(request.ids)
        queries = Timeline(offsets_of(request.subject, count), request.time)
        subjects, times = zip(*(_checks(rule, queries, request) for rule in rules), strict=True)
        rule = np.repeat(np.arange(len(rules)), list(map(len, times)))
        every = np.concatenate([*subjects, request.subject]), np.concatenate([*times, request.time])
        (owner, time), place = np.unique(every, axis=1, return_inverse=True)
        points = Timeline(offsets_of(owner.astype(np.int64), count), time)
        order = np.argsort(place[: len(rule)], kind="stable")
        rule, point = rule[order], place[order]

        code, amount = (np.array([getattr(r, name) for r in rules]) for name in ("code", "amount"))
        checks = Doses(np.arange(len(rule)), time[point], code[rule], amount[rule])
        parts = checks.as_usually_given(request.schema)
        doses = parts._replace(owner=points.owners[point[parts.owner]])
        return cls(rule, point, points, place[len(rule) :], doses, parts.owner)

    @property
    def subject(self) -> np.ndarray:
        return self.points.owners[self.point]

    @property
    def time(self) -> np.ndarray:
        return self.points.times[self.point]


def _checks(rule: TimedRule, queries: Timeline, request: Request) -> tuple[np.ndarray, np.ndarray]:
    """The subjects and times of its checks, up to each subject's last query."""
    span = queries.times[queries.offsets[1:] - 1] - rule.start
    counts = np.ceil(span / rule.every - SAME_TIME).clip(0, 2**40).astype(np.int64)
    limits.require_within(limits.CHECKS, int(counts.max()), repr(rule.text))
    limits.require_within(limits.QUERIES, int(counts.sum()), repr(rule.text))
    subject, turn = ranges(np.zeros_like(counts), counts)
    time = np.where(
        turn > 0,
        shifted(rule.start[subject], turn * rule.every, request.schema.clock),
        rule.start[subject],
    )
    query = queries.times[queries.search(subject, time - SAME_TIME * rule.every)]
    return subject, np.where((turn > 0) & (query - time < SAME_TIME * rule.every), query, time)
