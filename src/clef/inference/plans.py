"""Edits: what a user may ask to change, and how they are written on the command line."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

from clef.errors import ClefError
from clef.inference.queries import TimeLike

_DOSE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([^\W\d_].*)?", re.IGNORECASE)
_VERBS = "(give|withhold|scale|hold)"
_KEYWORD = r"(?=\s+(?:when|every|if|from)\b|$)"
_RULE_PARTS = (
    (r"give\b", "'give'."),
    (rf"\s+(?!when\b)([^@=\s](?:[<>]=|(?![<>]=)[^@=])*?)(?=\s*[@=]|{_KEYWORD})", "a code."),
    (r"(?!\s*@)", "'when'. For a later start, end the rule with 'from TIME'."),
    (rf"(?:\s*=\s*([\d.].*?){_KEYWORD}|(?!\s*=))", "a dose after the '=', such as 2 or 40mEq."),
    (r"\s+when\b", "'when'."),
    (r"\s+(?!every\b)(\S.*?)(?=\s+every\b|$)", "an event, such as glucose>180."),
    (r"\s+every\b", "'every' and the time between checks."),
    (r"\s+(?!from\b)(\S.*?)(?=\s+from\b|$)", "the time between checks."),
    (r"(?:\s+from\s+(\S.*))?$", "'from' and the time of the first check."),
)


@dataclass(frozen=True)
class Give:
    """Give a code, by default at its usual dose. `description` helps to place an unseen code.

    A dose is a number in the code's own unit, or text with a unit, such as `"2 g"`.
    """

    code: str
    at: TimeLike | None = None
    dose: float | str | None = None
    description: str | None = None

    def __post_init__(self) -> None:
        if self.dose is not None:
            _require_amount(self.measure[0], f"The dose of {self.code!r}", "10 or 40mEq")

    @property
    def measure(self) -> tuple[Any, str]:
        """The dose as a number, and any unit that it was typed with."""
        typed = _DOSE.fullmatch(self.dose.strip()) if isinstance(self.dose, str) else None
        return (float(typed[1]), typed[2] or "") if typed else (self.dose, "")

    @classmethod
    def parse(cls, text: str) -> "Give":
        # A comparison is part of the name, as in eICU's `norepinephrine <= 0.1 micrograms/kg/min`.
        code, *doses = map(str.strip, re.split(r"(?<![<>])=", text, maxsplit=1))
        if code and "@" not in text and all(map(_DOSE.fullmatch, doses)):
            return cls(code, None, _number(doses[0]) if doses else None)
        code, at, rest = text.rpartition("@")
        time, equals, dose = rest.partition("=")
        if not (at and code.strip() and time.strip()):
            name = (code if at else text.partition("=")[0]).strip() or "insulin"
            raise ClefError(
                f"Can't read {text!r} as CODE@TIME or CODE@TIME=DOSE. Write, for example, "
                f"'{name}@+0' (now), '{name}@24' or '{name}@+6=10'."
            )
        return cls(code.strip(), time.strip(), _number(dose) if equals else None)

    def __str__(self) -> str:
        dose = "" if self.dose is None else "={:g}{}".format(*self.measure)
        return f"give {self.code}{_suffix(self.at)}{dose}"


@dataclass(frozen=True)
class Withhold:
    """Withhold every dose of a code from a time on."""

    code: str
    at: TimeLike | None = None

    @classmethod
    def parse(cls, text: str) -> "Withhold":
        return cls(*_name_and_time(text, "CODE or CODE@TIME"))

    def __str__(self) -> str:
        return f"withhold {self.code}{_suffix(self.at)}"


@dataclass(frozen=True)
class Scale:
    """Multiply a variable's concept, its rate of change, by a factor."""

    variable: str
    factor: float
    at: TimeLike | None = None

    def __post_init__(self) -> None:
        _require_amount(
            self.factor, f"The factor for {self.variable!r}", "0.5 to halve or 2 to double"
        )

    @classmethod
    def parse(cls, text: str) -> "Scale":
        return cls(*_assignment(text, "FACTOR", "0.5"))

    def __str__(self) -> str:
        return f"scale {self.variable}{_suffix(self.at)}={self.factor:g}"


@dataclass(frozen=True)
class Hold:
    """Keep a variable at a level from a time on, as a knock-out keeps a gene at 0."""

    variable: str
    level: float
    at: TimeLike | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.level, Real) and isfinite(self.level)):
            raise ClefError(
                f"The level of {self.variable!r} must be a number in the data's own units, such "
                f"as 0 for a knock-out. It was {self.level!r}."
            )

    @classmethod
    def parse(cls, text: str) -> "Hold":
        return cls(*_assignment(text, "LEVEL", "0"))

    def __str__(self) -> str:
        return f"hold {self.variable}{_suffix(self.at)}={self.level:g}"


@dataclass(frozen=True)
class Rule:
    """Give a code whenever an event, such as `"potassium<3.5"`, holds at a check.

    The checks are `every` so long apart, from `at` or else from the last measurement.
    """

    code: str
    when: str
    every: TimeLike
    dose: float | str | None = None
    at: TimeLike | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.when, str):
            raise ClefError("Write a rule's event as text, such as 'potassium<3.5'.")
        _ = self.give  # which checks the dose

    @property
    def give(self) -> Give:
        return Give(self.code, self.at, self.dose)

    @classmethod
    def parse(cls, text: str) -> "Rule":
        text, place = text.strip(), 0
        parts: list[Any] = []
        for pattern, expected in _RULE_PARTS:
            if not (found := re.compile(pattern, re.IGNORECASE).match(text, place)):
                indent = " " * (len(text) - len(text[place:].lstrip()))
                raise ClefError(
                    f"Can't read this rule.\n  {text}\n  {indent}^ Expected {expected}\n"
                    "Write, for example, 'give insulin=2 when glucose>180 every 4'."
                )
            parts += found.groups()
            place = found.end()
        code, dose, when, every, at = parts
        return cls(code, when, every, dose and _number(dose), at)

    def __str__(self) -> str:
        dose = "" if self.dose is None else "={:g}{}".format(*self.give.measure)
        start = "" if self.at is None else f" from {self.at}"
        return f"give {self.code}{dose} when {self.when} every {self.every}{start}"


Edit = Give | Withhold | Scale | Hold | Rule
Plan = str | Edit | Iterable[Edit]
KINDS: dict[str, type[Edit]] = {
    "give": Give,
    "withhold": Withhold,
    "scale": Scale,
    "hold": Hold,
    "rule": Rule,
}


def shared_edits(**by_kind: Edit | str | Iterable[Edit | str]) -> list[Edit]:
    return [edit for kind, given in by_kind.items() for edit in _edits_of(kind, given)]


def _edits_of(kind: str, given: Edit | str | Iterable[Edit | str]) -> list[Edit]:
    """One edit or several of a kind, each an object or written as on the command line."""
    if isinstance(given, dict):
        raise ClefError(f"Write {kind} as a list of clef.{KINDS[kind].__name__}, not as a dict.")
    listed = [given] if isinstance(given, Edit | str) else given
    return [KINDS[kind].parse(edit) if isinstance(edit, str) else edit for edit in listed]


def parse_plan(text: str) -> list[Edit]:
    """Edits with semicolons between them: `give insulin@+0=10; withhold dextrose`."""
    edits: list[Edit] = []
    for part in filter(None, map(str.strip, _parts(text))):
        if re.match(r"give\b.*\s(when|every|if)\b", part, re.IGNORECASE) and not _is_timed(part):
            edits.append(Rule.parse(part))
            continue
        worded = re.fullmatch(rf"{_VERBS}\s+(.+)", part, re.IGNORECASE)
        if not worded:
            raise ClefError(
                f"Can't read {part!r} as an edit. Start it with give, withhold, scale or hold, "
                "as in 'give insulin@+0=10; withhold dextrose'."
            )
        edits.append(KINDS[worded[1].lower()].parse(worded[2]))
    return edits


def _parts(plan: str) -> list[str]:
    """A name may hold a semicolon, as the genotype `Klf1 fl/fl; Cre+` does."""
    parts: list[str] = []
    for piece in plan.split(";"):
        is_in_name = parts and parts[-1].strip() and not set("@=<>") & set(parts[-1])
        if is_in_name and piece.strip() and not re.match(rf"\s*{_VERBS}\b", piece, re.IGNORECASE):
            parts[-1] += f";{piece}"
        else:
            parts.append(piece)
    return parts


def named_plans(
    plans: Mapping[str, Plan] | Iterable[Plan], shared: list[Edit]
) -> dict[str, list[Edit]]:
    """Each plan's edits, after the `shared` ones. With no plans, those are the only plan."""
    if isinstance(plans, Mapping):
        named = {name: _edits_in(plan) for name, plan in plans.items()}
    else:
        listed = [plans] if isinstance(plans, str) else plans
        named = {plan_name(edits): edits for edits in map(_edits_in, listed)}
    return {name: shared + edits for name, edits in named.items()} or {plan_name(shared): shared}


def plan_name(edits: list[Edit]) -> str:
    return "; ".join(map(str, edits)) or "no edit"


def _is_timed(text: str) -> bool:
    """Whether it ends as a fixed dose does, like a code whose own name has a rule's words."""
    return bool(re.search(r"@(?!.*\s(when|every|if)\b)", text, re.IGNORECASE))


def _edits_in(plan: Plan) -> list[Edit]:
    if isinstance(plan, str):
        return parse_plan(plan)
    return [plan] if isinstance(plan, Edit) else list(plan)


def _assignment(text: str, number: str, example: str) -> tuple[str, Any, str | None]:
    """A variable, the number after its '=', and any time."""
    named, equals, value = text.rpartition("=")
    if not equals:
        raise ClefError(
            f"Can't read {text!r} as VARIABLE={number} or VARIABLE@TIME={number}. "
            f"Write, for example, '{text}={example}'."
        )
    variable, time = _name_and_time(named, "VARIABLE or VARIABLE@TIME")
    return variable, _number(value), time


def _name_and_time(text: str, form: str) -> tuple[str, str | None]:
    name, at, time = text.rpartition("@") if "@" in text else (text, "", "")
    if not name.strip() or (at and not time.strip()):
        raise ClefError(f"Can't read {text!r} as {form}. A time looks like 24 or +6.")
    return name.strip(), time.strip() or None


def _number(text: str) -> Any:
    """The number, or the text itself for the edit's own check to refuse."""
    try:
        return float(text)
    except ValueError:
        return text


def _require_amount(value: Any, what: str, example: str) -> None:
    if not (isinstance(value, Real) and isfinite(value) and float(value) >= 0):
        raise ClefError(f"{what} must be a number, 0 or more, such as {example}. It was {value!r}.")


def _suffix(time: TimeLike | None) -> str:
    return "" if time is None else f"@{time}"
