"""The MIMIC-IV recipe with vital signs in pandas: `python -m peers.pandas_mimic RAW OUT`.

It reads only the columns it needs, parses only the times of the rows it keeps, and has no loop
over rows. Of the rules that count a dose once, it has those that the generated tables call for.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from peers.pandas_eicu import MG, STAY, by_category, coded, generic_name, number, possible, write

LABS = {
    **{50862: "albumin", 50878: "ast", 50882: "bicarbonate", 51006: "bun", 50893: "calcium"},
    **{50902: "chloride", 50912: "creatinine", 50931: "glucose", 51222: "hemoglobin"},
    **{50960: "magnesium", 51248: "mch", 51249: "mchc", 51250: "mcv", 50970: "phosphate"},
    **{51265: "platelets", 50971: "potassium", 50983: "sodium", 51301: "wbc"},
}
CHARTED = {
    **{220045: "heart_rate", 220277: "spo2", 225664: "glucose"},
    **dict.fromkeys([220050, 225309, 220179], "systolic_bp"),
    **dict.fromkeys([220051, 225310, 220180], "diastolic_bp"),
    **dict.fromkeys([220052, 225312, 220181], "mean_bp"),
    **dict.fromkeys([220210, 224690], "respiratory_rate"),
    **dict.fromkeys([223761, 223762], "temperature"),
}
RESULT = {"itemid": "int32", "charttime": "category", "valuenum": "float32"}
DAY = pd.Timedelta(days=1)


def read(raw: Path, table: str, **types: str) -> pd.DataFrame:
    return pd.read_csv(next(raw.glob(f"{table}.csv*")), usecols=list(types), dtype=types)


def times(text: pd.Series) -> pd.Series:
    return pd.to_datetime(text.astype(str), format="%Y-%m-%d %H:%M:%S")


def placed(rows: pd.DataFrame, time: pd.Series, stays: pd.DataFrame) -> pd.DataFrame:
    minutes = (time - rows.hadm_id.map(stays.admittime)).dt.total_seconds() / 60
    return rows.assign(**{STAY: rows.hadm_id, "offset": minutes}).dropna(subset="offset")


def labs(raw: Path, stays: pd.DataFrame) -> pd.DataFrame:
    text = dict.fromkeys(["value", "valueuom", "comments"], "category")
    rows = read(raw, "labevents", subject_id="int32", hadm_id="float64", **RESULT, **text)
    rows = rows[rows.itemid.isin(list(LABS))]
    bounds = by_category(rows.comments, lambda t: number(t.str.extract(r"^[<>](\d*\.?\d+)")[0]))
    written = by_category(rows.value, number).astype("float32").fillna(bounds.astype("float32"))
    rows = rows.assign(value=rows.valuenum.fillna(written), time=times(rows.charttime))
    lacking = rows.loc[rows.hadm_id.isna(), ["subject_id", "time"]].reset_index()
    found = lacking.merge(stays.reset_index(), on="subject_id")
    found = found[found.time.between(found.admittime - DAY, found.dischtime)]
    rows["hadm_id"] = rows.hadm_id.fillna(found.groupby("index").hadm_id.first())
    return placed(rows, rows.time, stays).assign(variable=rows.itemid.map(LABS))


def vitals(raw: Path, stays: pd.DataFrame) -> pd.DataFrame:
    rows = read(raw, "chartevents", hadm_id="int32", **RESULT)
    rows = rows[rows.itemid.isin(list(CHARTED))]
    variable = rows.itemid.map(CHARTED)
    checked = [
        values if name == "glucose" else possible(name, values)
        for name, values in rows.valuenum.groupby(variable)
    ]
    rows = rows.assign(variable=variable, value=pd.concat(checked))
    return placed(rows, times(rows.charttime), stays)


def conditions(raw: Path, stays: pd.DataFrame) -> Iterator[pd.DataFrame]:
    keys = {"hadm_id": "int32", "pharmacy_id": "int32"}
    text = dict.fromkeys(["drug", "dose_val_rx", "dose_unit_rx"], "category")
    orders = read(raw, "prescriptions", **keys, starttime="str", **text)
    factor = orders.dose_unit_rx.map(MG).astype("float32")
    orders["dose"] = by_category(orders.dose_val_rx, number).astype("float32") * factor
    text = dict.fromkeys(["medication", "event_txt"], "category")
    scans = read(raw, "emar", **keys, charttime="str", **text)
    given = scans[scans.event_txt == "Administered"].drop_duplicates()
    given = placed(given, times(given.charttime), stays)
    dose = given.pharmacy_id.map(orders.groupby("pharmacy_id").dose.first())
    yield coded(given, "drug", given.medication.map(generic_name), dose)
    unscanned = orders[~orders.pharmacy_id.isin(scans.pharmacy_id)]
    if len(unscanned):
        unscanned = placed(unscanned, times(unscanned.starttime), stays)
        yield coded(unscanned, "drug", unscanned.drug.map(generic_name), unscanned.dose)

    billed = read(raw, "diagnoses_icd", hadm_id="int32", icd_code="category")
    billed = placed(billed, billed.hadm_id.map(stays.dischtime), stays)
    dotted = by_category(
        billed.icd_code, lambda t: t.str.replace(r"^(...)(.+)", r"\1.\2", regex=True)
    )
    yield coded(billed, "diagnosis", dotted)
    admitted = pd.DataFrame({STAY: stays.index, "offset": 0.0})
    yield coded(admitted, "admission", pd.Series("hospital", admitted.index))


def main(raw: Path, out: Path) -> None:
    ids = {"subject_id": "int32", "hadm_id": "int32"}
    stays = read(raw, "admissions", **ids, admittime="str", dischtime="str").set_index("hadm_id")
    stays = stays.assign(admittime=times(stays.admittime), dischtime=times(stays.dischtime))
    anchors = {"anchor_age": "float64", "anchor_year": "int32"}
    patients = read(raw, "patients", subject_id="int32", gender="str", **anchors)
    subjects = stays.reset_index(names=STAY).merge(patients, on="subject_id")
    subjects = subjects.assign(
        group=subjects.subject_id.astype("category"),
        age=subjects.anchor_age + subjects.admittime.dt.year - subjects.anchor_year,
        sex=subjects.gender.map({"F": "female", "M": "male"}),
    )
    key = [STAY, "offset", "variable"]
    events = pd.concat(table(raw, stays)[[*key, "value"]] for table in (labs, vitals)).dropna()
    events = events.astype({STAY: "int32", "variable": "category"})
    wide = events.groupby(key, observed=True).value.median().unstack()
    write(out, subjects, wide, conditions(raw, stays))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
