"""The recipes for a long CSV, MEDS and OMOP in pandas: `python -m peers.pandas_records RAW OUT`.

Each reads only the columns it needs, keeps text as categories and has no loop over rows.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from peers.pandas_eicu import lists

TOP, FEWEST_LEVELS, ROUTINE_RECORDS = 32, 10, 3
DAY = pd.Timedelta(days=1)
Tables = tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]  # events, conditions and subjects


def read(path: Path, times: tuple[str, ...] = (), sep: str = ",", **types: str) -> pd.DataFrame:
    columns = [*times, *types]
    return pd.read_csv(
        path, sep=sep, usecols=columns, dtype=types, parse_dates=list(times), date_format="ISO8601"
    )


def require_one_unit(events: pd.DataFrame) -> None:
    if events.groupby("code", observed=True).unit.nunique().max() > 1:
        raise ValueError("A variable has several units.")


def most_repeated(rows: pd.DataFrame) -> pd.Index:
    each = rows.groupby(["code", "subject_id"], observed=True).value.agg(["count", "min", "max"])
    each = each[each["count"] > 1].assign(varies=lambda each: each["max"] > each["min"])
    codes = each.groupby("code", observed=True).agg(
        values=("count", "sum"), subjects=("count", "size"), varies=("varies", "mean")
    )
    levels = rows.groupby("code", observed=True).value.nunique().reindex(codes.index)
    codes = codes[(codes.varies > 0.5) & (levels >= FEWEST_LEVELS)]
    return (codes["values"] - codes.subjects).nlargest(TOP).index


def ages(events: pd.DataFrame, births: pd.Series) -> pd.Series:
    return ((events.groupby("subject_id").time.min() - births).dt.days / 365.25).round(1)


def long_table(raw: Path) -> Tables:
    shared = {"times": ("time",), "subject_id": "int64", "value": "float32"}
    events = read(raw / "events.csv", **shared, variable="category", unit="category")
    events = events.rename(columns={"variable": "code"}).dropna(subset="value")
    require_one_unit(events)
    conditions = read(raw / "conditions.csv", **shared, code="category")
    return events, conditions, pd.read_csv(raw / "subjects.csv", index_col="subject_id")


def meds(raw: Path) -> Tables:
    rows = pd.read_parquet(
        raw / "data", partitioning=["split"], read_dictionary=["code", "text_value"]
    )
    texts = rows.text_value.cat.categories
    numbers = pd.to_numeric(texts.str.strip(" <>="), errors="coerce").to_numpy("float32")
    written = np.append(numbers, np.float32("nan"))[rows.text_value.cat.codes]
    rows["value"] = rows.numeric_value.where(rows.numeric_value.notna(), written)
    rows = rows[["subject_id", "time", "code", "value", "split"]]

    codes = rows.code.cat.categories
    is_static = rows.time.isna() | rows.code.isin(codes[codes.str.startswith("MEDS_BIRTH")])
    static, rows = rows[is_static], rows[~is_static]
    treatments = codes[codes.str.match("(?i)medication|infusion|drug|procedure")]
    chosen = most_repeated(rows[(rows.split == "train") & ~rows.code.isin(treatments)])
    is_chosen = rows.code.isin(chosen)
    events, others = rows[is_chosen].dropna(subset="value"), rows[~is_chosen]

    others = others.assign(midnight=others.time == others.time.dt.normalize())
    kinds = others.groupby("code", observed=True).agg(
        records=("time", "size"),
        numbers=("value", "count"),
        subjects=("subject_id", "nunique"),
        dated=("midnight", "all"),
    )
    routine = kinds.index[(kinds.numbers > 0) & (kinds.records > ROUTINE_RECORDS * kinds.subjects)]
    unwanted = codes[codes.str.contains("^MEDS_DEATH|//Not Given")]
    others = others[~others.code.isin([*routine.difference(treatments), *unwanted])]
    late = others.time.mask(others.code.isin(kinds.index[kinds.dated]), others.time + DAY)

    births = static.dropna(subset="time").set_index("subject_id").time
    sexes = static[static.time.isna()].set_index("subject_id")
    subjects = pd.DataFrame(
        {"split": sexes.split, "sex": sexes.code.astype(str), "age": ages(events, births)}
    )
    return events, others.assign(time=late), subjects


def omop_table(raw: Path, table: str, prefix: str, start: str, **more: object) -> pd.DataFrame:
    names = {
        "person_id": "subject_id",
        f"{start}_datetime": "time",
        f"{start}_date": "date",
        f"{prefix}_concept_id": "concept",
        f"{prefix}_source_value": "source",
    }
    times = (f"{start}_datetime", f"{start}_date", *more.pop("times", ()))
    types = {"person_id": "int64", f"{prefix}_concept_id": "int32"}
    rows = read(
        raw / f"{table}.csv", times, **types, **{f"{prefix}_source_value": "category"}, **more
    )
    rows = rows.rename(columns=names)
    rows["time"] = rows.time.mask(rows.time.isna() | (rows.time == rows.date), rows.date + DAY)
    return rows.drop(columns="date").dropna(subset="time")


def omop(raw: Path) -> Tables:
    concepts = read(raw / "CONCEPT.csv", sep="\t", concept_id="int32", concept_name="str")
    names = concepts.set_index("concept_id").concept_name

    def named(rows: pd.DataFrame, kind: str = "") -> pd.DataFrame:
        """By the concept, or by the source value where there is none."""
        code = rows.concept.astype("category").map(kind + names).astype("category")
        if code.isna().any():
            code = code.astype(object).fillna(kind + rows.source.astype(str)).astype("category")
        return rows.assign(code=code)

    results = {"value_as_number": "float32", "value_source_value": "category"}
    labs = omop_table(
        raw, "MEASUREMENT", "measurement", "measurement", **results, unit_concept_id="int32"
    ).rename(columns={"value_as_number": "value", "unit_concept_id": "unit"})
    written = labs.value_source_value[labs.value.isna()].astype(str).str.strip(" <>=")
    labs["value"] = labs.value.fillna(pd.to_numeric(written, errors="coerce").astype("float32"))
    labs = named(labs.dropna(subset="value"))
    events = labs[labs.code.isin(most_repeated(labs))]
    require_one_unit(events)

    supply = {"quantity": "float32", "days_supply": "float32", "times": ["drug_exposure_end_date"]}
    drugs = omop_table(raw, "DRUG_EXPOSURE", "drug", "drug_exposure_start", **supply)
    strengths = pd.read_csv(raw / "DRUG_STRENGTH.csv", sep="\t")
    drugs = drugs.merge(strengths, "left", left_on="concept", right_on="drug_concept_id")
    drugs["end"] = drugs.drug_exposure_end_date + DAY
    taken = ((drugs.end - drugs.time) / DAY / drugs.days_supply).clip(upper=1)
    drugs["value"] = drugs.quantity * drugs.amount_value * taken
    drugs["concept"] = drugs.ingredient_concept_id.fillna(drugs.concept)

    visit = {"visit_occurrence_id": "int64"}
    visits = omop_table(
        raw, "VISIT_OCCURRENCE", "visit", "visit_start", **visit, times=["visit_end_datetime"]
    )
    diagnoses = omop_table(raw, "CONDITION_OCCURRENCE", "condition", "condition_start", **visit)
    stays = visits.set_index("visit_occurrence_id").reindex(diagnoses.visit_occurrence_id)
    stays = stays.set_axis(diagnoses.index)
    diagnoses["time"] = diagnoses.time.mask(diagnoses.time == stays.time, stays.visit_end_datetime)

    parts = [named(drugs, "drug//"), named(diagnoses, "diagnosis//"), named(visits, "visit//")]
    codes = pd.api.types.union_categoricals([part.code for part in parts])
    conditions = pd.concat(part.filter(["subject_id", "time", "value", "end"]) for part in parts)
    persons = pd.read_csv(raw / "PERSON.csv", index_col="person_id")
    births = pd.to_datetime(persons.year_of_birth, format="%Y")
    sex = persons.gender_concept_id.map({8507: "male", 8532: "female"})
    subjects = pd.DataFrame({"sex": sex, "age": ages(events, births)})
    return events, conditions.assign(code=codes), subjects


def write(events: pd.DataFrame, given: pd.DataFrame, subjects: pd.DataFrame, out: Path) -> None:
    """Shards of shuffled subjects, with repeats merged into medians."""
    wide = events.groupby(["subject_id", "time", "code"], observed=True).value.median().unstack()
    owners = wide.index.get_level_values(0).to_numpy()
    ids = np.unique(owners)
    given = given[given.subject_id.isin(ids)].sort_values(["subject_id", "time"])
    subjects, receivers = subjects.reindex(ids), given.subject_id.to_numpy()
    table = pa.table(
        {
            "subject_id": ids,
            "age": subjects.age.to_numpy(),
            "sex": subjects.sex.to_numpy(),
            "steps.time": lists(owners, ids, wide.index.get_level_values(1).to_numpy()),
            "steps.values": lists(owners, ids, wide.to_numpy("float32").ravel(), wide.shape[1]),
            "conditions.code": lists(receivers, ids, pa.array(given.code).cast(pa.string())),
            **{
                f"conditions.{name}": lists(receivers, ids, given[name].to_numpy())
                for name in given.columns.intersection(["time", "value", "end"])
            },
        }
    )
    random = np.random.default_rng(0)
    drawn = random.choice(["train", "val", "test"], len(ids), p=[0.7, 0.15, 0.15])
    splits = subjects.split.to_numpy() if "split" in subjects else drawn
    subjects_per_shard = max(1, 2_000_000 * len(ids) // wide.size)
    for split in np.unique(splits):
        members = random.permutation(np.flatnonzero(splits == split))
        (out / split).mkdir(parents=True)
        for start in range(0, len(members), subjects_per_shard):
            shard = table.take(members[start : start + subjects_per_shard])
            pq.write_table(shard, out / split / f"{start}.parquet", compression="zstd")


if __name__ == "__main__":
    raw, out = map(Path, sys.argv[1:])
    recipe = (
        meds if (raw / "data").is_dir() else omop if (raw / "PERSON.csv").exists() else long_table
    )
    write(*recipe(raw), out)
