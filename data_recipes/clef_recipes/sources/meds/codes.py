"""What each MEDS code stands for, judged from its name and from how it is recorded."""

from collections.abc import Sequence
from datetime import time

import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.parallel import in_parallel
from clef.tables.statuses import WITHHELD
from clef_recipes.sources.meds.shards import Shards
from clef_recipes.variable_choice import FEWEST_LEVELS, add_up, count_repeats, some_values

ROUTINE_RECORDS = 3  # records a subject, above which a leftover measurement is routine charting
NOT_GIVEN = rf"(?i)(^|/)\s*(not[ _-]|({WITHHELD})\b)[^/]*$"  # as a code's last part
_TREATMENT = (
    r"(?i)^(INFUSION|MEDICATION|MED[/_]|DRUG|PRESCRI|DOSE|INPUT|RX|NDC|ATC|CVX|PROCEDURE"
    r"|MIMIC_IV_Drug/|MIMIC_IV_ITEM/\d+/)"  # meds_etl gives only an input's code a third part
)
# meds_etl names the table that each row came from.
_TREATMENT_TABLE = r"(?i)inputevents|ingredientevents|procedure|prescriptions|drug_exposure"
_STAMPED_AT_BIRTH = r"^(MIMIC_IV_Gender|Gender|Race|Ethnicity)/"  # by meds_etl
_SYSTEMS = {
    r"^DIAGNOSIS//ICD//9//": "ICD9CM",
    r"^DIAGNOSIS//ICD//10//": "ICD10CM",
    r"^PROCEDURE//ICD//9//": "ICD9Proc",
    r"^PROCEDURE//ICD//10//": "ICD10PCS",
}
_SYSTEM_PREFIX = r"(?i)^(ICD(?:9|10)\w*|SNOMED|LOINC|RxNorm(?: Extension)?|NDC|ATC|CVX|CPT4|HCPCS)/"
_BATCHES_HELD = 32  # their counts are then added up, so that memory stays level
_CODE = pl.col("code").cast(pl.String)


def describe_codes(shards: Shards, treatments: Sequence[str]) -> pl.DataFrame:
    """A row for each code: the counts of `count_repeats`, and what kind of record it is.

    `treatments` are further prefixes of treatments' codes.
    """
    codes = _count(shards).with_columns(name=_CODE)
    codes = codes.join(shards.descriptions, left_on="name", right_on="code", how="left")
    names = codes["name"]
    for prefix in treatments:
        if not names.str.starts_with(prefix).any():
            raise ClefError(
                f"No code starts with {prefix!r}. Near it: {nearest(prefix, names.to_list())}."
            )
    treatment = pl.any_horizontal(
        _CODE.str.contains(_TREATMENT),
        pl.col("from_treatment_table") > 0,
        *(_CODE.str.starts_with(prefix) for prefix in treatments),
    )
    family, answers = _CODE.str.extract(r"^(.*?)//"), pl.col("text").list.len()
    numeric, timed = pl.col("numbers") > 0, pl.col("records") > 0
    measured = numeric | (answers > 0) | (family.is_not_null() & numeric.any().over(family))
    dated = pl.col("midnights") == pl.col("records")
    return codes.with_columns(
        birth=_CODE.str.starts_with("MEDS_BIRTH"),
        death=_CODE.str.starts_with("MEDS_DEATH"),
        treatment=treatment,
        not_given=treatment & _CODE.str.contains(NOT_GIVEN),
        numeric=numeric,
        routine=measured & ~treatment & (pl.col("records") > ROUTINE_RECORDS * pl.col("subjects")),
        # A few set answers, such as POSITIVE and NEGATIVE, and not free text.
        categorical=~numeric & ~treatment & answers.is_between(2, FEWEST_LEVELS - 1),
        system=pl.coalesce(
            *(pl.when(_CODE.str.contains(p)).then(pl.lit(s)) for p, s in _SYSTEMS.items()),
            _CODE.str.extract(_SYSTEM_PREFIX),
        ),
    ).with_columns(
        static=(static := pl.col("birth") | _CODE.str.contains(_STAMPED_AT_BIRTH)),
        # Where every code is a bare date, one day's conditions already miss that day's events.
        dated=dated & ~(dated | static | ~timed).all(),
    )


def _count(shards: Shards) -> pl.DataFrame:
    held_out = shards.splits.filter(pl.col("split") != "train")["subject_id"].implode()

    def count(batch: pl.DataFrame) -> pl.DataFrame:
        timed = batch.lazy().drop_nulls("time")
        recorded = (
            batch.lazy()
            .group_by("code")
            .agg(
                records=pl.count("time").cast(pl.Int64),
                subjects=pl.col("subject_id").n_unique(),
                numbers=(pl.col("value").is_not_null() & pl.col("time").is_not_null()).sum(),
                midnights=(pl.col("time").dt.time() == time(0)).sum(),
                from_treatment_table=pl.col("table").str.contains(_TREATMENT_TABLE).sum(),
                text=some_values(pl.col("text")),
            )
        )
        # Held-out subjects have no say in the choice of variables.
        repeats = count_repeats(timed.filter(~pl.col("subject_id").is_in(held_out)))
        return recorded.join(repeats, "code", "left").collect(engine="in-memory")

    filled = pl.col("subject_id").is_not_null() & pl.col("code").is_not_null()
    counts: list[pl.DataFrame] = []
    for counted in in_parallel(count, shards.whole_subjects(filled, "value", "text", "table")):
        counts.append(counted)
        if len(counts) > _BATCHES_HELD:
            counts = [add_up(counts)]
    return add_up(counts)
