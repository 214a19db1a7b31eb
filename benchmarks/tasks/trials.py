"""Does `edit` find the effect that a randomised trial found?"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from harness import formats
from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts
from inputs.cohorts import Frames


class Trial(NamedTuple):
    title: str
    code: str
    variable: str
    time: int


TRIALS = {
    "lead": Trial("Succimer on blood lead", "succimer", "lead", 1),
    "schizophrenia": Trial("Antipsychotics on severity", "antipsychotic", "severity", 3),
    "hiv": Trial("Triple therapy on CD4", "triple therapy", "cd4", 16),
    "gums": Trial("Gum treatment on pocket depth", "periodontal therapy", "pocket depth", 2),
}


def measure(work: Workspace) -> Records:
    for name, (_, code, variable, time) in TRIALS.items():
        whole = cohorts.read(f"trials/{name}")
        for subjects, tables in [("all", whole), ("thinned", thinned(whole, variable))]:
            baseline = tables["events"].filter(time=0)
            edited = work.fit(work.prepare(**tables)).edit(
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


def thinned(tables: Frames, variable: str, seed: int = 0) -> Frames:
    """Treated subjects are kept more often if they began high, untreated ones if low."""
    baseline = tables["events"].filter(time=0, variable=variable)
    ids, rank = baseline["subject_id"], baseline["value"].rank().to_numpy() / len(baseline)
    sign = 2 * ids.is_in(tables["conditions"]["subject_id"].implode()).to_numpy() - 1
    stays = np.random.default_rng(seed).random(len(ids)) < expit(0.5 + 5 * sign * (rank - 0.5))
    return cohorts.of_subjects(tables, ids.filter(stays))


def lins_estimate(tables: Frames, variable: str, time: float) -> tuple[float, float, float]:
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


def show(records: list[dict]) -> Lines:
    for record in records:
        off = abs(record["difference"] - record["estimate"]) / record["error"]
        width = (record["upper"] - record["lower"]) / (2 * 1.96 * record["error"])
        yield {
            "Trial": TRIALS[record["trial"]].title,
            "Subjects": record["subjects"],
            "Unadjusted": f"{record['crude']:.3g}",
            "The trial's estimate (SE)": f"{record['estimate']:.3g} ({record['error']:.2g})",
            "`edit` (95% interval)": formats.with_interval(record, "difference"),
            "SEs apart": f"{off:.2f}",
            "Times as wide": f"{width:.2f}",
            "Met": off <= 1 and width <= 1.5,
        }


ROWS = {"trials": Row(measure, needs=Need.REAL_DATA)}
TARGET = Target(
    "Effects in randomised trials",
    "Within 1 standard error of the trial's estimate, with an interval at most 1.5 times as wide",
)
TABLES = {"trials": Table(ROWS, show, TARGET)}
