"""From a source's raw files to a dataset: what `clef prepare` does."""

from inspect import signature
from pathlib import Path
from typing import Any

import polars as pl

from clef.datasets.dataset import Dataset
from clef.datasets.writing import write_dataset
from clef.errors import ClefError
from clef.outputs import check_folder
from clef.tables.merging import WrittenMerges, parse_merges, with_merges
from clef.tables.reading import TableSource
from clef.tables.standard import Tables
from clef_recipes.registry import find_source

DATA = Path("data")


def prepare(
    source: str,
    raw: TableSource | Tables | None = None,
    out: str | Path | None = None,
    *,
    demo: bool = False,
    warmup: int | None = None,
    seed: int = 0,
    merge: WrittenMerges = (),
    **options: Any,
) -> Dataset:
    """Run a source's recipe on `raw`, with its `options`, and write the dataset `out`.

    `raw` defaults to data/raw/SOURCE. With `demo`, the source's open demo is fetched first.
    A recipe that has a `seed` parameter gets the seed too. `merge` gives several condition codes
    one name, as in `{"insulin": ["lispro", "glargine"]}`.
    """
    merges = parse_merges(merge or ())
    recipe = find_source(source).load().recipe
    out = default_out(source, raw, demo) if out is None else Path(out)
    if raw is None:
        raw = DATA / "raw" / (f"{source}-demo" if demo else source)
    check_folder(out, "dataset", [raw, *options.values()])
    if demo:
        from clef_recipes.hospital.download import fetch_demo

        fetch_demo(source, Path(str(raw)), options.get("vitals", False))
    if "seed" in signature(recipe).parameters:
        options["seed"] = seed
    try:
        signature(recipe).bind(raw, **options)
    except TypeError as error:
        known = ", ".join(list(signature(recipe).parameters)[1:])
        raise ClefError(f"The {source} recipe {error}. Its options are: {known}.") from None
    try:
        tables = recipe(raw, **options)
        if merges:
            tables = with_merges(tables, merges)
        return write_dataset(tables, out, source=source, warmup=warmup, seed=seed)
    except pl.exceptions.PolarsError as error:
        # Lazy scans meet a damaged file only while they run.
        place = raw if isinstance(raw, str | Path) else "the tables"
        raise ClefError(f"Can't prepare {place}: {str(error).splitlines()[0]}") from error


def default_out(source: str, raw: object, demo: bool = False) -> Path:
    """data/SOURCE, or for a user's own tables, data/ and the name of their file or folder."""
    if not find_source(source).named_after_input or not isinstance(raw, str | Path):
        return DATA / (f"{source}-demo" if demo else source)
    given = Path(raw).resolve()
    out = DATA / ((given.name if given.is_dir() else given.name.split(".")[0]) or source)
    return out.with_name(f"{out.name}-prepared") if given.is_relative_to(out.resolve()) else out
