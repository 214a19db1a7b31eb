"""Numbers and codes as people write them. An ambiguous spelling is refused, not guessed.

`place` names the column in messages.
"""

import polars as pl

from clef.errors import ClefError
from clef.tables.counts import first_where
from clef.tables.unusable import require_few_unread

MISSING = [
    *("NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", "\\N", "."),
    *("#N/A", "#NULL!"),  # from spreadsheets, and SPSS's exports to them
]

_DECIMAL_POINT = r"^[-+]?([1-9]\d{0,2}(,\d{3})+(\.\d+)?|[^,]*)$"
_DECIMAL_COMMA = r"^[-+]?([1-9]\d{0,2}(\.\d{3})+(,\d+)?|[^.]*)$"
# Case can tell codes apart, as it does Read codes such as C10E and XaJYg, but not words.
_CODE = pl.col("code")
_IS_WORDS = _CODE.str.contains(r"\p{L}{3}") & ~_CODE.str.contains(r"\p{Ll}\p{Lu}")
_FOLDED = _CODE.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")


def plain_numbers(frame: pl.LazyFrame, text: pl.Expr) -> pl.Expr | None:
    """The numbers, if every filled cell is written as a program would write it."""
    unread = first_where(frame, text.is_not_null() & _float(text).is_null(), text)
    return _float(text) if unread is None else None


def numbers_from_text(
    frame: pl.LazyFrame, text: pl.Expr, place: str, allow_few: bool = True
) -> pl.Expr:
    """Plain numbers, or those with a decimal comma or thousands marks, if the column agrees."""
    if (plain := plain_numbers(frame, text)) is not None:
        return plain
    tidy = text.str.normalize("NFKC").str.replace("\u2212", "-")
    tidy = tidy.str.replace_all(r"[ '\u2019](\d{3})\b", "$1")
    point = _float(pl.when(tidy.str.contains(_DECIMAL_POINT)).then(tidy.str.replace_all(",", "")))
    comma = _float(
        pl.when(tidy.str.contains(_DECIMAL_COMMA)).then(
            tidy.str.replace_all(".", "", literal=True).str.replace(",", ".")
        )
    )
    evidence = frame.select(text=text, point=point, comma=comma).select(
        pl.col("text").filter(where).first().alias(name)
        for name, where in {
            "only point": pl.col("point").is_not_null() & pl.col("comma").is_null(),
            "only comma": pl.col("comma").is_not_null() & pl.col("point").is_null(),
            "unclear": (pl.col("point") != pl.col("comma")) & pl.col("text").str.contains(","),
        }.items()
    )
    only_point, only_comma, unclear = evidence.collect().row(0)
    if only_point and only_comma:
        raise ClefError(
            f"{place} mixes decimal marks: it has {only_comma!r} and {only_point!r}. Use one."
        )
    if unclear and not (only_point or only_comma):
        raise ClefError(
            f"{place} holds {unclear!r}, where the comma may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands mark."
        )
    numbers = comma if only_comma else point
    fix = "Correct it, or leave the cell empty."
    require_few_unread(frame, text, numbers, place, "a number", fix, allow_few)
    return numbers


def _float(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def respellings(codes: pl.Series, preferred: pl.Series) -> dict[str, str]:
    """For codes such as `Insulin`, the first spelling among the preferred, such as `insulin`."""
    ours, theirs = (
        each.cast(pl.String).to_frame("code").filter(_IS_WORDS).with_columns(folded=_FOLDED)
        for each in (codes, preferred)
    )
    usual = theirs.unique("folded", keep="first").rename({"code": "usual"})
    pairs = ours.join(usual, "folded").filter(pl.col("usual") != _CODE)
    return dict(pairs["code", "usual"].rows())


def spelled_as(conditions: pl.DataFrame, known: pl.Series) -> pl.DataFrame:
    """The conditions, with unknown codes respelled where that makes them known."""
    codes = conditions["code"].unique()
    unknown = codes.filter(~codes.is_in(known.implode()))
    if unknown.is_empty():
        return conditions
    return conditions.with_columns(_CODE.replace(respellings(unknown, known)))
