"""Time `clef prepare eicu` against the same recipe in pandas, on generated raw tables.

    python benchmarks/prepare.py [--rows 4000000] [--no-pandas] [--plain]

Each side runs in its own process, from gzipped CSV as PhysioNet ships it (or plain CSV) to
Parquet shards, and the two must agree on the counts of subjects, steps, values and conditions.
The floor is a process that only imports polars and reads the columns that the recipe needs.
"""

import argparse
import compileall
import gzip
import hashlib
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import polars as pl

import clef
import clef_cli
import clef_recipes
from clef_recipes.sources.panel import PANEL
from timing import CLEF, time_command

LABS_PER_STAY = 200  # the full database has 39 million labs for 200,000 stays
OTHER_ROWS_PER_STAY = {"medication": 36, "infusionDrug": 24, "treatment": 18, "diagnosis": 13}
FROM_PYTHON = "import sys, clef_recipes; clef_recipes.prepare('eicu', *sys.argv[1:])"
FLOOR = """
import pathlib, sys, numpy, polars as pl
unused = ["labid", "labtypeid", "labmeasurenamesystem", "labmeasurenameinterface"]
for path in pathlib.Path(sys.argv[1]).iterdir():
    text = {"labresulttext": pl.String} if path.name.startswith("lab") else None
    rows = pl.scan_csv(path, schema_overrides=text)
    for batch in rows.drop(unused, strict=False).collect_batches():
        pass
"""
STAYS_PER_BATCH = 2_500
PANEL_NAMES = [name for lab in PANEL.values() for name in lab.eicu if name != "bedside glucose"]
DRAW = np.array(PANEL_NAMES + [f"other test {index}" for index in range(18)])
DRUGS = ["FUROSEMIDE 20 MG TAB", "Lasix", "2 ML VIAL : ONDANSETRON HCL 4 MG/2ML", "insulin lispro"]
DRUGS += [f"drug{index} {index % 9 + 1}0 MG PO TABS" for index in range(1400)]


def labs(stays, random):
    """Five draws of 36 tests for each stay, and twenty bedside glucoses. One in 100 is revised."""
    draws = np.repeat(random.integers(-1500, 9000, (len(stays), 5)), len(DRAW), axis=1)
    offset = np.hstack([draws, random.integers(0, 9000, (len(stays), 20))]).ravel()
    names = pl.Series([*np.tile(DRAW, 5), *["bedside glucose"] * 20])
    rows = pl.DataFrame(
        {
            "patientunitstayid": np.repeat(stays, LABS_PER_STAY),
            "labresultoffset": offset,
            "labtypeid": 1,
            "labname": names.gather(np.tile(np.arange(LABS_PER_STAY), len(stays))),
        }
    )
    source = np.arange(len(rows))
    source[random.random(len(rows)) < 0.01] -= 1
    rows = rows[source.clip(0)]
    result = pl.Series(random.lognormal(3, 1, len(rows)).round(1))
    censored = pl.Series(random.random(len(rows)) < 0.005)
    return rows.with_columns(
        labresult=pl.when(~censored).then(result),
        labresulttext=pl.when(censored).then(pl.lit(">200")).otherwise(result.cast(pl.String)),
        labmeasurenamesystem=pl.lit("mg/dL"),
        labmeasurenameinterface=pl.lit("mg/dL"),
        labresultrevisedoffset=pl.col("labresultoffset") + random.integers(0, 90, len(rows)),
    ).with_row_index("labid", 100_000_000)


def other_tables(stays, random):
    def rows(table, offset, **choices):
        count = len(stays) * OTHER_ROWS_PER_STAY[table]
        picked = {
            name: pl.Series(values).gather(random.zipf(1.3, count) % len(values))
            for name, values in choices.items()
        }
        owners = np.repeat(stays, OTHER_ROWS_PER_STAY[table])
        times = random.integers(-500, 9000, count)
        return table, pl.DataFrame({"patientunitstayid": owners, offset: times, **picked})

    name, orders = rows(
        "medication",
        "drugstartoffset",
        drughiclseqno=range(len(DRUGS)),
        dosage=["40 mg", "1 g", "1,000 mL", "PYXIS", "4 MG"],
        drugordercancelled=["Yes"] + ["No"] * 15,
        prn=["Yes", "No", "No", "No"],
    )
    written = pl.Series(DRUGS).gather(orders["drughiclseqno"])
    named = pl.Series(random.random(len(orders)) > 0.41)
    yield name, orders.with_columns(drugname=pl.when(named).then(written))
    infusions = [f"drug{index} ({unit})" for index in range(200) for unit in ("mg/hr", "mcg/min")]
    yield rows("infusionDrug", "infusionoffset", drugname=infusions, drugrate=range(40))
    paths = [f"cardiovascular|ventricular disorders|kind {index}" for index in range(2000)]
    yield rows("treatment", "treatmentoffset", treatmentstring=paths)
    codes = [f"{400 + index // 10}.{index % 10}, I{index}" for index in range(1000)]
    yield rows("diagnosis", "diagnosisoffset", diagnosisstring=paths, icd9code=codes)
    patients = {
        "patientunitstayid": stays,
        "uniquepid": [f"002-{stay * 2 // 3}" for stay in stays],
        "gender": random.choice(["Female", "Male"], len(stays)),
        "age": random.choice(["45", "60", "75", "> 89"], len(stays)),
        "hospitaladmitoffset": -random.integers(0, 3000, len(stays)),
        "hospitaldischargeoffset": 9000,
        "hospitaldischargestatus": "Alive",
    }
    yield "patient", pl.DataFrame(patients)


def generate(folder, lab_rows, plain):
    random = np.random.default_rng(0)
    stays = 100_000 + np.arange(lab_rows // LABS_PER_STAY)
    files = {}
    for start in range(0, len(stays), STAYS_PER_BATCH):
        batch = stays[start : start + STAYS_PER_BATCH]
        for name, table in [("lab", labs(batch, random)), *other_tables(batch, random)]:
            if start == 0:
                path = folder / (f"{name}.csv" if plain else f"{name}.csv.gz")
                files[name] = path.open("wb") if plain else gzip.open(path, "wb", 1)  # noqa: SIM115
            files[name].write(table.write_csv(include_header=start == 0).encode())
    for file in files.values():
        file.close()


def raw_folder(lab_rows, plain):
    """The generated tables, which stay in the system's temporary folder for the next run."""
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    folder = Path(gettempdir(), f"clef-eicu-{version}-{lab_rows}-{'plain' if plain else 'gzip'}")
    if not folder.exists():
        with TemporaryDirectory() as scratch:
            Path(scratch, "raw").mkdir()
            generate(Path(scratch, "raw"), lab_rows, plain)
            Path(scratch, "raw").rename(folder)
    return folder


def counts(folder):
    shards = pl.scan_parquet(folder / "*" / "*.parquet")
    return (
        shards.select(
            subjects=pl.len(),
            steps=pl.col("steps.time").list.len().sum(),
            values=pl.col("steps.values").list.eval(pl.element().is_not_nan()).list.sum().sum(),
            conditions=pl.col("conditions.time").list.len().sum(),
        )
        .collect()
        .row(0, named=True)
    )


def run(lab_rows, with_pandas=True, plain=False):
    """The seconds, CPU seconds and peak memory of `command`, `python`, `pandas` and `floor`."""
    raw = raw_folder(lab_rows, plain)
    for package in (clef, clef_cli, clef_recipes):  # as pip does when it installs them
        compileall.compile_dir(package.__path__[0], quiet=2)
    with TemporaryDirectory() as scratch:
        ours, again, theirs = (Path(scratch, name) for name in ("command", "python", "pandas"))
        result = {
            "lab_rows": lab_rows,
            "files": "plain" if plain else "gzip",
            "command": time_command(CLEF, "prepare", "eicu", raw, "--out", ours),
            "python": time_command(sys.executable, "-c", FROM_PYTHON, raw, again),
            "floor": time_command(sys.executable, "-c", FLOOR, raw),
            "counts": counts(ours),
        }
        if with_pandas:
            peer = Path(__file__).with_name("prepare_pandas.py")
            result["pandas"] = time_command(sys.executable, peer, raw, theirs)
            if counts(theirs) != result["counts"]:
                raise SystemExit(f"The outputs differ: {counts(theirs)} and {result['counts']}")
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--no-pandas", action="store_true")
    parser.add_argument("--plain", action="store_true", help="uncompressed CSV")
    arguments = parser.parse_args()
    print(json.dumps(run(arguments.rows, not arguments.no_pandas, arguments.plain), indent=2))
