"""A wide table, with a column for each variable, as a long one."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from clef import limits
from clef.errors import ClefError
from clef.tables import column_names
from clef.tables.columns import Table, find_column, shown
from clef.tables.conversions import as_results, as_text, is_identifier, numeric_columns
from clef.tables.streaming import batches_of, frame_of

log = logging.getLogger(__name__)

_NOT_A_VARIABLE = re.compile(r"(?i)split|group|index")
_SAMPLE_ROWS = 100_000


def variable_columns(frame: pl.LazyFrame, keys: dict[str, pl.Expr], label: str) -> list[str]:
    """The numeric columns, without ids, notes and the like."""
    columns = frame.collect_schema().names()
    taken = [find_column(columns, key) for key in keys]
    others = [name for name in columns if name not in taken]
    limits.require_within(limits.VARIABLES, len(others), label)
    candidates = [
        name
        for name in others
        if not (_NOT_A_VARIABLE.fullmatch(name.strip()) or is_identifier(name))
    ]
    names = numeric_columns(frame, candidates, bounds=True)
    units = {
        find_column(others, unit) for name in names[:1] for unit in column_names.units_of(name)
    }
    if set(candidates) - {*names, *units} or not names:  # perhaps a long table under other names
        repeated = frame.head(_SAMPLE_ROWS).select(**keys).collect().is_duplicated()
        if len(names) < 2 or 2 * repeated.sum() > len(repeated):
            raise ClefError(
                f"{label} has no columns 'variable' and 'value', and does not look like one column "
                f"for each variable. Its other columns are: {shown(others) or 'none'}.\n"
                "Rename them, or in `clef prepare table` use --variable and --value, or --keep."
            )
    if ignored := sorted(set(others) - set(names)):
        log.info("These columns of %s are not read as variables: %s", label, shown(ignored))
    return names


def unpivoted(table: Table, keys: dict[str, pl.Expr], names: list[str]) -> pl.LazyFrame:
    """The keys, then `variable`, a numeric `value`, and a `unit` if any variable has a column."""
    rows, label, units = table.rows, table.label, _unit_columns(table, names)
    schema = rows.collect_schema()
    groups: dict[tuple[type[pl.DataType], str | None], list[str]] = defaultdict(list)
    for name in names:
        is_text = schema[name] in (pl.String, pl.Categorical, pl.Enum)
        groups[pl.String if is_text else pl.Float64, units.get(name)].append(name)
    parts = []
    for (common, unit), group in groups.items():
        own = {"unit": as_text(rows, unit, label)} if unit else {}
        parts.append(_stacked(rows, keys | own, group, common, label))
    return pl.concat(parts, how="diagonal")


def _unit_columns(table: Table, variables: list[str]) -> dict[str, str]:
    """As `weight_unit` is for `weight`. A plain `unit` serves only a table of one variable."""
    if len(table.names) == len(variables) + 2:
        return {}
    plain = column_names.UNITS if len(variables) == 1 else ()
    found = {name: table.find([*column_names.units_of(name), *plain]) for name in variables}
    return {name: unit for name, unit in found.items() if unit and unit not in found}


def _stacked(
    frame: pl.LazyFrame,
    keys: dict[str, pl.Expr],
    names: list[str],
    common: type[pl.DataType],
    label: str,
) -> pl.LazyFrame:
    schema = frame.collect_schema()
    wide = frame.select(pl.selectors.by_name(names), **keys)
    if others := [name for name in names if schema[name] != common]:
        wide = wide.with_columns(pl.selectors.by_name(others).cast(common))

    def batches(columns: list[str]) -> Iterator[pl.DataFrame]:
        # polars would unpivot 100,000 rows at once, however wide they are.
        for batch in batches_of(wide, len(names)):
            yield batch.unpivot(index=list(keys))[columns]

    types = frame.select(**keys, variable=pl.lit(""), value=pl.lit(None, common)).collect_schema()
    long = frame_of(batches, types)
    try:
        return long.with_columns(as_results(long, "value", label))
    except ClefError:
        for name in names:  # column by column is slow, but says which one is at fault
            as_results(frame, name, label)
        raise
