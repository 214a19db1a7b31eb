"""Keeping apart codes that are spelt alike in two systems, such as E878 in ICD-9 and ICD-10."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from clef.tables.counts import count_by


@dataclass(frozen=True)
class Separated:
    rows: pl.LazyFrame  # with no column `system`
    systems: dict[str, str] = field(default_factory=dict)  # by code, where known
    renamed: dict[str, str] = field(default_factory=dict)  # each new code's former one

    @property
    def cautions(self) -> list[str]:
        if not self.renamed:
            return []
        new, former = min(self.renamed.items())
        return [
            f"Codes such as {former!r} belong to more than one code system, so each is named "
            f"with its system, as in {new!r}."
        ]


def separate_systems(conditions: pl.LazyFrame, known: Mapping[str, str] | None = None) -> Separated:
    """Prefix each code that has several systems, here or among the `known` codes, with its own."""
    schema, known = conditions.collect_schema(), known or {}
    if "system" not in schema:
        return Separated(conditions)
    pairs = sorted(count_by(conditions, ["code", "system"]).drop("rows").drop_nulls().rows())
    families: dict[str, set[str]] = {}
    for code, system in [*pairs, *known.items()]:
        families.setdefault(code, set()).add(_family(system))
    names = {
        (code, system): prefixed
        for code, system in pairs
        if (prefixed := f"{_family(system)}//{code}") in known or len(families[code]) > 1
    }
    if names:
        columns = {"code": schema["code"], "system": schema["system"], "prefixed": schema["code"]}
        table = pl.LazyFrame([(*pair, name) for pair, name in names.items()], columns, orient="row")
        conditions = (
            conditions.join(table, ["code", "system"], "left", maintain_order="left")
            .with_columns(code=pl.coalesce("prefixed", "code"))
            .drop("prefixed")
        )
    return Separated(
        conditions.drop("system"),
        {names.get((code, system), code): system for code, system in pairs},
        {name: code for (code, _), name in names.items()},
    )


def _family(system: str) -> str:
    """One name for the spellings of a system: ICD-9-CM, icd9 and a version column's 9 are ICD9."""
    compact = re.sub(r"[\W_]", "", system.upper())
    return re.sub(r"^(?:ICD)?(9|10|11)(?:CM)?$", r"ICD\1", compact).replace("SNOMEDCT", "SNOMED")
