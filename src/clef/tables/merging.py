"""Giving several condition codes one name, as `--merge NAME=CODE,CODE` does."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.columns import listed
from clef.tables.counts import distinct
from clef.tables.spellings import respellings
from clef.tables.standard import Tables

Merges = Mapping[str, Sequence[str]]
WrittenMerges = Merges | Sequence[str] | str


def parse_merges(written: WrittenMerges) -> dict[str, list[str]]:
    """From a mapping, or from texts such as `insulin=lispro,"insulin, regular"`."""
    merges: dict[str, list[str]] = {}
    pairs = written.items() if isinstance(written, Mapping) else map(_parse, listed(written))
    for name, codes in pairs:
        merges.setdefault(name, []).extend(listed(codes))
    names: dict[str, str] = {}
    for name, codes in merges.items():
        for code in (name, *codes):
            if names.setdefault(code, name) != name:
                raise ClefError(
                    f"--merge puts {code!r} in both {names[code]!r} and {name!r}. Choose one."
                )
    return merges


def _parse(text: str) -> tuple[str, Sequence[str]]:
    name, _, rest = text.partition("=")
    codes = [code.strip() for code in next(csv.reader([rest], skipinitialspace=True), [])]
    if not (name.strip() and codes and all(codes)):
        raise ClefError(f"Can't read --merge {text!r}. Write it as NAME=CODE,CODE.")
    return name.strip(), codes


def with_merges(tables: Tables, merges: Merges) -> Tables:
    """The tables with these codes merged, and remembered so for later files."""
    present = distinct(tables.conditions.lazy(), "code").cast(pl.String)
    names = _new_names(present, merges)
    wanted = pl.Series([code for codes in merges.values() for code in codes], dtype=pl.String)
    for code in sorted(set(wanted) - set(present) - set(respellings(wanted, present))):
        raise ClefError(
            f"No condition has the code {code!r} of --merge. Near it: {nearest(code, present)}."
        )
    return replace(
        tables,
        conditions=_renamed(tables.conditions, names),
        plans=None if tables.plans is None else _renamed(tables.plans, names),
        dose_units={names.get(code, code): unit for code, unit in tables.dose_units.items()},
        columns=replace(tables.columns, merge=merges),
    )


def merged(conditions: pl.LazyFrame, merges: Merges) -> pl.LazyFrame:
    """The conditions, with whichever of these codes they have merged."""
    if not merges:
        return conditions
    return _renamed(conditions, _new_names(distinct(conditions, "code").cast(pl.String), merges))


def _new_names(present: pl.Series, merges: Merges) -> dict[str, str]:
    names = {code: name for name, codes in merges.items() for code in (name, *codes)}
    usual = respellings(present, pl.Series(list(names), dtype=pl.String))
    return {code: names[known] for code, known in usual.items()} | names


def _renamed(rows: pl.LazyFrame, names: dict[str, str]) -> pl.LazyFrame:
    """The new name is the user's own, so it has no description or code system."""
    schema, code = rows.collect_schema(), pl.col("code").cast(pl.String)
    is_kept = ~code.is_in(list(names))
    return rows.with_columns(
        code.replace(names).cast(pl.String if schema["code"] == pl.String else pl.Categorical),
        *(pl.when(is_kept).then(name) for name in ("description", "system") if name in schema),
    )
