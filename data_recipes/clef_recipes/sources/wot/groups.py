"""Which cells may descend from which: those of one arm of an experiment, and of one batch."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from clef.cells.expression import Cells, whole
from clef.errors import ClefError, nearest
from clef.tables.columns import shown

log = logging.getLogger(__name__)

FEWEST_CELLS = 3  # of an arm on a day: one for each split
_CONDITION_COLUMNS = ("genotype", "perturbation", "knockout", "condition", "treatment")
_BATCH_COLUMNS = ("batch", "donor", "cell_line")
_CONTROL = (
    r"(?i)^(wild.?type|wt|control|ctrl|untreated|vehicle|dmso|mock|non.?targeting|(sg)?ntc?)$"
)


@dataclass(frozen=True)
class Arm:
    code: str | None  # None for the control
    days: list[np.ndarray]  # the cells of each day, of which the first is the control's


@dataclass(frozen=True)
class Groups:
    arms: list[Arm]  # the control first
    batch: pl.Series  # [C]
    batch_columns: list[str]
    condition_column: str | None
    control: str | None

    @classmethod
    def of(
        cls, cells: Cells, column: str | None, control: str | None, batch_columns: Sequence[str]
    ) -> "Groups":
        """Columns that were not named are looked for, so that genotypes are never merged."""
        found = [name for name in map(cells.find, _CONDITION_COLUMNS) if name] * (column is None)
        if control is not None and not (column or found):
            raise ClefError(
                "--control needs the column of obs that holds it, as --condition-column."
            )
        column = column or next((n for n in found if control or _is_experiment(cells, n)), None)
        control = _control(cells, column, control) if column else None
        arms = _arms(cells, column, control)
        named = [batch_columns] if isinstance(batch_columns, str) else list(batch_columns)
        names = named or [name for name in map(cells.find, _BATCH_COLUMNS) if name]
        names = [name for name in [*names, *found] if name and name != column]
        if (batch := cells.batches(names)).n_unique() > 1:
            log.info("Transport stays within each %s.", " and ".join(names) or "medium")
            if found and not column:
                log.info("If its levels are experiments, name the unperturbed one with --control.")
        return cls(arms, batch, names, column or None, control)

    def blocks(
        self, today: np.ndarray, tomorrow: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Masks of the two days, for each map. A batch that is new tomorrow is open to all."""
        before, after = (self.batch.gather(day).to_numpy().astype(str) for day in (today, tomorrow))
        is_new, lasting = ~np.isin(after, before), np.intersect1d(before, after)
        blocks = [(before == batch, (after == batch) | is_new) for batch in lasting]
        if (ending := ~np.isin(before, lasting)).any():
            blocks.append((ending, is_new | ~is_new.any()))
        return blocks


def filtered(cells: Cells, filters: Sequence[str]) -> Cells:
    """The cells that pass every filter: `COLUMN=A,B`, `COLUMN!=A,B`, or a file of ids."""
    for text in [filters] if isinstance(filters, str | Path) else filters:
        if (path := Path(str(text)[:250]).expanduser()).is_file():
            is_kept = cells.ids.is_in(first_words(path))
        elif parts := re.fullmatch(r"(.+?)(!=|==?)(.+)", str(text)):
            labels = cells.labels(parts[1].strip(), "--cell-filter")
            listed = [parts[3]] if parts[3] in labels else parts[3].split(",")
            levels = [_level(labels, level, "--cell-filter") for level in listed]
            is_kept = labels.is_in(levels).fill_null(False) ^ (parts[2] == "!=")
        else:
            raise ClefError(
                f"--cell-filter {text} is not a file of cell ids. Name one, or write COLUMN=LEVEL."
            )
        if not is_kept.any():
            raise ClefError(f"--cell-filter {text} leaves no cell. Check it against {cells.label}.")
        log.info("--cell-filter %s keeps %s cells.", text, f"{is_kept.sum():,} of {len(cells):,}")
        cells = cells.take(np.flatnonzero(is_kept))
    return cells


def first_words(path: Path) -> list[str]:
    return re.findall(r'(?m)^[ \t"]*([^\s,;"]+)', path.read_text("utf-8-sig", "replace"))


def _is_experiment(cells: Cells, column: str) -> bool:
    """Whether one of its several levels reads as a control, and was measured on two days."""
    labels = cells.labels(column, "--condition-column")
    is_control = labels.str.contains(_CONTROL).fill_null(False)
    lasts = len(np.unique(cells.days[is_control.to_numpy()])) > 1
    return lasts and labels.filter(is_control).n_unique() == 1 < labels.drop_nulls().n_unique()


def _control(cells: Cells, column: str, typed: str | None) -> str:
    labels = cells.labels(column, "--condition-column")
    if typed is not None:
        return _level(labels, str(typed), "--control")
    levels = labels.drop_nulls().unique().sort()
    if len(usual := levels.filter(levels.str.contains(_CONTROL))) != 1:
        raise ClefError(
            f"{column} has the levels {shown(levels.to_list())}. Name the control with --control."
        )
    return str(usual[0])


def _arms(cells: Cells, column: str | None, control: str | None) -> list[Arm]:
    if not column:
        return [Arm(None, _control_days(cells, np.arange(len(cells))))]
    labels = cells.labels(column, "--condition-column")
    levels = labels.drop_nulls().unique().sort()
    rows = dict(labels.to_frame("level").with_row_index().group_by("level").agg("index").rows())
    arms = [Arm(None, _control_days(cells, np.array(rows[control])))]
    first = arms[0].days[0]
    for code in levels.filter(levels != control):
        later = _by_day(cells, np.array(rows[code]))
        later = [day for day in later if cells.days[day[0]] > cells.days[first[0]]]
        if later := [day for day in later if len(day) >= FEWEST_CELLS]:
            arms.append(Arm(code, [first, *later]))
        else:
            log.warning("Left out %r, which has no later day with %d cells.", code, FEWEST_CELLS)
    if labels.null_count():
        log.warning("Left out %s cells with no %s.", f"{labels.null_count():,}", column)
    log.info(
        "%d levels of %s are experiments, each begun on the first day's %r cells.",
        len(arms) - 1,
        column,
        control,
    )
    return arms


def _control_days(cells: Cells, rows: np.ndarray) -> list[np.ndarray]:
    if len(days := _by_day(cells, rows)) < 2:
        raise ClefError(
            "A time course needs cells from two days or more"
            + (". Check the days." if len(rows) == len(cells) else ", in its control too.")
        )
    if len(fewest := min(days, key=len)) < FEWEST_CELLS:
        raise ClefError(
            f"Day {cells.days[fewest[0]]:g} has only {len(fewest)} of the 3 cells that train, val "
            "and test need. Merge it with a day near it, or leave its cells without a day."
        )
    return days


def _by_day(cells: Cells, rows: np.ndarray) -> list[np.ndarray]:
    return [rows[cells.days[rows] == day] for day in np.unique(cells.days[rows])]


def _level(labels: pl.Series, typed: str, option: str) -> str:
    """As the column spells it."""
    levels, typed = (
        labels.drop_nulls().unique().sort().to_list(),
        whole(pl.Series([typed.strip()]))[0],
    )
    alike = [level for level in levels if level.casefold() == typed.casefold()]
    if typed in levels or len(alike) == 1:
        return typed if typed in levels else alike[0]
    raise ClefError(
        f"In {option}, {typed!r} is not a level of {labels.name}. The nearest are "
        f"{nearest(typed, levels)}."
    )
