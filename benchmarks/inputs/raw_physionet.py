"""Stays written as the files of the PhysioNet Challenge 2012."""

from pathlib import Path

import numpy as np
import polars as pl

from clef_recipes.sources.physionet2012.parameters import VARIABLES

STEPS, VALUES_PER_STEP = 75, 6  # as in a real stay
STAYS_PER_BATCH = 2_000
_CODES = {"female": 0, "male": 1, "coronary": 1, "cardiac surgery": 2, "medical": 3, "surgical": 4}


def generate(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    everyone = 100_000 + np.arange(rows // (STEPS * VALUES_PER_STEP))
    for ids in np.array_split(everyone, -(-len(everyone) // STAYS_PER_BATCH)):
        times = random.integers(0, 2881, len(ids) * STEPS).repeat(VALUES_PER_STEP)
        events = {
            "subject_id": ids.repeat(STEPS * VALUES_PER_STEP),
            "time": times,
            "variable": random.choice(VARIABLES, len(times)),
            "value": random.lognormal(3, 1, len(times)).round(1),
        }
        subjects = pl.DataFrame({"subject_id": ids, "age": random.integers(18, 90, len(ids))})
        subjects = subjects.with_columns(sex=pl.lit("male"), height=170, unit=pl.lit("medical"))
        write_stays(folder / "set-a", pl.DataFrame(events), subjects)


def write_stays(folder: Path, events: pl.DataFrame, subjects: pl.DataFrame) -> None:
    """A file for each of the subjects."""
    minutes = pl.col("time").cast(pl.Int64)
    hour, minute = (part.cast(str).str.zfill(2) for part in (minutes // 60, minutes % 60))
    value = pl.col("value").cast(str).str.strip_suffix(".0")
    lines = events.sort("subject_id", "time").group_by("subject_id")
    bodies = lines.agg(
        body=pl.format("{}:{},{},{}", hour, minute, "variable", value).str.join("\n")
    )
    folder.mkdir(parents=True, exist_ok=True)
    for stay in subjects.join(bodies, "subject_id").to_dicts():
        descriptors = {
            "RecordID": stay["subject_id"],
            "Age": stay["age"],
            "Gender": _CODES.get(stay["sex"], -1),
            "Height": stay["height"] or -1,
            "ICUType": _CODES[stay["unit"]],
        }
        head = "".join(f"00:00,{name},{value}\n" for name, value in descriptors.items())
        text = f"Time,Parameter,Value\n{head}{stay['body']}\n"
        (folder / f"{stay['subject_id']}.txt").write_text(text)
