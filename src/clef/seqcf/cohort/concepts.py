"""Which codes belong to which concept."""

import logging
import re

import polars as pl

from clef.seqcf.cohort.code_systems import (
    DRUG_SYSTEMS,
    ICD9,
    ICD10,
    LOINC,
    TREATMENT_SYSTEMS,
    families,
    normalised,
    spelled,
)
from clef.seqcf.cohort.study import Codes, Study
from clef.tables.columns import shown
from clef.tables.statuses import NEGATED, NOT_GIVEN, WITHHELD

log = logging.getLogger(__name__)

_HIGH, _LOW = ("h", "hh", "high"), ("l", "ll", "low")
_FLAGS = {"_h": _HIGH, "_l": _LOW, "_a": ("a", "aa", "abnormal", *_HIGH, *_LOW)}
_SUFFIX = r"_([hla])$"

# In a code, such a word must stand apart from the name: a missed abortion did happen.
_NOT_GIVEN_CODE = (
    rf"{NEGATED}|(//|[(\[|:,]| - )\s*(dose |patient |pt )?({WITHHELD})\b|"
    rf"[ _/]({WITHHELD})( dose| by .*)?$|^({WITHHELD})\s*(dose|[:/-])"
)

_DRUG_NAMESPACE = r"^(drug|med|medication|rx|infusion\w*|prescription)[/:_]"
_OTHER_NAMESPACE = r"^(lab|labs|measurement|diagnosis|dx|allergy)[/:_]"
_DRUG_BEFORE_STATUS = r"^medication//([^/].*?)//"
_CONCENTRATION = r"(?i)/d?l$|^([uµμm]i?u|[npuµμ]g|mcg)/ml$"
# The words that turn a drug's name into that of a test, a diagnosis or a device.
_BEFORE_NAME = r"\b(pro|(anti|non)[ -]?|(fasting|serum|plasma|allerg\w+ to|resistance to) )"
_AFTER_NAME = (
    r"(oma|ism|a?emia|[ _,(\[-]+(like|levels?|trough|peak|random|serum|plasma|fasting|assay|"
    r"concentration|(auto)?antibod\w+|ab|resistan\w+|dependen\w+|allerg\w+|(units|mass|moles)/vol\w*))"
    r"($|[\W_])"
)
_ICD10_SHAPE = re.compile(r"[a-z]\d(\d.*)?", re.IGNORECASE)
_UNDOTTED_E_CODE = re.compile(r"e(0[0-3]|[89]\d)\d+", re.IGNORECASE)
_DOTTED_E_CODE = re.compile(r"e\d{3}\.\d?", re.IGNORECASE)


def match_codes(kinds: pl.DataFrame, study: Study, flagged: bool) -> pl.DataFrame:
    """A row for each kind of event of each concept, with what an event must show to count.

    `kinds` has `code` and `measured`, and may have `system`, `unit` and `description`. `flagged`
    says whether the events have a flag column. In the result, `concept` is a position in
    `study.sought`, and `by_value` says whether an event counts according to its value.
    """
    kinds, roles = _described(kinds), study.roles
    has_icd10 = bool((kinds["family"] == ICD10).any())
    found = []
    for position, (name, wanted) in enumerate(study.sought.items()):
        treatment = roles.get(name) == "intervention"
        own = kinds.filter(_matches(name, wanted, treatment, has_icd10))
        if treatment and own.height:
            own = _without_tests_of_the_drug(own, name, wanted)
        _warn_of_several_systems(own, name, wanted)
        asked_for = any(re.search(NOT_GIVEN, term) for term in wanted.terms or [name])
        found.append(
            own.with_columns(
                concept=pl.lit(position, pl.UInt32),
                treatment=treatment,
                must_be_given=not asked_for,
                **_criteria(name, wanted, flagged),
            )
        )
    return pl.concat(found).with_row_index("match")


def _described(kinds: pl.DataFrame) -> pl.DataFrame:
    absent = [name for name in ("system", "unit", "description") if name not in kinds.columns]
    kinds = kinds.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    whole, family = pl.col("whole"), pl.col("family")
    # A procedure keeps its namespace, so that HCPCS//E1130 does not start with E11.
    short = pl.when("procedure").then(whole).otherwise("local")
    drug = whole.str.contains(_DRUG_NAMESPACE) | family.is_in(DRUG_SYSTEMS).fill_null(False)
    no_drug = family.is_in([LOINC, ICD9, ICD10]) | pl.col("unit").str.contains(_CONCENTRATION)
    description = pl.col("description").str.normalize("NFKC").str.to_lowercase()
    words = pl.concat_str(
        whole, description.str.replace_all(".", "", literal=True), separator=" ", ignore_nulls=True
    )
    return spelled(kinds).with_columns(
        short=short,
        words=words,
        drug_name=whole.str.extract(_DRUG_BEFORE_STATUS).fill_null(""),
        unflagged=short.str.replace(_SUFFIX, ""),
        suffix=whole.str.extract(_SUFFIX),
        not_given=whole.str.contains(_NOT_GIVEN_CODE),
        drug=drug,
        no_drug=~drug & (whole.str.contains(_OTHER_NAMESPACE) | no_drug.fill_null(False)),
    )


def lab_name(name: str) -> str | None:
    """Glucose, for the concept Glucose_H."""
    return name[:-2] if name[-2:].lower() in _FLAGS else None


def is_lab(name: str, wanted: Codes) -> bool:
    """Whether a concept is an abnormal result, which leaves normal and unmeasured ones."""
    return bool(wanted.thresholds or wanted.flags or lab_name(name))


def _terms(name: str, wanted: Codes) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Prefixes and whole codes. With none listed, E11 finds E11.9, and Glucose_H glucose."""
    if wanted.terms:
        return wanted.prefixes, wanted.codes
    return ((), (lab,)) if (lab := lab_name(name)) else ((name,), ())


def _matches(name: str, wanted: Codes, treatment: bool, has_icd10: bool) -> pl.Expr:
    words, local = pl.col("words"), pl.col("local")
    prefixes, codes = _terms(name, wanted)
    system = families([wanted.system])[0] if wanted.system else None
    # Terms with the same system are sought together, because a concept may list thousands.
    groups: dict[tuple[bool, str | None, tuple[str, ...]], list[str]] = {}
    for exact, terms in ((False, prefixes), (True, codes)):
        for term in terms:
            barred = () if system else _barred_systems(term, treatment, has_icd10)
            groups.setdefault((exact, system, barred), []).append(normalised(term))
        for family, term in _with_own_system(terms):
            groups.setdefault((exact, family, ()), []).append(term)
    found = pl.any_horizontal(
        pl.col("short") == normalised(name) if lab_name(name) else pl.lit(False),
        *(_has_term(terms, *key) for key, terms in groups.items()),
        *(words.str.contains(normalised(word), literal=True) for word in wanted.contains),
        *(pl.col("icd9") & local.str.starts_with(normalised(prefix)) for prefix in wanted.icd9),
    )
    for word in wanted.excludes:
        found &= ~words.str.contains(normalised(word), literal=True)
    if lab_name(name) and not treatment:  # a dose of glucose is no result
        found &= ~pl.col("drug") | _named_in_full(wanted, _DRUG_NAMESPACE)
    return found


def _has_term(
    terms: list[str], exact: bool, system: str | None, barred: tuple[str, ...]
) -> pl.Expr:
    family = pl.col("family")
    spellings = [pl.col(name) for name in ("whole", "local" if system else "short", "drug_name")]
    if exact:
        found = pl.any_horizontal(
            *(spelling.is_in(terms) for spelling in (*spellings, pl.col("unflagged"))),
            pl.col("whole").str.split("//").list.eval(pl.element().is_in(terms)).list.any(),
        )
    else:
        found = pl.any_horizontal(s.str.starts_with(term) for term in terms for s in spellings)
    if system:
        return found & (family == system).fill_null(~pl.col("procedure"))
    return found & ~family.is_in(barred).fill_null(False) if barred else found


def _with_own_system(terms: tuple[str, ...]) -> list[tuple[str, str]]:
    """The system and the bare code of each term that is written as SNOMED:44054006 is."""
    named = [term for term in terms if re.search("[/:]", term)]
    if not named:
        return []
    parts = spelled(pl.DataFrame({"code": named}).with_columns(system=pl.lit(None, pl.String)))
    return parts.filter(pl.col("local") != "").select("in_code", "local").drop_nulls().rows()


def _barred_systems(term: str, treatment: bool, has_icd10: bool) -> tuple[str, ...]:
    """A term in the shape of ICD-10 is taken for ICD-10, and not for the codes that resemble it."""
    if not _ICD10_SHAPE.fullmatch(term):
        return ()
    # ICD-9 has V58 too, and E878.1. E876 may be E87.6, unless the events have no ICD-10.
    may_be_icd9 = (
        term[0] in "Vv"
        or _DOTTED_E_CODE.fullmatch(term)
        or (_UNDOTTED_E_CODE.fullmatch(term) and not has_icd10)
    )
    return (
        *([] if may_be_icd9 else [ICD9]),
        *([ICD10] if _DOTTED_E_CODE.fullmatch(term) else []),
        *([] if treatment else TREATMENT_SYSTEMS),
    )


def _named_in_full(wanted: Codes, namespace: str) -> bool:
    return any(re.search(namespace, normalised(term)) for term in wanted.terms)


def _without_tests_of_the_drug(own: pl.DataFrame, name: str, wanted: Codes) -> pl.DataFrame:
    """Insulin-like growth factor, a serum insulin and insulin resistance are not insulin."""
    prefixes, codes = _terms(name, wanted)
    words, other = pl.col("words"), pl.lit(False)
    terms = map(normalised, (*prefixes, *wanted.contains))
    if names := "|".join(pl.escape_regex(term) for term in terms if not re.search(r"\d", term)):
        altered = f"{_BEFORE_NAME}({names})|({names}){_AFTER_NAME}"
        other = words.str.contains(altered) & ~pl.col("drug")
        if not _named_in_full(wanted, _OTHER_NAMESPACE):
            other |= words.str.contains(names) & pl.col("no_drug")
    other &= ~pl.col("whole").is_in([normalised(code) for code in codes])
    # Where measurements and conditions have a table each, the drug is among the conditions.
    other |= pl.col("measured") & (~pl.col("measured") & ~other).any()
    if left_out := own.filter(other)["code"].unique().sort().to_list():
        log.info(
            "Not counted as %s, because they name a test or a diagnosis: %s.", name, shown(left_out)
        )
    return own.filter(~other)


def _warn_of_several_systems(own: pl.DataFrame, name: str, wanted: Codes) -> None:
    if wanted.system or own["family"].drop_nulls().n_unique() < 2:
        return
    prefixes, codes = _terms(name, wanted)
    local = pl.col("local")
    for term in (term for term in (*prefixes, *codes) if re.search(r"\d", term)):
        bare = normalised(term)
        same = own.filter(local == bare if term in codes else local.str.starts_with(bare))
        if len(systems := same["family"].drop_nulls().unique().sort()) > 1:
            log.warning(
                "%s of %s matches codes of %s. Give the concept a `system` in the study.",
                term,
                name,
                " and of ".join(systems),
            )


def _criteria(name: str, wanted: Codes, flagged: bool) -> dict[str, pl.Expr]:
    flags = tuple(flag.lower() for flag in wanted.flags) or _FLAGS.get(name[-2:].lower(), ())
    threshold = bool(wanted.thresholds)
    unconditional = not (threshold or wanted.flags or (flags and flagged))
    named_for_value = name[-2:].lower() in ("_h", "_l")
    suffix = pl.col("suffix")
    by_suffix = pl.when(suffix.is_not_null()).then(suffix.is_in(flags)) if flags else pl.lit(None)
    return {
        "always": pl.coalesce(by_suffix, pl.lit(unconditional)).cast(pl.Boolean),
        "by_value": by_suffix.is_null() & pl.lit(threshold or (named_for_value and unconditional)),
        "flags": pl.lit(f"|{'|'.join(flags)}|"),
    }
