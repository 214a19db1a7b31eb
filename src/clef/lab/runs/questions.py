"""What the trajectory view asks. Its times count from now, the last step of the history."""

from typing import Annotated, Literal

from pydantic import Field

from clef.inference.plans import Edit, Give, Hold, Rule, Scale, Withhold
from clef.lab.answers import Question
from clef.plots.trajectory import MOST_PANELS
from clef.report.excerpt import later_by
from clef.tables.clock import Clock

Span = Annotated[float, Field(gt=1e-15, lt=1e15)]
Letter = Literal["A", "B", "C", "D"]


class PlannedEdit(Question):
    kind: Literal["give", "rule", "withhold", "scale", "hold"]
    name: str  # a code or a variable
    at: float = Field(0, ge=0)
    amount: float | None = None  # a dose, a factor or a level
    when: str = ""  # these two are a rule's
    every: Span = 1

    @property
    def is_of_a_variable(self) -> bool:
        return self.kind in ("scale", "hold")

    def edit(self, clock: Clock, dose_unit: str | None) -> Edit:
        at = later_by(self.at, clock)
        # Rounded as the command prints it, so that both give the same numbers.
        amount = None if self.amount is None else float(f"{self.amount:g}")
        if self.kind == "scale":
            return Scale(self.name, 1.0 if amount is None else amount, at)
        if self.kind == "hold":
            return Hold(self.name, amount or 0.0, at)
        if self.kind == "withhold":
            return Withhold(self.name, at)
        # The page shows the unit, so an unusual dose is meant, and is not refused as a slip.
        has_unit = amount is not None and dose_unit and dose_unit[0].isalpha()
        dose = f"{amount:g}{dose_unit}" if has_unit else amount
        if self.kind == "give":
            return Give(self.name, at, dose)
        every = later_by(self.every, clock).removeprefix("+")
        return Rule(self.name, self.when.strip(), every, dose, at if self.at else None)


def edit_options(edits: list[Edit]) -> list[str]:
    """The edits of one plan, as a command's options."""
    each = (["--rule", str(e)] if isinstance(e, Rule) else f"--{e}".split(" ", 1) for e in edits)
    return [word for option in each for word in option]


class Threshold(Question):
    variable: str
    sign: Literal["<", "<=", ">", ">="]
    value: float

    @property
    def event(self) -> str:
        return f"{self.variable}{self.sign}{self.value:.10g}"


class SubjectChoice(Question):
    subject: str


class Moment(SubjectChoice):
    steps: int = Field(ge=1)  # of history
    later_conditions: bool = True  # whether those recorded after now are given


class WhatIf(Moment):
    horizon: Span
    plans: dict[Letter, Annotated[list[PlannedEdit], Field(max_length=20)]] = Field({})
    rollout: bool = False
    thresholds: list[Threshold] = Field([], max_length=MOST_PANELS)


class Charted(WhatIf):
    back: Span | None = None  # None for as far as the horizon
    usual_care: bool = False
    pinned: list[str] = Field([], max_length=MOST_PANELS)
    page: int = Field(0, ge=0)
    read_at: float | None = None  # None for the time of the largest detected change


class DoseQuestion(Moment):
    code: str
    variable: str
    low: float | None = None
    high: float | None = None
    lag: Span
