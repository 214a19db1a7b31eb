"""Which events count as which concept."""

from collections.abc import Mapping
from unicodedata import normalize

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.study import Codes

_HIGH, _LOW = ("h", "hh", "high"), ("l", "ll", "low")
_FLAGS = {"_h": _HIGH, "_l": _LOW, "_a": ("a", "aa", "abnormal", *_HIGH, *_LOW)}
_SUFFIX = r"_([hla])$"
# As in DIAGNOSIS//ICD//10//E119 and ICD10CM:E11.9, but not albumin/creatinine.
_NAMESPACE = r"^(.*//|(icd[\w-]*|loinc|rxnorm|snomed\w*|atc|dx|rx|lab|med|drug|diagnosis)[/:_]\s*)"
_OTHER_CODE_SYSTEMS = r"^[^/:]*(procedure|hcpcs|cpt|drg|pcs|proc)"  # E1130 is a wheelchair there
_ICD9 = r"^\d{3}(\.\d\d?)?$|(diagnos|icd).*[/:]\s*(\d{3}|v\d\d|e\d{3})\.?\d{0,2}$"
# Values this far from a threshold, nearly all of them, are in another unit.
_FAR_ABOVE, _FAR_BELOW, _FEWEST_VALUES = 10, 5, 50


def match_codes(codes: pl.Series, concepts: Mapping[str, Codes], flagged: bool) -> pl.DataFrame:
    """A row for each code of each concept, with what an event must show to count.

    `concept` is a position in `concepts`. `flagged` says whether the events have a flag column,
    and the `by_value` column whether an event of the code counts according to its value.
    """
    written = pl.col("code").str.normalize("NFKC").str.to_lowercase()
    whole = written.str.replace_all(".", "", literal=True)
    other_system = written.str.contains(_OTHER_CODE_SYSTEMS)
    local = pl.when(other_system).then(whole).otherwise(whole.str.replace(_NAMESPACE, ""))
    # Each code is compared whole, without its namespace (local), and without its flag too.
    spellings = pl.DataFrame({"code": codes}).with_columns(
        whole=whole,
        local=local,
        unflagged=local.str.replace(_SUFFIX, ""),
        suffix=whole.str.extract(_SUFFIX),
        icd9=written.str.contains(_ICD9) & ~other_system,
    )
    return pl.concat(
        spellings.filter(_matches(name, wanted)).select(
            "code", concept=pl.lit(position, pl.UInt32), **_criteria(name, wanted, flagged)
        )
        for position, (name, wanted) in enumerate(concepts.items())
    )


def qualifies() -> pl.Expr:
    """Whether an event, joined to its row of `match_codes`, counts."""
    value = pl.col("value")
    outside = ((value > pl.col("above")) | (value < pl.col("below"))).fill_null(False)
    measured = value.is_not_null() & pl.coalesce("above", "below").is_not_null()
    flag = pl.col("flags").str.contains("|" + pl.col("flag") + "|", literal=True).fill_null(False)
    return pl.col("always") | pl.when(measured).then(outside).otherwise(flag)


def depends_on_value(name: str, wanted: Codes) -> bool:
    """Whether a concept is about an event's value: it has a threshold, or is named as if it had."""
    return bool(_thresholds(wanted)) or name[-2:].lower() in ("_h", "_l")


def require_usable_thresholds(measured: pl.DataFrame, concepts: Mapping[str, Codes]) -> None:
    """Refuse a lab whose results would all count, or none. `measured` has `concept, value`."""
    listed = list(concepts.items())
    for (position,), rows in measured.sort("concept").group_by("concept", maintain_order=True):
        (name, wanted), values = listed[position], rows["value"]
        thresholds = _thresholds(wanted)
        if not thresholds:
            raise ClefError(
                f"{name} matches measurements, and has no threshold, so every result would count. "
                "Give it `above` or `below` in the study's [concepts], or the events a flag column."
            )
        if min(thresholds) <= 0 or len(values) < _FEWEST_VALUES:
            continue
        low, middle, high = np.quantile(values.to_numpy(), [0.02, 0.5, 0.98])
        if low > _FAR_ABOVE * max(thresholds) or high < min(thresholds) / _FAR_BELOW:
            raise ClefError(
                f"The values of {name} are typically {middle:.3g}, far from its threshold "
                f"of {thresholds[0]:g}, so their units differ. Set the threshold in the events' "
                "units, under [concepts] in a --study file."
            )


def _thresholds(wanted: Codes) -> list[float]:
    return [bound for bound in (wanted.above, wanted.below) if bound is not None]


def _normalised(text: str) -> str:
    return normalize("NFKC", text).lower().replace(".", "").strip()


def _matches(name: str, wanted: Codes) -> pl.Expr:
    whole, local = pl.col("whole"), pl.col("local")
    listed = wanted.prefixes or wanted.codes or wanted.contains or wanted.icd9
    # With nothing listed, a concept's name is its prefix: E11 finds E11.9, Glucose_H glucose.
    stem = name[:-2] if name[-2:].lower() in _FLAGS else None
    prefixes = wanted.prefixes if listed or stem else (name,)
    exact = [_normalised(code) for code in (wanted.codes if listed or not stem else (stem,))]
    return pl.any_horizontal(
        local == _normalised(name) if stem else pl.lit(False),
        *(spelling.is_in(exact) for spelling in (whole, local, pl.col("unflagged"))),
        whole.str.split("//").list.eval(pl.element().is_in(exact)).list.any(),
        *(
            part.str.starts_with(_normalised(prefix))
            for prefix in prefixes
            for part in (whole, local)
        ),
        *(whole.str.contains(_normalised(word), literal=True) for word in wanted.contains),
        *(pl.col("icd9") & local.str.starts_with(_normalised(prefix)) for prefix in wanted.icd9),
    )


def _criteria(name: str, wanted: Codes, flagged: bool) -> dict[str, pl.Expr]:
    flags = tuple(flag.lower() for flag in wanted.flags) or _FLAGS.get(name[-2:].lower(), ())
    threshold = bool(_thresholds(wanted))
    unconditional = not (threshold or wanted.flags or (flags and flagged))
    suffix = pl.col("suffix")
    by_suffix = pl.when(suffix.is_not_null()).then(suffix.is_in(flags)) if flags else pl.lit(None)
    return {
        "always": pl.coalesce(by_suffix, pl.lit(unconditional)).cast(pl.Boolean),
        "by_value": by_suffix.is_null()
        & pl.lit(depends_on_value(name, wanted) and (threshold or unconditional)),
        "above": pl.lit(wanted.above, pl.Float64),
        "below": pl.lit(wanted.below, pl.Float64),
        "flags": pl.lit(f"|{'|'.join(flags)}|"),
    }
