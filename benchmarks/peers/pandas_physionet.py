"""The recipe for PhysioNet 2012 in pandas: `python -m peers.pandas_physionet RAW OUT`."""

import sys
from pathlib import Path

import pandas as pd

from peers.pandas_records import Tables, write

DESCRIPTORS = ["RecordID", "Age", "Gender", "Height", "ICUType"]


def stays(raw: Path) -> Tables:
    files = {int(file.stem): pd.read_csv(file) for file in raw.glob("set-*/*.txt")}
    rows = pd.concat(files, names=["subject_id", "line"]).reset_index("subject_id")
    rows = rows.rename(columns={"Parameter": "code", "Value": "value"})
    rows = rows.astype({"Time": "category", "code": "category"})
    stamps = rows.Time.cat.categories
    minutes = stamps.str[:2].astype(int) * 60 + stamps.str[3:].astype(int)
    rows["time"] = minutes.to_numpy()[rows.Time.cat.codes]

    is_descriptor = rows.code.isin(DESCRIPTORS)
    subjects = rows[is_descriptor].pivot(index="subject_id", columns="code", values="value")
    subjects = subjects.mask(subjects == -1).rename(columns={"Age": "age", "Gender": "sex"})
    # `write` merges the repeats. It takes their median, which costs about as much as a mean.
    events = rows[~is_descriptor]
    return events, events.iloc[:0], subjects


if __name__ == "__main__":
    raw, out = map(Path, sys.argv[1:])
    write(*stays(raw), out)
