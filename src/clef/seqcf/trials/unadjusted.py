"""A group's risk as it was recorded, and whether its follow-up is long enough for a trial.

Shapes: E distinct times at which follow-up ends.
"""

from dataclasses import dataclass

import numpy as np

from clef.seqcf.cohort.events import DAY
from clef.seqcf.models.evidence import FEWEST_EFFECTIVE
from clef.seqcf.trials.participants import Ending, Participants
from clef.seqcf.trials.result import days

# A curve can't be carried on by its last few patients if more than this share of the group are
# still free of every event, and each of the few stands for this many who were censored.
MOST_UNRESOLVED, MOST_REPRESENTED = 0.1, 4


@dataclass(frozen=True, eq=False)
class Unadjusted:
    """Aalen and Johansen's estimate, which is Kaplan and Meier's with no competing event."""

    times: np.ndarray  # [E]
    at_risk: np.ndarray  # [E] just before each time
    event_free: np.ndarray  # [E + 1] just before each time, and after the last
    cumulative: np.ndarray  # [E + 1] the outcome's risk, likewise

    @classmethod
    def of(cls, people: Participants, members: np.ndarray) -> "Unadjusted":
        times, at = np.unique(people.exit[members], return_inverse=True)
        ending, at_risk = people.ending[members], np.cumsum(np.bincount(at)[::-1])[::-1]
        outcome, competing = (
            np.bincount(at, ending == kind) / at_risk for kind in (Ending.OUTCOME, Ending.COMPETING)
        )
        event_free = np.append(1, np.cumprod(1 - outcome - competing))
        return cls(times, at_risk, event_free, np.append(0, np.cumsum(event_free[:-1] * outcome)))

    def risk(self, times: np.ndarray) -> np.ndarray:
        """NaN once the last patient has been censored."""
        unknown = (times > self.times.max(initial=-1)) & (self.event_free[-1] > 1e-9)
        return np.where(
            unknown, np.nan, self.cumulative[np.searchsorted(self.times, times, "right")]
        )

    def runs_out(self, horizon: int) -> bool:
        """Whether censoring leaves too few patients to reach the horizon."""
        few = self.at_risk < FEWEST_EFFECTIVE
        unresolved = self.event_free[:-1] > MOST_UNRESOLVED
        represented = self.event_free[:-1] * self.at_risk[0] / self.at_risk
        if (few & unresolved & (represented > MOST_REPRESENTED)).any():
            return True
        return bool(self.times[-1] < horizon and self.event_free[-1] > MOST_UNRESOLVED)


def follow_up_shortfall(people: Participants, grace: int, horizon: int) -> str | None:
    """Why the records can't show one of the strategies to its end."""
    treated = people.start <= grace
    last_start = people.start[treated].max()
    # Those who left before they could start don't show what going untreated is like. That is no
    # loss where hardly anyone, treated or not, was followed for so long.
    stayed = int((~treated & (people.exit > last_start)).sum())
    if stayed < FEWEST_EFFECTIVE and (people.exit >= last_start).mean() > MOST_UNRESOLVED:
        return f"too few patients went untreated through the grace period ({stayed})"
    for word, members in (("treated", treated), ("untreated", ~treated)):
        if Unadjusted.of(people, members).runs_out(horizon):
            longest = np.sort(people.exit[members])[-FEWEST_EFFECTIVE] / DAY
            return (
                f"fewer than {FEWEST_EFFECTIVE} {word} patients were followed for over "
                f"{days(round(longest, 2))}, so shorten the horizon"
            )
    return None
