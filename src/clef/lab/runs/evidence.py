"""Which treatments move which variables, from `Run.effects`."""

import polars as pl
from pydantic import Field

from clef.effects.table import MULTIPLE_TESTING_NOTE, EffectTable
from clef.lab.answers import Answer, Question, command
from clef.lab.runs.served import ServedRun

MOST_CODES, MOST_VARIABLES, MOST_LISTED = 16, 20, 20


class Selection(Question):
    """Empty for every code, or every variable."""

    code: str = ""
    variable: str = ""


class Pair(Question):
    code: str = Field(min_length=1)
    variable: str = Field(min_length=1)


def effects(served: ServedRun, asked: Selection) -> Answer:
    """Each pair at its clearest lag: a list of the clearest, and a map of their codes."""
    found = served.run.effects(asked.code or (), asked.variable or ())
    pairs = _for_the_page(served, found.clearest)
    codes = pairs["code"].unique(maintain_order=True)[:MOST_CODES]
    variables = pairs["variable"].unique(maintain_order=True)[:MOST_VARIABLES].sort()
    is_mapped = pl.col("code").is_in(codes.implode()) & pl.col("variable").is_in(
        variables.implode()
    )
    content = {
        "tally": dict(pairs["verdict"].value_counts().rows()),
        "controls_false_discoveries": found.controls_false_discoveries,
        "clearest": pairs.head(MOST_LISTED).to_dicts(),
        "variables": variables.to_list(),
        "map": [
            row.sort("variable").to_dicts() for row in pairs.filter(is_mapped).partition_by("code")
        ],
    }
    return _answer(served, asked, found, content, "effects.csv")


def effect(served: ServedRun, asked: Pair) -> Answer:
    """One pair's curve, and its diagnostics at each usual lag."""
    found = served.run.effects(asked.code, asked.variable)
    clearest = _for_the_page(served, found.clearest).row(0, named=True)
    curve = found.curve(clearest["code"], clearest["variable"]).drop_nulls("estimate")
    content = {
        "clearest": clearest,
        "lags": _for_the_page(served, found.table).to_dicts(),
        "curve": curve["at", "estimate", "lower", "upper"].to_dict(as_series=False),
    }
    return _answer(served, asked, found, content, "effect.csv")


def _for_the_page(served: ServedRun, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        label=pl.col("code").replace(served.labels),
        variable_unit=pl.col("variable").replace_strict(
            served.units, default="", return_dtype=pl.String
        ),
        may_be_chance=pl.col("note").eq_missing(MULTIPLE_TESTING_NOTE),
    )


def _answer(
    served: ServedRun, asked: Selection | Pair, found: EffectTable, content: dict, table: str
) -> Answer:
    options = [word for name, value in asked if value for word in (f"--{name}", value)]
    line = command("effects", served.folder, *options, "--out", table)
    return Answer(content, line, {table: lambda: found.table}, found.plot)
