"""`clef effects` as a user asks it: codes, variables and lags by name."""

from collections.abc import Iterable
from datetime import timedelta

import numpy as np
import polars as pl

from clef import limits
from clef.effects.evidence import EffectTable, effect_table, usual_lags
from clef.effects.format1 import CONVERTED
from clef.errors import ClefError
from clef.inference.cautions import said
from clef.inference.queries import read_times
from clef.inference.request import variable_index
from clef.inference.when import TimeLike, When
from clef.tables.clock import Clock
from clef.training.trained import Trained


def ask_effects(
    trained: Trained,
    codes: list[str],
    variables: list[str],
    at: TimeLike | Iterable[TimeLike] | None,
) -> EffectTable:
    schema, effects, vocabulary = trained.schema, trained.effects, trained.schema.vocabulary
    if vocabulary.table.is_empty():
        raise ClefError("This run was trained with no conditions, so it has no effects.")
    listed = [(code, None) for code in codes if vocabulary.is_new(code, None)]
    schema = schema.knowing(
        pl.DataFrame(listed, dict.fromkeys(["code", "description"], str), orient="row")
    )
    rows = list(dict.fromkeys(map(schema.vocabulary.find, codes)))
    rows = rows or sorted({*effects.codes, *range(max(vocabulary.common_count, 1))})
    columns = [variable_index(name, schema.variables, "--variable") for name in variables]
    columns = list(dict.fromkeys(columns)) or list(range(len(schema.variables)))
    if at is None:
        lags = usual_lags(effects, schema, rows, columns)
    else:
        lags = np.unique([_lag(time, schema.clock) for time in read_times(at)])
    limits.require_within(limits.EFFECT_ROWS, len(rows) * len(columns) * len(lags), "this table")
    is_whole_grid = not codes and not variables
    table = effect_table(effects, schema, rows, columns, lags, is_whole_grid)
    cautions = said(
        [CONVERTED] * effects.is_converted
        + [r for c in codes for r in schema.vocabulary.readings(c)]
    )
    return EffectTable(table, is_whole_grid, cautions, effects, schema)


def _lag(time: TimeLike, clock: Clock) -> float:
    """As `edit` counts from the last measurement, but the plus sign may be left out."""
    counted = time if isinstance(time, timedelta) else "+" + str(time).strip().removeprefix("+")
    dtype = pl.Datetime("us") if clock is Clock.TIMESTAMP else pl.Float64()
    try:
        when = When.parse(counted, dtype)
    except ClefError:
        when = None
    if not (when and when.relative and when.amount > 0):
        example = "6h,24h,3d" if clock is Clock.TIMESTAMP else "6,24"
        raise ClefError(
            f"Can't read {str(time)!r} as a time after a dose. Write, for example, --at {example}."
        )
    return when.amount
