"""The CLEF paper's type 1 diabetes study, on any run trained on clinical data.

    python examples/type1_diabetes.py runs/eicu --out diabetes.html

Each case's glucose concept is halved, alone and then with that of white cells, and ten days are
rolled out. The rollouts are compared with what was measured in other cases and in matched
controls. docs/diabetes.md has the method and the results on the open demos.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer

import clef
from clef.inference.results import Edited
from clef.outputs import check_output
from clef.report.excerpt import Excerpt, later_by
from clef.report.page import PAGE_SUFFIXES, Page
from clef.report.run import CAVEAT

DAYS, CONTROLS_A_CASE, FEWEST_CASES, MOST_CASES, BOOTSTRAPS = 10, 4, 3, 500, 1000
UNEDITED = "no edit"
# Bare or in a namespace of diagnoses, so that a drug or lab numbered 25013 is not taken for one.
_DIAGNOSIS = r"(?i)^((diagnos|condition|dx|icd).*[/:_ ])?"
TYPE_1 = _DIAGNOSIS + r"(E10(\.?\d+)?|250\.?\d[13])$"
ANY_DIABETES = _DIAGNOSIS + r"(E(08|09|1[0-4])|O24|249|250|648\.?0)(\.?\d\w*)?$|diabet"


@dataclass(frozen=True)
class Findings:
    cohort: pl.DataFrame  # subject_id, case, sex, decade
    edited: Edited
    distances: pl.DataFrame
    effects: pl.DataFrame


def matched_cohort(data: Excerpt, steps: int, glucose: str) -> pl.DataFrame:
    """`subject_id, case, sex, decade`: one stay for each patient.

    A code counts whenever it was recorded, as billing stamps it at discharge, and in any of the
    patient's stays. A stay needs a glucose in its first `steps` steps, and a step after them.
    """
    if missing := {"sex", "age"} - set(data.subjects.columns):
        raise clef.ClefError(
            f"Matching needs {' and '.join(sorted(missing))} in the subjects table."
        )
    stay = pl.col("subject_id").cast(pl.String)
    patient = pl.coalesce("group", stay) if "group" in data.subjects.columns else stay
    diabetic = pl.any_horizontal(pl.col("code", "description").str.contains(ANY_DIABETES))
    coded = data.conditions.group_by("subject_id").agg(
        type_1=pl.col("code").str.contains(TYPE_1).any(), diabetic=diabetic.any()
    )
    step = pl.col("time").rank("dense")
    usable = data.events.group_by("subject_id").agg(
        usable=((step <= steps) & (pl.col("variable") == glucose)).any() & (step > steps).any()
    )
    patients = (
        data.subjects.join(coded, "subject_id", "left")
        .join(usable, "subject_id", "left")
        .with_columns(patient=patient, decade=(pl.col("age") // 10 * 10).cast(pl.Int64))
        .with_columns(
            case=pl.col("type_1").any().over("patient"),
            control=~pl.col("diabetic").any().over("patient"),
        )
        .filter("usable")
        .drop_nulls(["sex", "decade"])
        .sort("subject_id")
        .sample(fraction=1, shuffle=True, seed=0)
        .sort(~pl.col("type_1").fill_null(False), maintain_order=True)
        .unique("patient", keep="first", maintain_order=True)
    )
    stratum = ["sex", "decade"]
    cases = patients.filter("case").head(MOST_CASES)
    wanted = cases.group_by(stratum).agg(wanted=pl.len() * CONTROLS_A_CASE)
    controls = (
        patients.filter("control")
        .join(wanted, stratum, maintain_order="left")
        .filter(pl.int_range(pl.len()).over(stratum) < pl.col("wanted"))
    )
    matched = cases.join(controls, stratum, "semi")
    if matched.height < FEWEST_CASES:
        raise clef.ClefError(
            f"The study needs {FEWEST_CASES} cases. {coded['type_1'].sum()} stays have E10, 250.x1 "
            f"or 250.x3; {cases.height} of their patients have enough labs, and {matched.height} "
            "of those have a control of their sex and decade. Use a larger dataset."
        )
    columns = ["subject_id", "case", *stratum]
    return pl.concat([matched.select(columns), controls.select(columns)]).sort("subject_id")


def study(run: clef.Run, data: Excerpt, steps: int, labs: tuple[str, str], day: float) -> Findings:
    """`labs` names glucose and white cells, and `day` is a day's length in the data's time."""
    if unknown := [lab for lab in labs if lab not in run.variables]:
        raise clef.ClefError(f"The run has no {unknown[0]!r}. Name it with --glucose or --wbc.")
    cohort = matched_cohort(data, steps, labs[0])
    ids = cohort.filter("case").select("subject_id")
    tables = (data.events, data.conditions, data.subjects)
    cases = Excerpt(*(table.join(ids, "subject_id", "semi") for table in tables))
    halved = [clef.Scale(lab, 0.5) for lab in labs]
    edited = run.edit(
        at=[later_by(day * number, run.trained.schema.clock) for number in range(1, DAYS + 1)],
        plans={f"halve {labs[0]}": halved[:1], f"halve {labs[0]} and {labs[1]}": halved},
        rollout=True,
        **cases.first_steps(steps).tables,
    )
    arms = {UNEDITED: edited.factual, **edited.arms}
    rollouts = {name: arm.value.reshape(ids.height, DAYS, -1) for name, arm in arms.items()}
    observed = daily_levels(run, data.events, cohort["subject_id"], steps, day)
    levels = {name: run.trained.schema.scaling.to_levels(v) for name, v in rollouts.items()}
    others = ~np.isin(run.variables, labs)
    distances = [
        distance_table(
            {n: v[..., kept] for n, v in levels.items()}, observed[..., kept], cohort
        ).select(pl.lit(name).alias("labs"), pl.all())
        for name, kept in {"all": np.ones_like(others), "unedited": others}.items()
        if kept.any()
    ]
    return Findings(cohort, edited, pl.concat(distances), effect_table(rollouts, run.variables))


def daily_levels(
    run: clef.Run, events: pl.DataFrame, ids: pl.Series, steps: int, day: float
) -> np.ndarray:
    """[patients, days, labs] mean scaled values by the nearest day after the history, or NaN."""
    schema = run.trained.schema
    rows = events.join(ids.to_frame().with_row_index("row"), "subject_id")
    time = pl.col("time")
    origin = time.filter(time.rank("dense") <= steps).max().over("subject_id")
    means = (
        rows.with_columns(time=schema.clock.to_numbers(rows["time"]))
        .with_columns(day=((time - origin) / day).round().cast(pl.Int64) - 1)
        .filter(pl.col("day").is_between(0, DAYS - 1))
        .group_by("row", "day", pl.col("variable").cast(pl.Enum(run.variables)).to_physical())
        .agg(pl.col("value").mean())
    )
    values = np.full((len(ids), DAYS, len(run.variables)), np.nan)
    values[tuple(means[key].to_numpy() for key in ("row", "day", "variable"))] = means["value"]
    return schema.scaling.to_levels(values)


def distance_table(
    rollouts: dict[str, np.ndarray], observed: np.ndarray, cohort: pl.DataFrame
) -> pl.DataFrame:
    """The mean absolute gap from a case's rollout to a group's measurements, and its change.

    A case is compared with every other case, and with the controls of its own sex and decade.
    The interval resamples patients, on both sides of the comparison.
    """
    is_case = cohort["case"].to_numpy()
    stratum = cohort.select(pl.struct("sex", "decade").rank("dense")).to_series().to_numpy()
    counts = np.count_nonzero(~np.isnan(observed), axis=(1, 2))
    groups = {
        "controls": ~is_case & (stratum[is_case, None] == stratum),
        "other cases": is_case & ~np.eye(len(is_case), dtype=bool)[is_case],
    }
    gaps = {
        name: np.array([np.nansum(np.abs(one - observed), (1, 2)) for one in rollout])
        / np.maximum(counts, 1)
        for name, rollout in rollouts.items()
    }
    weights = np.empty((1 + BOOTSTRAPS, len(is_case)))
    for members in (is_case, ~is_case):
        weights[:, members] = _resamples(members.sum())
    rows = []
    for group, pairs in groups.items():
        compared = pairs & (counts > 0)
        partners = weights @ compared.T
        counted = weights[:, is_case] * (partners > 0)
        drawn = counted.any(1)
        if not drawn[0]:
            continue
        means = {
            name: np.average(
                (weights @ (gap * compared).T / np.maximum(partners, 1))[drawn], 1, counted[drawn]
            )
            for name, gap in gaps.items()
        }
        for name, mean in means.items():
            rows.append((group, name, mean[0], *_with_interval(mean - means[UNEDITED])))
    columns = ["compared with", "plan", "distance", "change", "lower", "upper"]
    return pl.DataFrame(rows, columns, orient="row")


def effect_table(rollouts: dict[str, np.ndarray], variables: tuple[str, ...]) -> pl.DataFrame:
    """Each lab's change in its mean over the ten days, in percent. The interval resamples cases."""
    weights = _resamples(len(rollouts[UNEDITED]))
    means = {name: weights @ rollout.mean(1) for name, rollout in rollouts.items()}
    baseline = means.pop(UNEDITED)
    rows = [
        (name, variable, *_with_interval(100 * (mean[:, column] / baseline[:, column] - 1)))
        for name, mean in means.items()
        for column, variable in enumerate(variables)
    ]
    return pl.DataFrame(rows, ["plan", "variable", "percent", "lower", "upper"], orient="row")


def _resamples(count: int) -> np.ndarray:
    """How often each patient is drawn: once in the first row, and at random in the others."""
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), BOOTSTRAPS)
    return np.vstack([np.ones(count), draws])


def _with_interval(estimates: np.ndarray) -> list[float]:
    return [estimates[0], *np.quantile(estimates[1:], [0.025, 0.975])]


def findings_page(found: Findings) -> Page:
    cases = found.cohort["case"]
    page = Page("Type 1 diabetes", "Halving the concepts of glucose and white cells").note(CAVEAT)
    page.highlights({"Cases": cases.sum(), "Matched controls": (~cases).sum()})
    page.paragraph("The 95% intervals resample patients. They leave out the fit's own uncertainty.")
    page.heading("Similarity to each group")
    page.table(found.distances, "Distance in standard deviations: a negative change is closer.")
    page.heading("Effects on each lab").figure(found.edited.plot(), "The most affected labs.")
    page.table(found.effects, "Change in the mean over ten days.")
    page.heading("One case").figure(found.edited.plot(found.edited.request.ids[0]))
    return page.bullets(found.edited.cautions)


def main(
    run: Path,
    data: Annotated[Path | None, typer.Option(help="Another dataset than the run's own.")] = None,
    out: Annotated[Path | None, typer.Option(help="Also write this HTML page.")] = None,
    glucose: str = "glucose",
    wbc: str = "wbc",
    day: Annotated[float, typer.Option(min=1e-9, help="A day, in the data's unit of time.")] = 24,
) -> None:
    try:
        if out:
            check_output(out, suffixes=PAGE_SUFFIXES)
        fitted = clef.Run.load(run)
        dataset = fitted.dataset(data)
        tables = dataset.tables()
        events = tables.events.filter(pl.col("variable").is_in(fitted.variables))
        everyone = Excerpt(*pl.collect_all([events, tables.conditions, tables.subjects]))
        found = study(fitted, everyone, dataset.warmup, (glucose, wbc), day)
    except clef.ClefError as error:
        sys.exit(f"Error: {error}")
    print(f"{found.cohort['case'].sum()} cases, {(~found.cohort['case']).sum()} matched controls")
    with pl.Config(tbl_rows=-1, float_precision=3, tbl_hide_column_data_types=True):
        print(found.distances, found.effects, sep="\n")
    if out:
        findings_page(found).write(out)


if __name__ == "__main__":
    typer.run(main)
