"""Random stays of any size, written as a user's long CSV table, as MEDS or as OMOP."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from inputs.raw_eicu import write_tables

DRAWS, TESTS, DOSES, DIAGNOSES = 5, 40, 30, 10  # for each person
DRUGS, INGREDIENTS, DISEASES = 1200, 400, 1000
PERSONS_PER_BATCH = 2_500
START = np.datetime64("2020-01-01", "us")
# The first concept of each kind, in OMOP.
TEST, DRUG, INGREDIENT, DISEASE, MG, MG_DL = 3_000_000, 19_000_000, 1_000_000, 400_000, 8576, 8840


def stays(measurements: int) -> Iterator[tuple[pl.DataFrame, ...]]:
    """Batches of persons, labs, doses and diagnoses. An `item` numbers a test, drug or disease."""
    random = np.random.default_rng(0)
    everyone = 100_000 + np.arange(measurements // (DRAWS * TESTS))
    for ids in np.array_split(everyone, -(-len(everyone) // PERSONS_PER_BATCH)):
        yield _batch(ids, random)


def _batch(ids: np.ndarray, random: np.random.Generator) -> tuple[pl.DataFrame, ...]:
    admitted = START + random.integers(0, 1000, len(ids)).astype("m8[D]") + np.timedelta64(9, "h")

    def records(count: int, items: int) -> pl.DataFrame:
        # No time falls on the hour, so none is taken for a bare date.
        minutes = 1 + 2 * random.integers(0, 4000, len(ids) * count)
        time = np.repeat(admitted, count) + minutes.astype("m8[m]")
        item = random.zipf(1.3, len(time)) % items
        return pl.DataFrame({"subject_id": np.repeat(ids, count), "time": time, "item": item})

    labs = records(DRAWS, 1).drop("item").join(pl.DataFrame({"item": range(TESTS)}), how="cross")
    # The last tests are flags, which are not worth forecasting.
    result = pl.Series(random.lognormal(3, 1, len(labs)).round(1))
    labs = labs.with_columns(value=pl.when(pl.col("item") < 32).then(result).otherwise(result > 20))
    doses = records(DOSES, DRUGS).with_columns(value=random.integers(1, 4, len(ids) * DOSES))
    persons = pl.DataFrame({"subject_id": ids, "admitted": admitted}).with_columns(
        sex=random.choice(["F", "M"], len(ids)), year=random.integers(1930, 2000, len(ids))
    )
    return persons, labs, doses, records(DIAGNOSES, DISEASES)


def generate_table(folder: Path, rows: int) -> None:
    test, drug = pl.format("test {}", "item"), pl.format("drug {}", "item")
    unit, age = pl.lit("mg/dL"), 2020 - pl.col("year")
    for persons, labs, doses, _ in stays(rows):
        tables = {
            "events": labs.select("subject_id", "time", variable=test, value="value", unit=unit),
            "conditions": doses.select("subject_id", "time", "value", code=drug),
            "subjects": persons.select("subject_id", "sex", age=age),
        }
        write_tables(folder, tables.items(), plain=True)


def generate_meds(folder: Path, rows: int) -> None:
    for number, (persons, labs, doses, diagnoses) in enumerate(stays(rows)):
        birth = pl.datetime("year", 1, 1)
        parts = [
            persons.select("subject_id", code=pl.format("GENDER//{}", "sex")),
            persons.select("subject_id", time=birth, code=pl.lit("MEDS_BIRTH")),
            labs.with_columns(code=pl.format("LAB//{}//mg/dL", "item"), text_value="value"),
            doses.with_columns(code=pl.format("MEDICATION//drug {}//Administered", "item")),
            diagnoses.with_columns(code=pl.format("DIAGNOSIS//ICD//10//I{}", "item")),
        ]
        shard = pl.concat(parts, how="diagonal_relaxed").select(
            "subject_id",
            "time",
            "code",
            pl.col("text_value").cast(pl.String),
            numeric_value=pl.col("value").cast(pl.Float32),
        )
        split = {6: "tuning", 7: "held_out"}.get(number % 8, "train")
        path = folder / "data" / split / f"{number}.parquet"
        shard.sort("subject_id", "time").write_parquet(path, mkdir=True)


def generate_omop(folder: Path, rows: int) -> None:
    """CDM 5.4's tables, with the columns that sites fill, and a vocabulary."""
    for persons, labs, doses, diagnoses in stays(rows):
        visits = persons.with_columns(time="admitted", item=0)
        tables = {
            "PERSON": persons.select(
                person_id="subject_id",
                gender_concept_id=pl.col("sex").replace_strict({"M": 8507, "F": 8532}),
                year_of_birth="year",
            ),
            "MEASUREMENT": _omop_rows(
                labs,
                "measurement",
                "measurement",
                TEST,
                measurement_time=None,
                operator_concept_id=0,
                value_as_number="value",
                value_as_concept_id=0,
                unit_concept_id=MG_DL,
                range_low=10,
                range_high=40,
                unit_source_value=pl.lit("mg/dL"),
                value_source_value="value",
            ),
            "DRUG_EXPOSURE": _omop_rows(
                doses,
                "drug",
                "drug_exposure_start",
                DRUG,
                drug_exposure_end_date=pl.col("time").dt.date().dt.offset_by("2d"),
                quantity="value",
                days_supply=3,
            ),
            "CONDITION_OCCURRENCE": _omop_rows(diagnoses, "condition", "condition_start", DISEASE),
            "VISIT_OCCURRENCE": _omop_rows(
                visits,
                "visit",
                "visit_start",
                9201,
                visit_end_datetime=pl.col("time").dt.offset_by("6d"),
            ),
        }
        write_tables(folder, tables.items(), plain=True)
    for name, table in _vocabulary().items():
        table.write_csv(folder / f"{name}.csv", separator="\t")


def _omop_rows(
    rows: pl.DataFrame, prefix: str, start: str, first_concept: int, **more: object
) -> pl.DataFrame:
    columns = {
        f"{prefix}_id": pl.col("subject_id") * 1000 + pl.int_range(pl.len()) % 1000,
        "person_id": "subject_id",
        f"{prefix}_concept_id": pl.col("item") + first_concept,
        f"{start}_date": pl.col("time").dt.date(),
        f"{start}_datetime": "time",
        f"{prefix}_type_concept_id": 32817,
        "provider_id": pl.col("subject_id") % 500,
        "visit_occurrence_id": "subject_id",
        f"{prefix}_source_value": pl.format("local-{}", "item"),
        f"{prefix}_source_concept_id": 0,
    }
    return rows.select(**columns, **more)


def _vocabulary() -> dict[str, pl.DataFrame]:
    kinds = [
        (TEST, TESTS, "LOINC", "Lab Test"),
        (DRUG, DRUGS, "RxNorm", "Clinical Drug"),
        (INGREDIENT, INGREDIENTS, "RxNorm", "Ingredient"),
        (DISEASE, DISEASES, "SNOMED", "Disorder"),
    ]
    concepts = [
        (first + n, f"{kind} {n}", system, kind, str(n))
        for first, count, system, kind in kinds
        for n in range(count)
    ]
    concepts += [(MG, "milligram", "UCUM", "Unit", "mg"), (MG_DL, "mg/dL", "UCUM", "Unit", "mg/dL")]
    concepts += [(9201, "Inpatient Visit", "Visit", "Visit", "IP")]
    names = ["concept_id", "concept_name", "vocabulary_id", "concept_class_id", "concept_code"]
    drugs = np.arange(DRUGS)
    strengths = {
        "drug_concept_id": DRUG + drugs,
        "ingredient_concept_id": INGREDIENT + drugs % INGREDIENTS,
        "amount_value": 10 * (1 + drugs // INGREDIENTS),
        "amount_unit_concept_id": MG,
    }
    return {
        "CONCEPT": pl.DataFrame(concepts, names, orient="row"),
        "DRUG_STRENGTH": pl.DataFrame(strengths),
    }
