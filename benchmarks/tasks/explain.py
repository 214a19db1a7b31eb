"""`explain` against DiCE, on one cohort of the paper's size: 2,723 patients by 669 features.

Both tools get the same outcome model and a request for three counterfactuals. Neither is timed
on training. Both tools' rows are judged by the simulator's own equations, which neither sees.
"""

import time

import numpy as np
import polars as pl

from clef import seqcf
from harness import formats
from harness.rows import Lines, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts, true_counterfactuals

PATIENTS, CONCEPTS, PLANS = 2_723, 223, 3
DICE_PATIENTS = 10


def measure(work: Workspace) -> Records:
    from peers import dice

    cohort = wide_cohort()
    fitted = seqcf.fit(cohort.drop("age", "sex"))
    records = seqcf.read_cohort(cohort).carried_forward().frame
    # DiCE looks for a row under 0.5, so it has work to do only for patients above that.
    risks = fitted.risk()
    few = risks.filter(pl.col("risk") > 0.5)["patient_id"].sample(DICE_PATIENTS, seed=0).to_list()
    runs = {
        ("DiCE", f"{len(few)} at high risk"): dice.explain(fitted, few, PLANS),
        ("`explain`", f"the same {len(few)}"): _explain(fitted, [few]),
        ("`explain`", f"the same {len(few)}, one call each"): _explain(fitted, [[p] for p in few]),
        ("`explain`", f"all {len(risks):,}"): _explain(fitted, [risks["patient_id"].to_list()]),
    }
    for (tool, patients), (rows, seconds) in runs.items():
        before = rows.select("patient_id").join(risks, on="patient_id", maintain_order="left")
        verdicts = true_counterfactuals.judge(records, rows)
        yield {
            "tool": tool,
            "patients": patients,
            "seconds": seconds,
            "rows": rows.height,
            "shift": (before["risk"] - dice.Classifier(fitted).risk(rows)).mean(),
            **verdicts.select(pl.all().mean()).row(0, named=True),
        }


def wide_cohort() -> pl.DataFrame:
    """The simulator's 14 concepts, and chronic conditions that are commoner in sicker patients."""
    cohort = cohorts.long_covid(PATIENTS)
    rng = np.random.default_rng(0)
    illnesses = cohort.select(
        "E11_history", "I10_history", "N18_history", "I50_history"
    ).sum_horizontal()
    context = {}
    for index in range(CONCEPTS - 14):
        chance, before = rng.uniform(0.02, 0.15) * (0.6 + 0.3 * illnesses.to_numpy()), 0
        for period in ("history", "past", "last"):
            before = (rng.random(PATIENTS) < chance + 0.3 * before).astype(np.int8)
            context[f"C{index}_{period}"] = before
    return cohort.hstack(pl.DataFrame(context))


def _explain(fitted: "seqcf.FittedStudy", calls: list[list]) -> tuple[pl.DataFrame, float]:
    """The counterfactual rows for each call's patients, and the CPU time for each patient."""
    began = time.process_time()
    rows = [fitted.explain(patients=patients, plans=PLANS).counterfactuals for patients in calls]
    return pl.concat(rows), (time.process_time() - began) / sum(map(len, calls))


def show(records: list[dict]) -> Lines:
    dice = records[0]
    for record in records:
        faster = dice["seconds"] / record["seconds"]
        yield {
            "Tool": record["tool"],
            "Patients": record["patients"],
            "Counterfactuals": f"{record['rows']:,}",
            "Fall in risk, and the true one": f"{record['shift']:.2f}, {record['true_shift']:.2f}",
            "Possible": f"{record['possible']:.0%}",
            "Actionable": f"{record['actionable']:.0%}",
            "Features changed": f"{record['sparsity']:.1f}",
            "CPU time per patient": formats.duration(record["seconds"]),
            "Times as fast": "" if record is dice else formats.speed_up(faster),
            "Met": "" if record is dice else faster >= 100,
        }


ROWS = {"explain": Row(measure)}
TABLES = {"explain": Table(ROWS, show, Target("`seqcf explain`", "100 times as fast as DiCE"))}
