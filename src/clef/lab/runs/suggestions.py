"""Values for new controls to start from. They come from the data, and are no clinical advice."""

import numpy as np
import polars as pl

from clef.effects.verdicts import DETECTED, LEVEL, NOTABLE_IMBALANCE
from clef.inference.inputs import variable_index
from clef.lab.answers import Answer, Question
from clef.lab.runs.served import ServedRun, round_up

QUARTILE = 0.674  # of a normal distribution, in standard deviations


class Named(Question):
    name: str


def for_variable(served: ServedRun, asked: Named) -> Answer:
    low, high = _usual_range(served, asked.name)
    held = 0 if served.run.options.programmes else low  # for a gene, a knock-out
    return Answer({"low": low, "high": high, "held": held})


def for_treatment(served: ServedRun, asked: Named) -> Answer:
    """Its usual dose, and a rule and a target for the variable that seems to prompt it.

    That is the one in which recipients stood out most, chiefly if the treatment then corrects it.
    Where they stood out in none, it is the one that the treatment most clearly moves.
    """
    found = served.run.effects(asked.name)
    imbalance, estimate = pl.col("imbalance"), pl.col("estimate")
    corrects = (pl.col("verdict").is_in(DETECTED) & (imbalance * estimate < 0)).fill_null(False)
    prompts = found.clearest.filter(imbalance.abs() > NOTABLE_IMBALANCE)
    prompts = prompts.sort(imbalance.abs() * (1 + corrects), descending=True)
    clearest = (prompts if prompts.height else found.clearest).row(0, named=True)
    variable, dose = clearest["variable"], clearest["dose"]
    low, high = _usual_range(served, variable)
    is_for_low = clearest["imbalance"] < 0 if prompts.height else (clearest["estimate"] or 0) > 0
    return Answer(
        {
            "label": served.labels[clearest["code"]],
            "dose": dose and float(f"{dose:g}"),
            "unit": clearest["unit"] or "",
            "variable": variable,
            "is_detected": clearest["verdict"] in DETECTED and clearest["q_value"] < LEVEL,
            "when": f"{variable}<{low:g}" if is_for_low else f"{variable}>{high:g}",
            # Checks closer than the lags that the data covers would have nothing to read.
            "every": max(served.usual_step, round_up(found.table["at"][0])),
            "low": low,
            "high": high,
            "lag": clearest["at"],
        }
    )


def _usual_range(served: ServedRun, variable: str) -> list[float]:
    """About the middle half of the training values, in round numbers."""
    column = variable_index(variable, served.schema.variables, "The page")
    ends = served.schema.scaling.unbend(np.array([-QUARTILE, QUARTILE]), np.array(column))
    decimals = -int(np.floor(np.log10(np.ptp(ends) or 1)))
    return [round(float(end), decimals) for end in ends]
