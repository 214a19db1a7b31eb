"""Comparing results with a concept's threshold, whatever their unit."""

import logging
import re
from collections.abc import Mapping

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.concepts import lab_name
from clef.seqcf.cohort.study import Codes
from clef.tables.analytes import Analyte, analyte_of
from clef.tables.unit_spellings import readings
from clef.tables.units import NO_UNIT, SAME, Conversion, conversion_between
from clef.tables.unusable import are_few

log = logging.getLogger(__name__)

# Values this far from a threshold, nearly all of them, are in another unit.
_FAR_ABOVE, _FAR_BELOW, _FEWEST_VALUES = 10, 5, 50
_IMPOSSIBLE = 100  # times the threshold, or that part of it
# A result that equals a threshold still does after a conversion, or as a 32-bit float.
_TOLERANCE = 1e-6
_UNIT_IN_CODE = re.compile(r"(?://.*//|[(\[])([^()\[\]]+)[)\]]?$")


def with_thresholds(
    matched: pl.DataFrame, concepts: Mapping[str, Codes], sample: pl.DataFrame
) -> pl.DataFrame:
    """Add `above` and `below` in the unit of each row of `matched`, and whether it is `comparable`.

    `sample` has some of the results, as `match, value`, where `match` is a row of `matched`.
    """
    listed = list(concepts.items())
    converted = []
    with_results = matched.filter("by_value", pl.col("values") > 0).sort("concept", "code", "unit")
    for (position,), kinds in with_results.group_by("concept", maintain_order=True):
        name, wanted = listed[position]
        if not wanted.thresholds:
            raise ClefError(
                f"{name} matches measurements, and has no threshold, so every result would count. "
                "Give it `above` or `below` in the study's [concepts], or the events a flag column."
            )
        for matches, found in _conversions(name, wanted, kinds, sample):
            bounds = [_converted(bound, found) for bound in (wanted.above, wanted.below)]
            converted += [(match, *bounds, found is not None) for match in matches]
    schema = {
        "match": pl.UInt32,
        "above": pl.Float64,
        "below": pl.Float64,
        "comparable": pl.Boolean,
    }
    table = pl.DataFrame(converted, schema, orient="row")
    return matched.join(table, "match", "left", maintain_order="left")


def beyond_threshold(bounded: bool) -> pl.Expr:
    """Whether `value` is strictly beyond `above` or `below`, and null where that is not certain.

    If `bounded`, the column `operator` marks the values that are only a limit, as in `<0.1`.
    """

    def beyond(threshold: str, sign: int, outwards: str, inwards: str) -> pl.Expr:
        limit, operator = pl.col(threshold), pl.col("operator")
        excess, margin = sign * (pl.col("value") - limit), _TOLERANCE * limit.abs()
        found = excess > margin
        if bounded:
            found |= operator.eq_missing(outwards) & (excess >= -margin)
            uncertain = operator.str.starts_with(
                pl.when(found).then(pl.lit(inwards)).otherwise(pl.lit(outwards))
            )
            found = pl.when(~uncertain.fill_null(False)).then(found)
        return limit.is_not_null() & found

    return pl.when("comparable").then(beyond("above", 1, ">", "<") | beyond("below", -1, "<", ">"))


def _converted(threshold: float | None, found: Conversion | None) -> float | None:
    return None if threshold is None or not found else threshold * found.factor + found.offset


def _conversions(
    name: str, wanted: Codes, kinds: pl.DataFrame, sample: pl.DataFrame
) -> list[tuple[list[int], Conversion | None]]:
    """For each unit of a concept's results: its matches, and how the threshold converts to it."""
    analyte = _analyte(name, wanted, kinds["code"].to_list())
    stated = [_stated_unit(code, unit, wanted) for code, unit in kinds["code", "unit"].rows()]
    kinds = _with_blank_units_filled(kinds.with_columns(unit=pl.Series(stated, dtype=pl.String)))
    units = (
        kinds.group_by("unit")
        .agg("match", pl.sum("values"), pl.col("beside").drop_nulls().first())
        .sort("values", "unit", descending=True)
    )
    own_unit = wanted.unit or next(iter(units["unit"].drop_nulls()), "")
    found = []
    converted: dict[str, int] = {}
    lost: dict[str, int] = {}
    for unit, matches, count, beside in units.rows():
        conversion = conversion_between(own_unit, unit, analyte) if unit else SAME
        if beside and conversion_between(own_unit, beside, analyte) != SAME:
            raise ClefError(
                f"{count:,} results of {name} have no unit, beside others in {beside}, and its "
                f"threshold is in {own_unit}. Fill in the missing units, or remove those rows."
            )
        values = sample.filter(pl.col("match").is_in(matches))["value"]
        if conversion and conversion != SAME and _is_mislabelled(values, wanted, conversion):
            log.warning(
                "The results of %s are marked %s, in which they would be impossible, so they are "
                "read as %s. Check their unit.",
                *(name, unit, own_unit),
            )
            conversion = SAME
        if not (unit and wanted.unit):
            _require_near_threshold(values, name, wanted, conversion)
        if conversion != SAME:
            (converted if conversion else lost)[unit] = count
        found.append((matches, conversion))
    _report(name, wanted, own_unit, converted, lost, int(units["values"].sum()))
    return found


def _analyte(name: str, wanted: Codes, codes: list[str]) -> str:
    """The first of a concept's names and codes that says what is measured."""
    names = [lab_name(name) or name, *wanted.terms, *(re.split("//|[(]", c)[0] for c in codes)]
    return next((each for each in names if analyte_of(each) != Analyte()), "")


def _stated_unit(code: str, unit: str | None, wanted: Codes) -> str | None:
    """From the unit column, or else from a code such as LAB//50931//mg/dL or weight (lb)."""
    if unit and unit.lower() not in NO_UNIT:
        return unit
    if not (found := _UNIT_IN_CODE.search(code)):
        return None
    if wanted.unit and conversion_between(wanted.unit, found[1]):
        return found[1]
    is_ratio = "/" in found[1] and not any(side.unknown for side in readings(found[1])[0])
    return found[1] if is_ratio else None


def _with_blank_units_filled(kinds: pl.DataFrame) -> pl.DataFrame:
    """A code's few results with no unit take its only unit. Many note the unit `beside` them."""
    filled = []
    for rows in kinds.partition_by("code"):
        others, blank = rows["unit"].drop_nulls().unique().sort(), pl.col("unit").is_null()
        few = are_few(int(rows.filter(blank)["values"].sum()), int(rows["values"].sum()))
        unit = pl.col("unit").fill_null(others[0]) if few and len(others) == 1 else pl.col("unit")
        beside = pl.lit(None if few else others.first(), pl.String)
        filled.append(rows.with_columns(unit, beside=pl.when(blank).then(beside)))
    return pl.concat(filled)


def _is_far(values: pl.Series, thresholds: list[float], above: float, below: float) -> bool:
    if len(values) < _FEWEST_VALUES or min(thresholds) <= 0:
        return False
    low, high = (values.quantile(share) or 0 for share in (0.02, 0.98))
    return bool(low > above * max(thresholds) or high < min(thresholds) / below)


def _is_mislabelled(values: pl.Series, wanted: Codes, conversion: Conversion) -> bool:
    """Whether results fit the threshold as written, and would be absurd in their stated unit."""
    converted = (values - conversion.offset) / conversion.factor
    return _is_far(converted, wanted.thresholds, _IMPOSSIBLE, _IMPOSSIBLE) and not _is_far(
        values, wanted.thresholds, _FAR_ABOVE, _FAR_BELOW
    )


def _require_near_threshold(
    values: pl.Series, name: str, wanted: Codes, conversion: Conversion | None
) -> None:
    if conversion == SAME and _is_far(values, wanted.thresholds, _FAR_ABOVE, _FAR_BELOW):
        raise ClefError(
            f"The values of {name} are typically {values.quantile(0.5):.3g}, far from its "
            f"threshold of {_threshold(wanted)}, so their units differ. Give the events a unit "
            "column and the concept a `unit`, or set the threshold in the events' units, under "
            "[concepts] in a --study file."
        )


def _threshold(wanted: Codes) -> str:
    return f"{wanted.thresholds[0]:g} {wanted.unit or ''}".strip()


def _report(
    name: str, wanted: Codes, unit: str, converted: dict[str, int], lost: dict[str, int], total: int
) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} in {each}" for each, count in counts.items())

    others = converted | lost
    if not (wanted.unit or are_few(sum(others.values()), total)):
        raise ClefError(
            f"The results of {name} are in {' and in '.join([unit, *others])}, and its threshold "
            f"of {_threshold(wanted)} has no unit. Give it a `unit` in the study file."
        )
    if not are_few(sum(lost.values()), total):
        raise ClefError(
            f"The threshold of {name} is in {unit}, and Clef can't be certain how to convert its "
            f"results: {listed(lost)}. State the threshold in their unit, or narrow the concept's "
            "codes if they are another test."
        )
    if converted:
        log.warning("Converted results of %s to its unit, %s: %s.", name, unit, listed(converted))
    if lost:
        log.warning("Can't convert results of %s to its unit, %s: %s.", name, unit, listed(lost))
