"""Extreme values that no earlier one bears out. Each may be a typing slip, or a crisis."""

from dataclasses import dataclass

import numpy as np

from clef.datasets.trajectories import ranges


@dataclass(frozen=True)
class Extremes:
    """E values, in the order of their rows."""

    row: np.ndarray
    variable: np.ndarray
    value: np.ndarray
    until: np.ndarray  # the row of the variable's next measurement, or past the subject's last
    is_borne_out: np.ndarray  # by that next measurement

    def at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those measured at these rows: the place of each among the rows, and its index here."""
        return ranges(np.searchsorted(self.row, rows), np.searchsorted(self.row, rows, "right"))

    def latest_at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for those that are still their variable's last measurement at these rows."""
        order = np.argsort(rows, kind="stable")
        index, place = ranges(*(np.searchsorted(rows[order], e) for e in (self.row, self.until)))
        return order[place], index
