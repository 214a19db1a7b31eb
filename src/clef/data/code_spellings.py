"""One spelling for each condition code that is written in words."""

import polars as pl

# Case can tell codes apart, as it does Read codes such as C10E and XaJYg, but not words.
_CODE = pl.col("code")
_IS_WORDS = _CODE.str.contains(r"\p{L}{3}") & ~_CODE.str.contains(r"\p{Ll}\p{Lu}")
_FOLDED = _CODE.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")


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
