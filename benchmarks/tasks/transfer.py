"""Relative MAE on the eICU labs over five seeds: fitted afresh, and from a run on PhysioNet."""

from pathlib import Path
from statistics import mean

import polars as pl

import clef
from harness.rows import Lines, Need, Records, Row, Suite, Table, Target
from harness.workspace import Workspace, single_threaded_pool
from inputs import cohorts

SEEDS = range(5)
FEW = {"train": 85, "val": 15}
# Means of the same seeds at commit 543f0e4, the last to forecast medians alone.
MEDIANS_ALONE = {"immediate": 0.9223, "delayed": 0.8577}
TOLERANCE = 0.005


def measure(work: Workspace) -> Records:
    source, _ = work.default_fit(work.cohort("physionet-2012"))
    everyone = work.cohort("eicu-labs")
    with single_threaded_pool() as pool:
        jobs = []
        for seed in SEEDS:
            few = _few_subjects(work, seed)
            fits = {
                "immediate": (everyone, "immediate", None),
                "delayed": (everyone, "delayed", None),
                "delayed, from PhysioNet": (everyone, "delayed", source.path),
                "few": (few, "delayed", None),
                "few, from PhysioNet": (few, "delayed", source.path),
            }
            jobs.append(
                {
                    name: pool.submit(_score, work, *fit, seed, everyone.warmup)
                    for name, fit in fits.items()
                }
            )
        for seed, fits in zip(SEEDS, jobs, strict=True):
            yield {"seed": seed} | {name: job.result() for name, job in fits.items()}


def _few_subjects(work: Workspace, seed: int) -> clef.Dataset:
    """Some subjects to learn from, beside the whole test split."""
    tables = cohorts.read("eicu-labs")
    subjects = tables["subjects"]
    drawn = [subjects.filter(split=split).sample(count, seed=seed) for split, count in FEW.items()]
    ids = pl.concat([*drawn, subjects.filter(split="test")])["subject_id"]
    return work.prepare(name=f"few-{seed}", **cohorts.of_subjects(tables, ids))


def _score(
    work: Workspace, dataset: clef.Dataset, mode: str, source: Path | None, seed: int, warmup: int
) -> float:
    name = f"{dataset.path.name}-{mode}-{seed}-{'from' if source else 'fresh'}"
    run = work.fit(dataset, name, mode=mode, seed=seed, from_run=source)
    return run.evaluate(warmup=warmup).relative_mae


def show(records: list[dict]) -> Lines:
    means = {name: mean(record[name] for record in records) for name in records[0]}
    limits = {mode: earlier + TOLERANCE for mode, earlier in MEDIANS_ALONE.items()}
    few = sum(FEW.values())
    lines = {
        "immediate": ("all", "immediate", "nothing", limits["immediate"]),
        "delayed": ("all", "delayed", "nothing", limits["delayed"]),
        "delayed, from PhysioNet": ("all", "delayed", "PhysioNet 2012", means["delayed"]),
        "few": (few, "delayed", "nothing", None),
        "few, from PhysioNet": (
            few,
            "delayed",
            "PhysioNet 2012",
            (means["few"] + means["delayed"]) / 2,
        ),
    }
    for name, (subjects, mode, start, limit) in lines.items():
        scores = [record[name] for record in records]
        yield {
            "Subjects": subjects,
            "Mode": mode,
            "Starts from": start,
            "Relative MAE": f"{means[name]:.4f}",
            "Range over seeds": f"{min(scores):.3f} to {max(scores):.3f}",
            "Target": f"{limit:.4f}" if limit else "",
            "Met": means[name] <= limit if limit else "",
        }


ROWS = {"transfer": Row(measure, Suite.LONG, Need.REAL_DATA)}
TABLES = {
    "transfer": Table(
        ROWS,
        show,
        Target(
            "The eICU labs over five seeds",
            "Within 0.005 of a model of medians alone; `--from` closes half of a small cohort's "
            "gap, and costs the whole cohort nothing",
        ),
    )
}
