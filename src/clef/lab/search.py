"""Searching what the page's pickers list: names, and people by their ids and features."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress

import polars as pl

from clef.lab.answers import Answer, Question, View
from clef.tables.conversions import exactly

MOST_MATCHES, MOST_DESCRIBED = 30, 12
_COMPARISONS = {">=": "ge", "<=": "le", ">": "gt", "<": "lt"}
_SIGN_AND_VALUE = re.compile(r"\s*(>=|<=|!=|[=<>:]|(?=\S))\s*([^\s,]+)")
_NUMBER = re.compile(r"-?\d+(?:\.(\d+))?")
_SEPARATORS = re.compile(r"(?:[\s,]|\band\b(?=\s))*")


class Search(Question):
    text: str = ""


def listed(matches: pl.DataFrame) -> Answer:
    """The first rows of `value, label, detail`."""
    return Answer({"matches": matches.head(MOST_MATCHES).to_dicts(), "total": matches.height})


def by_name(choices: pl.DataFrame, text: str, also: str = "label") -> pl.DataFrame:
    """The rows whose `value`, with one more column, holds every word, the closest first."""
    names = pl.concat_str("value", also, separator=" ").str.to_lowercase()
    words = (names.str.contains(word, literal=True) for word in text.lower().split())
    return closest_first(choices.filter(True, *words), pl.col("label"), text)


def name_search(choices: pl.DataFrame) -> View:
    return View(Search, lambda asked: listed(by_name(choices, asked.text)))


def closest_first(rows: pl.DataFrame, name: pl.Expr, text: str) -> pl.DataFrame:
    """The exact name, then those that start so."""
    name, typed = name.cast(pl.String).str.to_lowercase(), text.strip().lower()
    if not typed:
        return rows
    return rows.sort(name != typed, ~name.str.starts_with(typed), maintain_order=True)


class Roster:
    """People, found by a part of an id, or by criteria such as `female age>=65 diabetes`.

    A description lists the `described` columns, and the `title` of each true one of the `traits`.
    """

    def __init__(
        self,
        people: pl.DataFrame,
        key: str,
        described: Sequence[str],
        traits: Mapping[str, pl.Expr] | None = None,
        title: Callable[[str], str] = str,
    ) -> None:
        self._people, self._key, self._described = people, key, described
        self._traits, self._title = traits or {}, title
        self._id = exactly(key).cast(pl.String)

    def search(self, asked: Search) -> Answer:
        text = asked.text.strip().lower()
        is_found = _holds(self._id, text)
        if not text.isdigit():
            is_found |= pl.all_horizontal(pl.lit(True), *self._criteria(text))
        found = closest_first(self._people.filter(is_found), self._id, text)
        first = found.head(MOST_MATCHES)
        details = [", ".join(facts) for facts in self._facts(first, text)]
        matches = first.select(
            value=self._id, label=self._id, detail=pl.Series(details, dtype=pl.String)
        )
        return Answer({"matches": matches.to_dicts(), "total": found.height})

    def describe(self, person: str) -> list[str]:
        return next(self._facts(self._people.filter(self._id == person), ""))

    def _facts(self, people: pl.DataFrame, text: str) -> Iterator[list[str]]:
        """Where there are too many to list, those that were searched for come first."""
        traits = people.select(
            self._id, *(t.alias(str(n)) for n, t in enumerate(self._traits.values()))
        )
        for row, (_, *has) in zip(people.to_dicts(), traits.rows(), strict=True):
            facts = [f"{n} {_spoken(row[n])}" for n in self._described if row[n] is not None]
            facts += map(self._title, compress(self._traits, has))
            if (more := len(facts) - MOST_DESCRIBED) > 0:
                words = re.findall(r"[^\W\d]+", text)
                facts.sort(key=lambda fact: not any(word in fact.lower() for word in words))
                facts[MOST_DESCRIBED:] = [f"{more:,} more"]
            yield facts

    @cached_property
    def _columns(self) -> dict[str, str]:
        names = sorted(set(self._people.columns) - {self._key}, key=len, reverse=True)
        return {name.lower(): name for name in names}

    def _criteria(self, text: str) -> Iterator[pl.Expr]:
        while text := _SEPARATORS.sub("", text, count=1):
            criterion, length = self._first_criterion(text)
            yield criterion
            text = text[length:]

    def _first_criterion(self, text: str) -> tuple[pl.Expr, int]:
        """The criterion that the text starts with, and how long it is."""
        for typed, name in self._columns.items():
            if text.startswith(typed) and text[len(typed) :][:1] in " ,=<>!:":
                compared = _SIGN_AND_VALUE.match(text, len(typed))
                if compared and (found := self._compared(name, *compared.groups())) is not None:
                    return found, compared.end()
                return self._is_present(name), len(typed)
        word = re.split(r"[\s,]", text)[0]
        levels = [n for n in self._described if not self._people.schema[n].is_numeric()]
        names = pl.Series([f"{name} {self._title(name)}" for name in self._traits], dtype=pl.String)
        traits = compress(self._traits.values(), pl.select(_holds(pl.lit(names), word)).to_series())
        anywhere = [*(_holds(exactly(name), word) for name in levels), *traits]
        return pl.any_horizontal(pl.lit(False), *anywhere), len(word)

    def _compared(self, name: str, sign: str, value: str) -> pl.Expr | None:
        """None if the value is no number where the column holds numbers."""
        column = exactly(name)
        if not self._people.schema[name].is_numeric():
            level = column.cast(pl.String).str.to_lowercase() == value
            equal = level if self._people.select(level.any()).item() else _holds(column, value)
        elif not (number := _NUMBER.fullmatch(value)):
            return None
        elif sign in _COMPARISONS:
            compared: pl.Expr = getattr(column, _COMPARISONS[sign])(float(value))
            return compared
        else:  # to the precision typed, so that an age of 65.4 is 65
            last_digit = 10.0 ** -len(number[1] or "")
            equal = (column + last_digit / 1e4 - float(value)).is_between(0, last_digit, "left")
        return ~equal if sign == "!=" else equal

    def _is_present(self, name: str) -> pl.Expr:
        is_number = self._people.schema[name].is_numeric()
        return exactly(name) != 0 if is_number else exactly(name).is_not_null()


def _holds(cells: pl.Expr, word: str) -> pl.Expr:
    """Letters must start a word, so that `male` is not found in `female`."""
    start = r"(?:^|\P{L})" if word[:1].isalpha() else ""
    return cells.cast(pl.String).str.to_lowercase().str.contains(start + pl.escape_regex(word))


def _spoken(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1_000 else f"{value:.0f}"
    return str(value)
