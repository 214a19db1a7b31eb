"""Bringing each variable, or each code's doses, to one unit, where the conversion is certain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple

import polars as pl

from clef.errors import ClefError
from clef.tables.analytes import Analyte, analyte_of
from clef.tables.counts import count_by
from clef.tables.unit_spellings import Ratio, readings, registry

# Rows that can't be converted are few within either share.
FEW_OF_A_VARIABLE = 0.05
FEW_OF_A_TABLE = 0.01
MOST_NAMED = 5
NO_UNIT = {"", "-", "?", "0", "n/a", "na", "none", "null", "unk", "unknown", "no matching concept"}


class Conversion(NamedTuple):
    """The new value is `value * factor + offset`."""

    factor: float = 1.0
    offset: float = 0.0


SAME = Conversion()


@dataclass(frozen=True)
class Harmonised:
    rows: pl.LazyFrame  # with no column `unit`
    units: dict[str, str] = field(default_factory=dict)  # by variable or code, where known
    cautions: list[str] = field(default_factory=list)
    converted: int = 0  # rows
    unconvertible: int = 0  # measurements that were dropped, or conditions that lost their dose


def harmonise(
    rows: pl.LazyFrame,
    by: Literal["variable", "code"],
    wanted: Mapping[str, str] | None = None,
    *,
    label: str = "the data",
    refuse: bool = True,
) -> Harmonised:
    """Convert `value` from each row's `unit` to the `wanted` one, or else to the commonest.

    A measurement that can't be converted is dropped. A condition stays, without its dose. More
    than a few of either are an error, if `refuse`. With no column `unit`, nothing is scanned.
    """
    schema, wanted = rows.collect_schema(), wanted or {}
    if "unit" not in schema or "value" not in schema:
        return Harmonised(rows.drop("unit", strict=False), dict(wanted))
    if "end" in schema and schema["end"].is_temporal():
        rows = _rates_as_amounts(rows, wanted)
    spellings = _spellings(rows, by)
    choices = [
        _Choice.of(name, found, wanted.get(name), name if by == "variable" else "")
        for name, found in sorted(spellings.items())
    ]
    total = sum(sum(found.values()) for found in spellings.values())
    for choice in choices:
        if refuse and not choice.loses_few(total):
            raise ClefError(choice.refusal(label, by))
    return Harmonised(
        _converted(rows, by, choices),
        {**wanted, **{choice.name: choice.unit for choice in choices if choice.unit}},
        _cautions(choices, by),
        sum(sum(choice.converted.values()) for choice in choices),
        sum(sum(choice.lost.values()) for choice in choices),
    )


def conversion(typed: str, stored: str) -> float | None:
    """The factor that turns a dose in the `typed` unit into one in the `stored` unit.

    It is None where that would take knowledge of the drug or the patient, as from mEq to mg.
    """
    found = conversion_between(typed, stored)
    return found.factor if found and not found.offset else None


@cache
def conversion_between(unit: str, wanted: str, variable: str = "") -> Conversion | None:
    """None unless it is certain. Mass, moles and equivalents convert only for a known lab."""
    if unit.strip() == wanted.strip():
        return SAME
    pairs = product(readings(unit), readings(wanted))
    return next(filter(None, (_conversion(*pair, analyte_of(variable)) for pair in pairs)), None)


def is_rate(unit: str | None) -> bool:
    """Whether a dose in this unit is an amount for each unit of time."""
    return bool(unit and "[time]" in readings(unit)[0].bottom.quantity.dimensionality)


def _spellings(rows: pl.LazyFrame, by: str) -> dict[str, dict[str | None, int]]:
    """For each variable or code, how many values are in each unit."""
    spellings: dict[str, dict[str | None, int]] = {}
    for name, unit, count in count_by(rows.drop_nulls([by, "value"]), [by, "unit"]).rows():
        spellings.setdefault(name, {})[unit] = count
    return spellings


def _rates_as_amounts(rows: pl.LazyFrame, wanted: Mapping[str, str]) -> pl.LazyFrame:
    """Where a code has amounts too, a rate between two timestamps becomes the amount given."""
    changes = {}
    for code, found in _spellings(rows, "code").items():
        stated = sorted(filter(None, found))
        for rate, amount in product(stated, [wanted[code]] if code in wanted else stated):
            if rate != amount and (factor := conversion(rate, f"{amount}/h")):
                changes[code, rate] = amount, factor
    if not changes:
        return rows
    schema = rows.collect_schema()
    columns = {"code": schema["code"], "unit": schema["unit"], "amount unit": schema["unit"]}
    listed = [(*key, *change) for key, change in changes.items()]
    table = pl.LazyFrame(listed, {**columns, "per hour": pl.Float64}, orient="row")
    hours = (pl.col("end") - pl.col("time")).dt.total_hours(fractional=True)
    given = pl.when(hours > 0).then(pl.col("value") * pl.col("per hour") * hours)
    return (
        rows.join(table, ["code", "unit"], "left", maintain_order="left")
        .with_columns(
            value=pl.coalesce(given, "value"),
            unit=pl.when(given.is_null()).then("unit").otherwise("amount unit"),
        )
        .drop("amount unit", "per hour")
    )


def _conversion(unit: Ratio, wanted: Ratio, analyte: Analyte) -> Conversion | None:
    if [side.unknown for side in unit] != [side.unknown for side in wanted]:
        return None
    top, wanted_top = unit.top.quantity, wanted.top.quantity
    bottom, wanted_bottom = unit.bottom.quantity, wanted.bottom.quantity
    if top.dimensionality != wanted_top.dimensionality:
        top, wanted_top = _in_moles(top, analyte), _in_moles(wanted_top, analyte)
    if not (top.is_compatible_with(wanted_top) and bottom.is_compatible_with(wanted_bottom)):
        return None
    zero, one = (registry().Quantity(x, top.units).m_as(wanted_top.units) for x in (0.0, 1.0))
    factor = (one - zero) * top.m / wanted_top.m * wanted_bottom.m_as(bottom.units) / bottom.m
    # Rounded, so that two spellings of one unit have a factor of exactly 1.
    return Conversion(float(f"{factor:.12g}"), round(zero, 10))


def _in_moles(amount: Any, analyte: Analyte) -> Any:
    if analyte.molar_mass and amount.check("[mass]"):
        return amount / registry().Quantity(analyte.molar_mass, "gram / mole")
    if analyte.charge and amount.check("[charge]"):
        return amount / registry().Quantity(analyte.charge, "equivalent / mole")
    return amount


@dataclass(frozen=True)
class _Choice:
    """The unit of one variable or code, and how each of its spellings gets there."""

    name: str
    unit: str | None
    counts: dict[str | None, int]
    conversions: dict[str | None, Conversion | None]

    @classmethod
    def of(
        cls, name: str, counts: dict[str | None, int], wanted: str | None, variable: str
    ) -> "_Choice":
        stated = {u: n for u, n in counts.items() if u and u.strip().lower() not in NO_UNIT}
        if not stated:
            return cls(name, wanted, counts, dict.fromkeys(counts, SAME))
        unit = wanted or _commonest(stated, variable)
        known: dict[str | None, Conversion | None] = {
            spelling: conversion_between(spelling, unit, variable) for spelling in stated
        }
        # Rows with no unit share that of the others, if the others have just one.
        scales = set(filter(None, known.values()))
        unstated = scales.pop() if len(scales) == 1 else None
        conversions = {u: known.get(u, unstated) for u in counts}
        return cls(name, unit.strip(), counts, conversions)

    @property
    def converted(self) -> dict[str | None, int]:
        return {u: n for u, n in self.counts.items() if self.conversions[u] not in (SAME, None)}

    @property
    def lost(self) -> dict[str | None, int]:
        return {u: n for u, n in self.counts.items() if self.conversions[u] is None}

    def loses_few(self, table_rows: int) -> bool:
        lost, rows = sum(self.lost.values()), sum(self.counts.values())
        return lost <= FEW_OF_A_VARIABLE * rows or lost <= min(
            FEW_OF_A_TABLE * table_rows, rows - 1
        )

    def refusal(self, label: str, by: str) -> str:
        found = f"In {label}, {self.name!r} has {_listed(self.counts)}."
        if list(self.lost) == [None]:
            return f"{found} Fill in the missing units, or remove those rows."
        return (
            f"{found} Clef can't be certain how to convert {_units(self.lost)} to {self.unit}. "
            f"Convert those rows to {self.unit}, or give them a {by} of their own."
        )


def _commonest(counts: dict[str, int], variable: str) -> str:
    """The spelling that loses the fewest rows, and then that converts the fewest."""

    def rank(unit: str) -> tuple[int, int, int]:
        found = [(conversion_between(other, unit, variable), n) for other, n in counts.items()]
        return sum(n for c, n in found if c), sum(n for c, n in found if c == SAME), counts[unit]

    return max(sorted(counts), key=rank)


def _converted(rows: pl.LazyFrame, by: str, choices: list[_Choice]) -> pl.LazyFrame:
    changes = [
        (choice.name, unit, *(found or (None, None)), found is None)
        for choice in choices
        for unit, found in choice.conversions.items()
        if found != SAME
    ]
    if not changes:
        return rows.drop("unit")
    schema = rows.collect_schema()
    added = {"unit factor": pl.Float64, "unit offset": pl.Float64, "unit lost": pl.Boolean}
    factor, offset, lost = map(pl.col, added)
    table = pl.LazyFrame(changes, {by: schema[by], "unit": schema["unit"], **added}, orient="row")
    joined = rows.join(table, [by, "unit"], "left", nulls_equal=True, maintain_order="left")
    value = pl.col("value") * factor.fill_null(1) + offset.fill_null(0)
    kept = ~lost.fill_null(False)
    joined = joined.with_columns(value=pl.when(kept).then(value))
    return (joined.filter(kept) if by == "variable" else joined).drop("unit", *added)


def _cautions(choices: list[_Choice], by: str) -> list[str]:
    converted = [f"{c.name!r} to {c.unit} ({_listed(c.converted)})" for c in choices if c.converted]
    lost = [f"{c.name!r} to {c.unit} ({_listed(c.lost)})" for c in choices if c.lost]
    fate = "are dropped" if by == "variable" else "each count as one usual dose"
    return [
        *([f"Converted {first_few(converted)}."] if converted else []),
        *([f"Can't convert {first_few(lost)}, so those rows {fate}."] if lost else []),
    ]


def first_few(items: list[str]) -> str:
    more = len(items) - MOST_NAMED
    return ", ".join(items[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _listed(counts: dict[str | None, int]) -> str:
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0] or ""))
    return first_few(
        [
            f"{n:,} row{'s' * (n > 1)} {f'in {unit}' if unit else 'with no unit'}"
            for unit, n in ordered
        ]
    )


def _units(counts: dict[str | None, int]) -> str:
    return " or ".join(sorted(filter(None, counts))[:MOST_NAMED])
