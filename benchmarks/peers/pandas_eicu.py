"""The eICU recipe in pandas, as a command: `python -m peers.pandas_eicu RAW OUT`.

It reads only the columns it needs, keeps text as categories and has no loop over rows.
It reads vital signs too, where RAW has them.
"""

import runpy
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

STAY = "patientunitstayid"
PANEL = {
    "albumin": "albumin",
    "AST (SGOT)": "ast",
    "bedside glucose": "glucose",
    "BUN": "bun",
    "Hgb": "hemoglobin",
    "MCH": "mch",
    "MCHC": "mchc",
    "MCV": "mcv",
    "platelets x 1000": "platelets",
    "WBC x 1000": "wbc",
    **{name: name for name in ("bicarbonate", "calcium", "chloride", "creatinine", "glucose")},
    **{name: name for name in ("magnesium", "phosphate", "potassium", "sodium")},
}
# Each vital sign lies above the first number, and at or below the second.
LIMITS = {
    "heart_rate": (0, 299),
    "systolic_bp": (0, 399),
    "diastolic_bp": (0, 299),
    "mean_bp": (0, 299),
    "respiratory_rate": (0, 69),
    "spo2": (0, 100),
    "temperature": (25, 46),
}
PRESSURES = ["systolic", "diastolic", "mean"]
MONITORS = {
    "vitalPeriodic": {
        **{"heartrate": "heart_rate", "respiration": "respiratory_rate", "sao2": "spo2"},
        **{f"systemic{name}": f"{name}_bp" for name in PRESSURES},
        "temperature": "temperature",
    },
    "vitalAperiodic": {f"noninvasive{name}": f"{name}_bp" for name in PRESSURES},
}
MG = {"mg": 1, "g": 1000, "mcg": 0.001, "mg/hr": 1, "mcg/min": 0.06}
# Loaded by path, so that this process does not pay for importing polars.
LIBRARY = Path(find_spec("clef").origin).parent
generic_name = runpy.run_path(str(LIBRARY / "tables" / "drug_names.py"))["generic_name"]


def read(
    raw: Path, table: str, offset: str, text: Iterable[str] = (), **numbers: str
) -> pd.DataFrame:
    types = {STAY: "int32", offset: "int32", **dict.fromkeys(text, "category"), **numbers}
    rows = pd.read_csv(next(raw.glob(f"{table}.csv*")), usecols=list(types), dtype=types)
    return rows.rename(columns={offset: "offset"})


def by_category(column: pd.Series, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Apply a function of a Series to each distinct value once."""
    distinct = pd.Series(column.cat.categories)
    return column.map(dict(zip(distinct, convert(distinct), strict=True)))


def number(text: pd.Series) -> pd.Series:
    return pd.to_numeric(text.astype(str).str.strip("<>= ").str.replace(",", ""), errors="coerce")


def steps(raw: Path) -> pd.DataFrame:
    text = ["labname", "labresulttext"]
    labs = read(
        raw, "lab", "labresultoffset", text, labresult="float32", labresultrevisedoffset="int32"
    )
    labs = labs[labs.labname.isin(list(PANEL))]
    labs["value"] = labs.labresult.fillna(by_category(labs.labresulttext, number).astype("float32"))
    labs = labs.dropna(subset="value")
    key = [STAY, "offset", "labname"]
    repeated = labs.duplicated(key, keep=False)
    versions = labs[repeated].sort_values(["labresultrevisedoffset", "value"])
    entered, results = versions.labresultrevisedoffset, versions.groupby(key, observed=True)
    later = entered > results.labresultrevisedoffset.transform("min")
    changed = versions.value != results.value.shift()
    versions = versions.assign(offset=versions.offset.mask(later, entered))[changed]
    labs = pd.concat([labs[~repeated], versions])
    labs["variable"] = labs.labname.map(PANEL).astype("category")
    return labs.groupby([STAY, "offset", "variable"], observed=True).value.median().unstack()


def possible(name: str, values: pd.Series) -> pd.Series:
    if name == "temperature":
        values = values.mask(values > 70, ((values - 32) / 1.8).round(2))
    return values.where(values.between(*LIMITS[name], inclusive="right"))


def vitals(raw: Path) -> pd.DataFrame:
    """The monitors' tables are already wide, and stay so."""
    parts = []
    for table, names in MONITORS.items():
        rows = read(raw, table, "observationoffset", **dict.fromkeys(names, "float32"))
        signs = {name: possible(name, rows[column]) for column, name in names.items()}
        parts.append(rows[[STAY, "offset"]].assign(**signs).dropna(subset=list(signs), how="all"))
    return pd.concat(parts).groupby([STAY, "offset"]).median()


def coded(
    rows: pd.DataFrame, kind: str, name: pd.Series, dose: pd.Series | float = np.nan
) -> pd.DataFrame:
    code = name.astype("category").cat.rename_categories(lambda text: f"{kind}//{text}")
    return pd.DataFrame(
        {STAY: rows[STAY], "offset": rows.offset, "code": code, "dose": dose}
    ).astype({"dose": "float32"})


def conditions(raw: Path, patients: pd.DataFrame) -> Iterator[pd.DataFrame]:
    text = ["drugname", "dosage", "drugordercancelled", "prn"]
    numbers = dict.fromkeys(["drughiclseqno", "drugorderoffset", "drugstopoffset"], "float32")
    orders = read(raw, "medication", "drugstartoffset", text, **numbers)
    orders["offset"] = orders.offset.where(orders.offset != 0, orders.drugorderoffset)
    withdrawn = (orders.drugstopoffset < orders.offset) & (orders.drugstopoffset != 0)
    orders = orders[(orders.offset != 0) & ~withdrawn]
    orders["drug"] = orders.drugname.map(generic_name, na_action="ignore")
    commonest = orders.value_counts(["drughiclseqno", "drug"]).reset_index()
    by_code = commonest.drop_duplicates("drughiclseqno").set_index("drughiclseqno").drug
    orders = orders[orders.drugordercancelled != "Yes"]
    drug = orders.drug.fillna(orders.drughiclseqno.map(by_code))
    drug = drug.fillna("hicl " + orders.drughiclseqno[drug.isna()].astype(str))
    dose = by_category(
        orders.dosage,
        lambda text: number(text.str.split().str[0]) * text.str.lower().str.split().str[1].map(MG),
    )
    yield coded(orders, "drug", drug, dose.astype("float32").where(orders.prn != "Yes"))

    drips = read(raw, "infusionDrug", "infusionoffset", ["drugname", "drugrate"])
    drips["rate"] = by_category(drips.drugrate, number).astype("float32")
    drips = drips[drips.rate != 0]
    factor = by_category(drips.drugname, lambda text: text.str.extract(r"\((.*)\)$")[0].map(MG))
    dose = drips.rate * factor.astype("float32")
    yield coded(drips, "infusion", drips.drugname.map(generic_name), dose)

    treatments = read(raw, "treatment", "treatmentoffset", ["treatmentstring"])
    yield coded(treatments, "treatment", treatments.treatmentstring)

    diagnoses = read(raw, "diagnosis", "diagnosisoffset", ["diagnosisstring", "icd9code"])
    distinct = diagnoses.icd9code.cat.categories.to_series()
    split = distinct.str.split(", ").explode().astype("category").rename("icd")
    diagnoses = diagnoses.join(split, on="icd9code")
    yield coded(diagnoses, "diagnosis", diagnoses.icd)
    yield coded(patients, "admission", pd.Series("hospital", patients.index))
    yield coded(patients.assign(offset=0), "admission", pd.Series("icu", patients.index))


def lists(
    owners: np.ndarray, subjects: np.ndarray, values: np.ndarray | pa.Array, width: int = 1
) -> pa.LargeListArray:
    bounds = np.append(np.searchsorted(owners, subjects), len(owners))
    return pa.LargeListArray.from_arrays(bounds * width, values)


def write(
    out: Path, subjects: pd.DataFrame, wide: pd.DataFrame, parts: Iterable[pd.DataFrame]
) -> None:
    """Split and shard. `subjects` has `group, age, sex`. `wide` goes by stay and minute."""
    parts = list(parts)
    codes = pd.api.types.union_categoricals([part.pop("code") for part in parts])
    given = pd.concat(parts, ignore_index=True).assign(code=codes).sort_values([STAY, "offset"])

    owners = wide.index.get_level_values(0).to_numpy()
    subjects = subjects[subjects[STAY].isin(owners)].sort_values(STAY)
    given = given[given[STAY].isin(subjects[STAY])]
    ids, receivers = subjects[STAY].to_numpy(), given[STAY].to_numpy()
    table = pa.table(
        {
            "subject_id": ids,
            "age": subjects.age,
            "sex": subjects.sex,
            "steps.time": lists(owners, ids, wide.index.get_level_values(1).to_numpy() / 60),
            "steps.values": lists(owners, ids, wide.to_numpy("float32").ravel(), wide.shape[1]),
            "conditions.time": lists(receivers, ids, given.offset.to_numpy() / 60),
            "conditions.code": lists(receivers, ids, pa.array(given.code).cast(pa.string())),
            "conditions.dose": lists(receivers, ids, given.dose.to_numpy("float32")),
        }
    )
    random = np.random.default_rng(0)
    draw = random.random(len(subjects.group.cat.categories))[subjects.group.cat.codes]
    subjects_per_shard = max(1, 2_000_000 * len(ids) // wide.size)
    for number_, split in enumerate(["train", "val", "test"]):
        members = random.permutation(np.flatnonzero(np.digitize(draw, [0.7, 0.85]) == number_))
        (out / split).mkdir(parents=True)
        for start in range(0, len(members), subjects_per_shard):
            shard = table.take(members[start : start + subjects_per_shard])
            pq.write_table(shard, out / split / f"{start}.parquet", compression="zstd")


def main(raw: Path, out: Path) -> None:
    patients = read(raw, "patient", "hospitaladmitoffset", ["uniquepid", "gender", "age"])
    subjects = patients.assign(
        group=patients.uniquepid,
        age=by_category(patients.age, number).astype("float64"),
        sex=patients.gender.str.lower(),
    )
    wide = steps(raw)
    if any(raw.glob("vital*")):
        wide = wide.join(vitals(raw), how="outer")
    write(out, subjects, wide, conditions(raw, patients))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
