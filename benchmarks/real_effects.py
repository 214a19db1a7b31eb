"""Does `edit` find the effects that real trials, records and experiments are known to hold?"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import clef
import clef_recipes
from clef.effects.evidence import SAME_WAY

TRIALS = {
    "lead": ("succimer", "lead", 1),
    "schizophrenia": ("antipsychotic", "severity", 3),
    "hiv": ("triple therapy", "cd4", 16),
    "gums": ("periodontal therapy", "pocket depth", 2),
}
TEXTBOOK = [
    ("potassium chloride", "potassium", "raises"),
    ("magnesium sulfate", "magnesium", "raises"),
    ("calcium gluconate", "calcium", "raises"),
    ("packed red blood cells", "hemoglobin", "raises"),
    ("platelets", "platelets", "raises"),
    ("neutra phos", "phosphate", "raises"),
    ("furosemide", "chloride", "lowers"),
]
NEGATIVE_CONTROLS = [
    "docusate",
    "senna",
    "ondansetron",
    "pantoprazole",
    "famotidine",
    "acetaminophen",
    "atorvastatin",
    "oxycodone",
]
HOURS_ON = 11  # the usual time from a dose to the next result
INHIBITORS = ("AKTi", "MEKi", "FGFRi")
Tables = dict[str, pl.DataFrame]


def read(name: str) -> Tables:
    files = sorted(Path(os.environ["CLEF_TEST_DATA"], name).glob("*.*"))
    return {f.stem: (pl.read_csv if f.suffix == ".csv" else pl.read_parquet)(f) for f in files}


def among(tables: Tables, ids: pl.Series) -> Tables:
    return {name: t.filter(pl.col("subject_id").is_in(ids.implode())) for name, t in tables.items()}


def fit(scratch: Path, tables: Tables) -> clef.Run:
    others = {name: tables[name] for name in ("conditions", "subjects")}
    dataset = clef_recipes.prepare("table", tables["events"], scratch / "data", **others)
    return clef.fit(dataset, out=scratch / "run")


def trials(scratch: Path) -> Iterator[dict]:
    for name, (code, variable, time) in TRIALS.items():
        whole = read(f"trials/{name}")
        for subjects, tables in [("all", whole), ("thinned", thinned(whole, variable))]:
            baseline = tables["events"].filter(time=0)
            edited = fit(scratch, tables).edit(
                baseline, [time], subjects=tables["subjects"], give=f"{code}@0"
            )
            ours = edited.summary.filter(variable=variable).row(0, named=True)
            estimate, error, crude = lins_estimate(tables, variable, time)
            yield {
                "trial": name,
                "subjects": subjects,
                **{key: ours[key] for key in ("difference", "lower", "upper")},
                "estimate": estimate,
                "error": error,
                "crude": crude,
            }


def thinned(tables: Tables, variable: str, seed: int = 0) -> Tables:
    """The treated stay more often if they began high, and the untreated if they began low."""
    baseline = tables["events"].filter(time=0, variable=variable)
    ids, rank = baseline["subject_id"], baseline["value"].rank().to_numpy() / len(baseline)
    sign = 2 * ids.is_in(tables["conditions"]["subject_id"].implode()).to_numpy() - 1
    stays = np.random.default_rng(seed).random(len(ids)) < expit(0.5 + 5 * sign * (rank - 0.5))
    return among(tables, ids.filter(stays))


def lins_estimate(tables: Tables, variable: str, time: float) -> tuple[float, float, float]:
    """The difference adjusted for the baseline in each arm, its HC2 error, and the crude one."""
    rows = tables["events"].filter(variable=variable)
    both = rows.filter(time=0).join(rows.filter(time=time), "subject_id", suffix="_later")
    treated = both["subject_id"].is_in(tables["conditions"]["subject_id"].implode()).to_numpy()
    baseline, later = both["value"].to_numpy(), both["value_later"].to_numpy()
    baseline = baseline - baseline.mean()
    design = np.column_stack([treated, treated * baseline, baseline, np.ones(len(later))])
    solver = np.linalg.pinv(design)
    residuals, leverage = later - design @ solver @ later, (design * solver.T).sum(1)
    error = np.sqrt(solver[0] ** 2 @ (residuals**2 / (1 - leverage)))
    return solver[0] @ later, error, later[treated].mean() - later[~treated].mean()


def mimic(scratch: Path) -> Iterator[dict]:
    raw = Path(os.environ["CLEF_TEST_DATA"], "mimic-iv-demo")
    run = clef.fit(clef_recipes.prepare("mimic", raw, scratch / "data"), out=scratch / "run")
    for drug, lab, expected in [*TEXTBOOK, ("insulin", "glucose", None)]:
        row = run.effects(f"drug//{drug}", lab, HOURS_ON).table.row(0, named=True)
        yield row | {"expected": expected, "flagged": row["note"] == SAME_WAY}
    verdicts = run.effects([f"drug//{drug}" for drug in NEGATIVE_CONTROLS], at=HOURS_ON).table[
        "verdict"
    ]
    yield {"pairs": len(verdicts), "detected": verdicts.is_in(["raises", "lowers"]).sum()}


def glucose_monitor(scratch: Path) -> Iterator[dict]:
    run, asked = fit(scratch, read("glucose-monitor")), read("glucose-monitor/questions")
    times, plans = [570, 630, 690, 750], {"insulin": 2, "carbohydrate": 30}
    means = asked["truth"].filter(pl.col("time").is_in(times)).sort("time")
    means = means.pivot("plan", index="time", values="glucose", aggregate_function="mean")
    for code, dose in plans.items():
        edited = run.edit(
            asked["events"],
            times,
            conditions=asked["conditions"],
            subjects=asked["subjects"],
            give=f"{code}@510={dose}",
        )
        true, estimated = means[code] - means["nothing"], edited.summary["difference"]
        error = (estimated - true).abs().sum() / true.abs().sum()
        yield {
            "code": code,
            "true": true.to_list(),
            "estimated": estimated.to_list(),
            "error": error,
        }


def inhibitors(scratch: Path) -> Iterator[dict]:
    """Each fifth of the treated arms is held out, and asked of its DMSO twin's first row."""
    tables = read("inhibitors")
    given = tables["conditions"].filter(pl.col("code").is_in(INHIBITORS))
    arms = given.group_by("subject_id").agg(pl.col("code").sort()).sort("subject_id")
    arms = arms.with_columns(twin=pl.col("subject_id").str.replace(r"[^|]+$", "DMSO"))
    arms = arms.with_columns(fold=np.random.default_rng(0).permutation(len(arms)) % 5)
    found = []
    for held_out in arms.partition_by("fold"):
        everyone = tables["subjects"]["subject_id"]
        run = fit(
            scratch,
            among(tables, everyone.filter(~everyone.is_in(held_out["subject_id"].implode()))),
        )
        for arm, codes, twin, _ in held_out.rows():
            untreated = among(tables, pl.Series([twin]))
            later = untreated["events"].filter(pl.col("time") > -120)
            edited = run.edit(
                untreated["events"].filter(time=-120),
                later["time"].unique(),
                conditions=untreated["conditions"],
                subjects=untreated["subjects"],
                give=[f"{code}@-120" for code in codes],
            )
            both = later.join(tables["events"].filter(subject_id=arm), ["time", "variable"])
            measured = both.select(
                "variable",
                pl.col("time").cast(float),
                measured=pl.col("value_right") - pl.col("value"),
            )
            found.append(
                measured.join(edited.table, ["time", "variable"]).with_columns(
                    arm=pl.lit(arm), codes=pl.lit("+".join(codes))
                )
            )
    rows = pl.concat(found).select("arm", "codes", "time", "variable", "measured", "difference")
    for unit, keys in [
        ("each measurement", ["arm", "variable", "time"]),
        ("each arm and protein", ["arm", "variable"]),
        ("each inhibitor and protein", ["codes", "variable"]),
    ]:
        measured, estimated = (
            rows.group_by(keys)
            .agg(pl.mean("measured", "difference"))
            .select("measured", "difference")
            .fill_null(0)
        )
        yield {
            "unit": unit,
            "count": len(measured),
            "slope": np.polyfit(measured, estimated, 1)[0],
            "reverse slope": np.polyfit(estimated, measured, 1)[0],
            "correlation": np.corrcoef(measured, estimated)[0, 1],
        }
