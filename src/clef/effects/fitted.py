"""All of a run's effects, as one table with a row for each code and outcome."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clef.datasets.shards import as_lists
from clef.datasets.trajectories import offsets
from clef.effects.curves import Curve
from clef.effects.modifiers import Modifiers
from clef.effects.responses import Evidence, Obstacle, Response

# Arrays are stored flat. These have a row for each term or knot.
_BY_TERM, _BY_KNOT = ("coefficients", "covariance", "shared"), ("scale", "crude", "noise")
_NUMBERS = ("centre", "spread", "shortest", "longest", "overlap", "imbalance", "pace", "recipients")
_LISTS = ("pilot", "degrees", "typical", "treated", "moved")
SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["code", "gain_count", "panel"], pl.Int32),
    "variables": pl.List(pl.Int32),
    **dict.fromkeys(["is_bent", "is_established"], pl.Boolean),
    "obstacle": pl.String,
    **dict.fromkeys((*_NUMBERS, "variation", "change_noise"), pl.Float64),
    **dict.fromkeys((*_LISTS, *_BY_TERM, *_BY_KNOT), pl.List(pl.Float32)),
    "knots": pl.List(pl.Float64),
}


class Unknown(NamedTuple):
    """An effect that cannot be estimated."""

    code: int
    variables: np.ndarray
    obstacle: Obstacle
    recipients: float


@dataclass(frozen=True)
class Effects:
    table: pl.DataFrame
    is_converted: bool = False  # from a run of format 1
    lends: bool = True  # whether a code with no effect of its own may borrow one
    _read: dict[int, list[Response | Unknown]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, found: Iterable[Response | Unknown], is_converted: bool = False) -> "Effects":
        rows = sorted(map(_row, found), key=lambda row: (row["code"], row["variables"][0]))
        columns = {
            name: _column([row.get(name) for row in rows], kind) for name, kind in SCHEMA.items()
        }
        return cls(pl.DataFrame(columns), is_converted)

    @classmethod
    def read(cls, path: Path) -> "Effects":
        table = pl.read_parquet(path, glob=False)
        if "variation" not in table:  # a run of format 2
            table = table.with_columns(is_established=False, variation=0.0)
        if "moved" not in table:  # also an early run of format 3
            table = table.with_columns(moved=pl.lit([], SCHEMA["moved"]), change_noise=0.0)
        return cls(table)

    def with_variations(self, variations: Mapping[tuple[int, int], float]) -> "Effects":
        """By code and variable; any other is 0."""
        keys = self.table.select("code", pl.col("variables").list.first()).rows()
        column = pl.Series("variation", [variations.get(key, 0.0) for key in keys], pl.Float64)
        return Effects(self.table.with_columns(column), self.is_converted)

    def write(self, path: Path) -> None:
        self.table.write_parquet(path)

    def found(self, code: int) -> list[Response | Unknown]:
        """One for each outcome that any recipient had measured before and after."""
        if code not in self._read:
            rows = self.table.filter(code=code).iter_rows(named=True)
            self._read[code] = list(map(_from_row, rows))
        return self._read[code]

    def responses(self, code: int) -> list[Response]:
        return [each for each in self.found(code) if isinstance(each, Response)]

    @cached_property
    def codes(self) -> list[int]:
        """Those with a response."""
        return self.table.filter(pl.col("obstacle").is_null())["code"].unique().sort().to_list()

    @cached_property
    def modified_codes(self) -> list[int]:
        return self.table.filter(pl.col("gain_count") > 0)["code"].unique().sort().to_list()

    @cached_property
    def modified(self) -> dict[int, list[Response]]:
        """By variable, the responses that have modifiers."""
        return self._by_variable(pl.col("gain_count") > 0)

    @cached_property
    def established(self) -> dict[int, list[Response]]:
        """By variable. They include those that have modifiers."""
        return self._by_variable(pl.col("is_established"))

    @cached_property
    def established_codes(self) -> list[int]:
        return self.table.filter("is_established")["code"].unique().sort().to_list()

    def _by_variable(self, wanted: pl.Expr) -> dict[int, list[Response]]:
        by_variable: dict[int, list[Response]] = {}
        for response in map(_from_row, self.table.filter(wanted).iter_rows(named=True)):
            assert isinstance(response, Response)
            by_variable.setdefault(int(response.variables[0]), []).append(response)
        return by_variable

    @cached_property
    def memory(self) -> float:
        """How long before a dose another can alter its effect."""
        return max((self.modifiers(variable).memory for variable in self.modified), default=0.0)

    def modifiers(self, variable: int) -> Modifiers:
        first, *_ = responses = self.modified[variable]
        curves = [response.curve for response in responses]
        return Modifiers(variable, first.pace, curves, first.change_noise)


def _row(found: Response | Unknown) -> dict[str, Any]:
    if isinstance(found, Unknown):
        return found._asdict() | {"obstacle": found.obstacle.name}
    return vars(found) | vars(found.curve) | found.evidence._asdict()


def _column(cells: list[Any], kind: pl.DataType) -> pl.Series:
    if not isinstance(kind, pl.List):
        return pl.Series(cells, dtype=kind, strict=False)
    flat = [np.empty(0) if cell is None else np.ravel(cell) for cell in cells]
    lengths = np.array([len(cell) for cell in flat], dtype=np.int64)
    numbers = pl.Series(np.concatenate([[], *flat])).cast(kind.inner)
    return (
        pl.select(as_lists(numbers, offsets(lengths))).to_series()
        if cells
        else pl.Series(dtype=kind)
    )


def _from_row(row: dict[str, Any]) -> Response | Unknown:
    row = {name: np.array(cell) if isinstance(cell, list) else cell for name, cell in row.items()}
    if row["obstacle"]:
        return Unknown(row["code"], row["variables"], Obstacle[row["obstacle"]], row["recipients"])
    row["pilot"] = row["pilot"].reshape(2, -1) if len(row["pilot"]) else None
    row["typical"] = row["typical"].reshape(2, -1)
    row["curve"] = curve = Curve(*(row[each.name] for each in fields(Curve)))
    row |= {name: row[name].reshape(curve.size, -1) for name in _BY_TERM}
    row |= {name: row[name].reshape(len(curve.knots), -1) for name in _BY_KNOT}
    row["evidence"] = Evidence(*(row[name] for name in Evidence._fields))
    return Response(*(row[each.name] for each in fields(Response)))
