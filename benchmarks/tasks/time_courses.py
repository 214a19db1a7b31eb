"""Real time courses: a branch's effect, sampled cells, fates, unseen factors and SPECTRA."""

import numpy as np
import polars as pl

import clef
import clef_recipes
from clef.cells.clones import agreement, observed_fates
from clef.cells.reading import read_cells
from clef.cells.transport import transport_map
from clef.cells.unseen_factors import transfer
from clef.evaluation.spectra import Spectrum, spectra
from harness.rows import Lines, Need, Records, Row, Suite, Table, Target
from harness.workspace import Workspace
from inputs import cohorts
from tasks.knockouts import QUICK

MARKERS = ["Lamb1", "Sparc", "Dab2"]


def measure_stem_cells(work: Workspace) -> Records:
    run = work.fit(work.cohort("cells-mesc"), embeddings=None, **QUICK)
    cells = read_cells(cohorts.real_data("cells-mesc"))
    first, before, last = (cells.take(np.flatnonzero(cells.days == day)) for day in (0, 3, 4))
    edited = run.edit(before, [4], give="Gata6@+0").summary
    drawn = run.predict(first, [4], samples=10).table
    for gene in MARKERS:
        yield {
            "gene": gene,
            "walks": _contrast(run.dataset(), gene),
            "edit": edited.filter(variable=gene)["difference"].item(),
            "sampled": (drawn.filter(variable=gene)["value"] > 0).mean(),
            "real": (last.values(last.columns([gene])) > 0).mean(),
        }
    yield from run.evaluate().days.to_dicts()


def _contrast(dataset: clef.Dataset, gene: str) -> float:
    """On day 4, between the walks that took Gata6 on day 3 and those that took no branch."""
    tables = dataset.tables()
    taken = tables.conditions.filter(time=3).select("subject_id", "code")
    ends = tables.events.filter(time=4, variable=gene).join(taken, "subject_id", "left").collect()
    return (
        ends.filter(code="Gata6")["value"].mean()
        - ends.filter(pl.col("code").is_null())["value"].mean()
    )


def measure_fates(work: Workspace) -> Records:
    raw = cohorts.real_data("cells-lineage.h5ad")
    run = work.fit(clef_recipes.prepare("wot", raw, work.folder / "data"), **QUICK)
    fates = run.fates(raw, fate="state_info")
    yield from fates.against_clones("X_clone").filter(day=4).to_dicts()

    cells, labels = read_cells(raw), np.empty(fates.destinations.labels.shape, int)
    labels[fates.destinations.request.cell_rows] = fates.destinations.labels
    observed = observed_fates(cells, "X_clone", labels)[cells.days == 4]
    is_scored, logs = (
        ~np.isnan(observed).any(1),
        cells.logs(cells.values(cells.columns(run.variables))),
    )
    for name, places in {
        "transport": logs,
        "transport in the file's PCA": cells.annotated.obsm["X_pca"],
    }.items():
        plan = transport_map(places[cells.days == 4], places[cells.days == 6])
        chances = (
            plan / plan.sum(1, keepdims=True) @ np.eye(observed.shape[1])[labels[cells.days == 6]]
        )
        yield {"model": name, "cells": int(is_scored.sum())} | agreement(
            chances[is_scored], observed[is_scored]
        )


def measure_unseen_factors(work: Workspace) -> Records:
    for name, title in {"cells-mesc": "Stem cells", "cells-myoblast": "Myoblasts"}.items():
        proteins = cohorts.real_data("human-tfs.fasta")
        run = work.fit(work.cohort(name), embeddings="esm2", sequences=proteins, **QUICK)
        yield {"data": title} | transfer(run.trained.effects, run.trained.schema)._asdict()


def measure_spectra(work: Workspace) -> Records:
    yield from spectra(work.cohort("cells-mesc"), **work.options).table.to_dicts()


def show_markers(records: list[dict]) -> Lines:
    for record in (record for record in records if "gene" in record):
        recovered = record["edit"] / record["walks"]
        yield {
            "Marker": record["gene"],
            "The walks' contrast": f"{record['walks']:.1f}",
            "`edit --give Gata6`": f"{record['edit']:.1f} ({recovered:.0%})",
            "Sampled cells that express it": f"{record['sampled']:.0%}",
            "Real cells that do": f"{record['real']:.0%}",
            "Met": recovered >= 0.7 and abs(record["sampled"] - record["real"]) <= 0.1,
        }


def show_days(records: list[dict]) -> Lines:
    for record in (record for record in records if "day" in record):
        yield {
            "Day left out": f"{record['day']:g}",
            **{
                name.capitalize(): f"{record[name]:.3f}"
                for name in ("clef", "day before", "day after")
            },
            "Met": record["clef"] < record["day before"],
        }


def show_fates(records: list[dict]) -> Lines:
    ours, alone = records[0], next(record for record in records if record["model"] == "transport")
    is_met = ours["error"] <= alone["error"] and all(
        ours[n] >= alone[n] for n in ("correlation", "likeliest")
    )
    for record in records:
        yield {
            "Model": record["model"][0].upper() + record["model"][1:],
            "Squared error": f"{record['error']:.3f}",
            "Correlation": f"{record['correlation']:.3f}",
            "Relatives with the likeliest fate": f"{record['likeliest']:.1%}",
            "Met": is_met if record is ours else "",
        }


def show_unseen_factors(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Data": record["data"],
            "Factors": record["factors"],
            "ESM-2": f"{record['embeddings']:.2f}",
            "Shuffled": f"{record['shuffled']:.2f}",
            "The other factors' mean": f"{record['generic']:.2f}",
            "Shuffles that do as well": f"{record['p_value']:.0%}",
        }


def show_spectra(records: list[dict]) -> Lines:
    table = pl.DataFrame(records)
    for row in table.pivot(
        "head", index=["p", "overlap", "train", "test"], values="relative_mae"
    ).to_dicts():
        yield {
            "p": f"{row['p']:g}",
            "Overlap": f"{row['overlap']:.0%}",
            "Training walks": f"{row['train']:,}",
            "Test walks": f"{row['test']:,}",
            "Concept head": f"{row['clef']:.3f}",
            "Direct head": f"{row['direct']:.3f}",
        }
    areas = Spectrum(table).areas
    yield {
        "p": "Area",
        "Concept head": f"{areas['clef']:.3f}",
        "Direct head": f"{areas['direct']:.3f}",
    }


ROWS = {
    "stem-cells": Row(measure_stem_cells, needs=Need.REAL_DATA),
    "fates": Row(measure_fates, needs=Need.REAL_DATA),
    "unseen-factors": Row(measure_unseen_factors, Suite.LONG, Need.REAL_DATA),
    "spectra": Row(measure_spectra, Suite.LONG, Need.REAL_DATA),
}
MARKER_TARGET = Target(
    "A branch of real stem cells",
    "70% of the walks' contrast, and a share of expressing cells within 10 points",
)
TABLES = {
    "stem-cell-markers": Table(["stem-cells"], show_markers, MARKER_TARGET),
    "held-out-days": Table(
        ["stem-cells"], show_days, Target("A day left out", "Closer than the day before is")
    ),
    "fates": Table(
        ["fates"], show_fates, Target("Fates against clones", "As good as transport alone")
    ),
    "unseen-factors": Table(["unseen-factors"], show_unseen_factors),
    "spectra": Table(["spectra"], show_spectra),
}
