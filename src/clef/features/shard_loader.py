"""Any dataset's shards, with the variables, units and codes of a run."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.datasets.shards import Shard
from clef.datasets.trajectories import Trajectories, positions
from clef.errors import ClefError
from clef.features.schema import Schema
from clef.tables.code_systems import separate_systems
from clef.tables.units import SAME, Conversion, conversion, conversion_between, first_few


@dataclass(frozen=True)
class ShardLoader:
    """Call it on a shard of the dataset, in place of `schema.align(shard.load(), variables)`."""

    dataset: Dataset
    schema: Schema  # the run's, which also knows the dataset's new codes
    cautions: list[str]
    _conversions: dict[int, Conversion]  # by the run's column
    _codes: pl.DataFrame  # code, name in the run, dose factor: for the codes that change

    @classmethod
    def of(cls, dataset: Dataset, schema: Schema) -> "ShardLoader":
        """Refuses a variable whose unit can't be converted to the run's."""
        conversions, cautions = _variable_conversions(dataset, schema)
        codes = dataset.codes.with_columns(stored="code")
        separated = separate_systems(codes.lazy(), schema.vocabulary.systems)
        codes, changes = separated.rows.collect(), []
        converted, lost = list[str](), list[str]()
        for stored, name in codes.select("stored", "code").rows():
            unit, wanted = dataset.dose_units.get(stored), schema.vocabulary.units.get(name)
            factor = conversion(unit, wanted) if unit and wanted else 1.0
            if factor != 1 or stored != name:
                changes.append((stored, name, np.nan if factor is None else factor))
            if factor != 1:
                (converted if factor else lost).append(f"{name!r} from {unit} to {wanted}")
        if converted:
            cautions.append(f"Converted the doses of {first_few(converted)}.")
        if lost:
            cautions.append(
                f"Can't convert the doses of {first_few(lost)}, so each counts as one usual dose."
            )
        columns = {"code": pl.String, "name": pl.String, "factor": pl.Float32}
        changed = pl.DataFrame(changes, columns, orient="row")
        cautions += separated.cautions
        return cls(dataset, schema.knowing(codes), cautions, conversions, changed)

    def __call__(self, shard: Shard) -> Trajectories:
        part = self.schema.align(shard.load(), self.dataset.variables)
        for column, (factor, offset) in self._conversions.items():
            part.values[:, column] = part.values[:, column] * factor + offset
        if self._codes.is_empty():
            return part
        old, new, factors = self._codes
        factor = np.append(factors.to_numpy(), np.float32(1))[positions(part.codes, old)]
        doses = np.where(part.doses == 0, 0, part.doses * factor)
        return replace(part, codes=part.codes.replace(old, new), doses=doses)


def _variable_conversions(
    dataset: Dataset, schema: Schema
) -> tuple[dict[int, Conversion], list[str]]:
    conversions, converted = {}, []
    for column, name in enumerate(schema.variables):
        unit, wanted = dataset.units.get(name), schema.units.get(name)
        found = conversion_between(unit, wanted, name) if unit and wanted else SAME
        if found is None:
            raise ClefError(
                f"{name!r} is in {unit} in {dataset.path}, but the run was trained on {wanted}, "
                f"and Clef can't be certain how to convert it. Convert it to {wanted}, and "
                "prepare the dataset again."
            )
        if found != SAME:
            conversions[column] = found
            converted.append(f"{name!r} from {unit} to {wanted}")
    return conversions, [f"Converted {first_few(converted)}."] if converted else []
