"""The system that a code belongs to, from a `system` column, the code's namespace or its shape."""

from unicodedata import normalize

import polars as pl

ICD9, ICD10, LOINC = "ICD-9", "ICD-10", "LOINC"
# Each system by its names, without case or punctuation. The first that fits is taken.
_PROCEDURES = {
    "ICD-9 procedures": "icd9.*(proc|pcs)|proc.*icd9",
    "ICD-10-PCS": "icd10.*(proc|pcs)|proc.*icd10",
    "HCPCS": "hcpcs|cpt",
}
_DRUGS = {"RxNorm": "rxnorm|rxcui", "ATC": "^atc|atc$", "NDC": "^ndc|ndc$"}
_NAMES = {
    **_PROCEDURES,
    ICD9: "icd0?9|^0?9$",
    ICD10: "icd10|^10$",
    "SNOMED": "snomed|^sct$",
    LOINC: "loinc",
    "OMOP": "^omop(conceptid)?$",
    **_DRUGS,
}
DRUG_SYSTEMS = list(_DRUGS)
# These have codes that look like ICD-10's: E1130 is a wheelchair, and C10 a lipid-lowering drug.
TREATMENT_SYSTEMS = [*_PROCEDURES, *_DRUGS]

# As in DIAGNOSIS//ICD//10//E119, ICD10CM:E11.9 and ICD-9 250.00, but not albumin/creatinine.
_NAMESPACE = (
    r"^(.*//)?(icd[ /:_-]?(0?9|10)[ _-]?(cm)?[ /:_-]\s*|"
    r"(icd[\w-]*|loinc|rxnorm|snomed[\w-]*|omop|atc|ndc|hcpcs|cpt4?|dx|rx|lab|med|drug|diagnosis)"
    r"[/:_]\s*)?"
)
_PROCEDURE_NAMESPACE = r"^[^/:]*(procedure|hcpcs|cpt|drg|pcs|proc)"
_ICD9_SHAPE = r"^\d{3}(\.\d\d?)?$|(diagnos|icd).*[/:]\s*(\d{3}|v\d\d|e\d{3})\.?\d{0,2}$"
_ICD9_EXTERNAL_CAUSE = r"(^|[/:])\s*e\d{3}\.\d$"  # ICD-10 puts the dot after two digits


def normalised(text: str) -> str:
    """As codes are compared: without case or dots."""
    return normalize("NFKC", text).lower().replace(".", "").strip()


def spelled(codes: pl.DataFrame) -> pl.DataFrame:
    """Add to `code, system` the forms in which a code is compared, and what it is known to be.

    `whole` is the normalised code, and `local` is that without its namespace. `family` is its
    system under one name, and null where nothing says.
    """
    written = pl.col("code").str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    whole = written.str.replace_all(".", "", literal=True)
    stated, family = pl.col("stated"), pl.col("family")
    external_cause = pl.when(written.str.contains(_ICD9_EXTERNAL_CAUSE)).then(pl.lit(ICD9))
    # A column that names no known system may be of body systems, or of computers.
    could_be_icd9 = family.is_null() | (~family.is_in(list(_NAMES)) & stated.is_null().all())
    return (
        codes.with_columns(
            whole=whole,
            local=whole.str.replace(_NAMESPACE, ""),
            stated=_known(pl.col("system")),
            in_code=_known(whole.str.extract(_NAMESPACE, 0)),
            procedure=written.str.contains(_PROCEDURE_NAMESPACE),
        )
        .with_columns(
            family=pl.coalesce("in_code", external_cause, stated, _squeezed(pl.col("system")))
        )
        .with_columns(
            icd9=family.eq_missing(ICD9)
            | (could_be_icd9 & written.str.contains(_ICD9_SHAPE) & ~pl.col("procedure"))
        )
    )


def families(names: list[str | None]) -> list[str | None]:
    """The `family` of each system that a study names."""
    name = pl.lit(pl.Series(names, dtype=pl.String))
    return pl.select(pl.coalesce(_known(name), _squeezed(name))).to_series().to_list()


def _known(name: pl.Expr) -> pl.Expr:
    squeezed = _squeezed(name)
    return pl.coalesce(
        pl.when(squeezed.str.contains(pattern)).then(pl.lit(family))
        for family, pattern in _NAMES.items()
    )


def _squeezed(name: pl.Expr) -> pl.Expr:
    return name.str.to_lowercase().str.replace_all(r"[\W_]", "")
