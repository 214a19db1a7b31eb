"""Which of OMOP's measurements are forecast, and under what names."""

from collections.abc import Sequence
from math import ceil

import polars as pl

from clef.tables.counts import count_by
from clef_recipes.sources.omop.records import CODING, Records
from clef_recipes.sources.omop.vocabulary import Vocabulary
from clef_recipes.variable_choice import (
    count_repeats,
    most_repeated,
    report_choice,
    require_numeric,
)

# A person's rows may lie anywhere in the table, so repeats are counted in memory, on a sample.
SAMPLE_ROWS = 500_000


def choose_variables(
    labs: Records, vocabulary: Vocabulary, wanted: Sequence[str], top: int
) -> pl.DataFrame:
    """The codings of the `wanted` measurements, or of the `top`, with `variable` and `unit`."""
    codings = labs.codings.with_columns(variable=vocabulary.name(), unit=vocabulary.unit())
    codings = _with_distinct_names(codings)
    chosen = [name for word in wanted for name in _named(word, codings, vocabulary)]
    chosen = chosen or most_repeated(count_repeats(_sample(labs, codings)).collect(), top)
    codings = codings.filter(pl.col("variable").is_in(chosen))
    own_code = pl.concat_str(
        (vocabulary.look_up("concept", part) for part in ("system", "code")), separator=" "
    )
    described = codings.select(code="variable", description=own_code).unique("code")
    report_choice(described, by_default=not wanted)
    return codings


def _with_distinct_names(codings: pl.DataFrame) -> pl.DataFrame:
    """Where concepts share a name, all but the commonest have their id added."""
    name, concept = pl.col("variable"), pl.col("concept")
    return codings.with_columns(total=pl.sum("rows").over(name, concept)).with_columns(
        variable=pl.when(concept == concept.sort_by("total", concept).last().over(name))
        .then(name)
        .otherwise(pl.format("{} (concept {})", name, concept))
    )


def _named(word: str, codings: pl.DataFrame, vocabulary: Vocabulary) -> list[str]:
    """The variables that have this name, concept code, concept id or source value."""
    code = vocabulary.look_up("concept", "code")
    for spelling in (pl.col("variable"), code, pl.col("concept"), pl.col("source")):
        found = codings.filter(spelling.cast(pl.String).str.to_lowercase() == word.lower())
        if found.height:
            return found["variable"].unique().to_list()
    return [require_numeric(word, codings["variable"].unique().sort().to_list())]


def _sample(labs: Records, codings: pl.DataFrame) -> pl.LazyFrame:
    """All the measurements of every nth person."""
    rows = labs.rows
    if (step := ceil(int(codings["rows"].sum()) / SAMPLE_ROWS)) > 1:
        sampled = count_by(rows, ["subject_id"])["subject_id"].sort().gather_every(step)
        rows = rows.filter(pl.col("subject_id").is_in(sampled.implode()))
    names = codings.select(*CODING, code=pl.col("variable").cast(pl.Categorical)).unique(CODING)
    return rows.join(names.lazy(), CODING, build_side="force_right")
