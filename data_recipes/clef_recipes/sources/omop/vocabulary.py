"""The part of the OMOP vocabulary that the records use, and the names that it gives them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from clef_recipes.sources.omop.cdm import ID, NUMBER, TEXT, Cdm, Column

log = logging.getLogger(__name__)

_CONCEPT = {
    "id": Column("concept_id", ID, required=True),
    "name": Column("concept_name", TEXT, required=True),
    "system": Column("vocabulary_id", TEXT),
    "class": Column("concept_class_id", TEXT),
    "code": Column("concept_code", TEXT),
}
_ANCESTOR = {
    "ingredient": Column("ancestor_concept_id", ID, required=True),
    "concept": Column("descendant_concept_id", ID, required=True),
}
_STRENGTH = {
    "concept": Column("drug_concept_id", ID, required=True),
    "ingredient": Column("ingredient_concept_id", ID, required=True),
    "amount": Column("amount_value", NUMBER),
    "amount_unit": Column("amount_unit_concept_id", ID),
    "numerator": Column("numerator_value", NUMBER),
    "numerator_unit": Column("numerator_unit_concept_id", ID),
    "denominator": Column("denominator_value", NUMBER),
    "denominator_unit": Column("denominator_unit_concept_id", ID),
}
# These are the same in every vocabulary, and exports often leave them out.
_COMMON_NAMES = {
    8507: "male",
    8532: "female",
    9201: "Inpatient Visit",
    9202: "Outpatient Visit",
    9203: "Emergency Room Visit",
    262: "Emergency Room and Inpatient Visit",
}


@dataclass(frozen=True)
class Vocabulary:
    concepts: pl.DataFrame  # id, name, system, code
    ingredients: pl.DataFrame  # a drug's `concept`, its `ingredient`, and DRUG_STRENGTH's columns

    @classmethod
    def read(cls, cdm: Cdm, used: Iterable[pl.DataFrame], drugs: pl.Series) -> "Vocabulary":
        """The concepts in the `used` tables' columns, and the ingredients of the `drugs`."""
        ids = pl.concat(column for table in used for column in table.select("^.*concept$"))
        is_ingredient = pl.col("class") == "Ingredient"
        wanted = pl.col("id").is_in(ids.unique().implode()) | (pl.col("system") == "UCUM")
        used_rows = cdm.read("concept", _CONCEPT, lambda rows: rows.filter(wanted | is_ingredient))
        concepts = used_rows.filter(pl.col("id") != 0).unique("id").collect()
        if "concept" not in cdm.files:
            log.warning(
                "%s has no CONCEPT table, so things are named by their source values. Name "
                "Athena's folder with --vocabulary.",
                cdm.folder,
            )
        known = concepts.filter(is_ingredient)["id"].implode()
        of_drugs = pl.col("concept").is_in(drugs.implode()) & pl.col("ingredient").is_in(known)
        ancestors, strengths = (
            cdm.read(table, columns, lambda rows: rows.filter(of_drugs)).collect()
            for table, columns in (("concept_ancestor", _ANCESTOR), ("drug_strength", _STRENGTH))
        )
        ingredients = pl.concat([strengths, ancestors], how="diagonal")
        return cls(concepts, ingredients.unique(["concept", "ingredient"], keep="first"))

    def look_up(self, ids: str | pl.Expr, column: str) -> pl.Expr:
        """The `name`, `system` or `code` of each concept, or null."""
        ids = pl.col(ids) if isinstance(ids, str) else ids
        found = ids.replace_strict(self.concepts["id"], self.concepts[column], default=None)
        if column != "name":
            return found.cast(TEXT)
        return pl.coalesce(found, ids.replace_strict(_COMMON_NAMES, default=None)).cast(TEXT)

    def name(self) -> pl.Expr:
        """For a table of codings: the concept's name, or else the source's."""
        concept, source_concept = pl.col("concept"), pl.col("source_concept")
        standard_or_source = pl.when(concept != 0).then(concept).otherwise(source_concept)
        return pl.coalesce(
            self.look_up(standard_or_source, "name"),
            _usual_source("concept", "source"),
            pl.format("concept {}", standard_or_source),
        )

    def unit(self) -> pl.Expr:
        """For a table of codings: the unit in UCUM, or else as the source writes it."""
        unnamed = pl.when(pl.col("unit_concept") != 0).then(pl.format("concept {}", "unit_concept"))
        source = _usual_source("unit_concept", "unit_source")
        return pl.coalesce(self.look_up("unit_concept", "code"), source, unnamed)


def _usual_source(concept: str, source: str) -> pl.Expr:
    """The commonest source value of each concept, so that its rows stay together."""
    written = pl.col(source).cast(TEXT).str.strip_chars().replace("", None)
    commonest = written.sort_by("rows", written, descending=[True, False]).drop_nulls().first()
    return pl.when(pl.col(concept) == 0).then(written).otherwise(commonest.over(concept))
