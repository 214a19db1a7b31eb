"""Accuracy and cost on cells, with default options.

    python benchmarks/cells.py [real|edits|heads|transport|scale]... [--max-steps N]

The real time courses are read from the folder in CLEF_TEST_DATA, and skipped without it.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import clef
import cohorts
from clef.datasets.dataset import write_dataset
from clef.evaluation.evaluate import Evaluation, evaluate
from clef.evaluation.forecasts_only import fit_forecasts
from clef.options import Head, Mode, Options
from clef_recipes.simulators.cells import simulate
from clef_recipes.sources.wot.transport import transport_map
from cohorts import EMBEDDINGS
from result_tables import markdown
from timing import CLEF, time_call, time_command

GRID = ({}, {"dropout": 0.1}, {"dropout": 0.1, "learning_rate": 0.01})

Lines = Iterator[dict[str, object]]


def real(scratch: Path, options: Options) -> Lines:
    """Real time courses, on cells never seen in training."""
    for name, kind in EMBEDDINGS.items():
        if not cohorts.is_available(name):
            print(f"Skipped {name}: CLEF_TEST_DATA is not set.")
            continue
        dataset = cohorts.prepared(name, scratch / name)
        for mode in Mode:
            trained = fit_forecasts(dataset, replace(options, mode=mode, embeddings=kind))
            scores = evaluate(trained, dataset, "test", None)
            assert scores.genes is not None
            errors = {(genes, model): rest for genes, model, _, *rest in scores.genes.rows()}
            yield {
                "Data": cohorts.title(name),
                "Mode": mode,
                "Relative MAE": scores.relative_mae,
                "MAE": errors["all", "clef"][0],
                "Last value's": errors["all", "last value"][0],
                "Day's median's": errors["all", "day's median"][0],
                "MAE without the factor's own": errors["without the factor's own", "clef"][0],
                "Day's median's without": errors["without the factor's own", "day's median"][0],
                "RMSE": errors["all", "clef"][1],
                "Day's mean's": errors["all", "day's mean"][1],
            }


def edits(scratch: Path, options: Options) -> Lines:
    """Zero-shot MAE on simulated cells, and with the factors' embeddings dealt out at random."""
    tables = simulate()
    shuffled = tables.extras["embeddings"].with_columns(pl.col("vector").shuffle(seed=0))
    for name, extras in {"Clef": tables.extras, "shuffled": {"embeddings": shuffled}}.items():
        dataset = write_dataset(replace(tables, extras=extras), scratch / "data", source="table")
        scores = clef.fit(dataset, out=scratch / "run", max_steps=options.max_steps).evaluate()
        for way in ("last value", "predict", "edit"):
            yield {"Model": f"{name}, {way}", **_zero_shot(scores, way)}
        assert scores.counterfactuals
        true, estimated = scores.counterfactuals.effects.select("true", "estimated")
        print(
            f"{name}: estimated on true effects, slope {true.dot(estimated) / true.dot(true):.2f}"
        )


def heads(scratch: Path, options: Options) -> Lines:
    """Both heads over one grid. Each is judged at its own best validation score."""
    dataset = cohorts.prepared("simulated-cells", scratch / "data")
    for head in Head:
        for settings in GRID:
            trained = fit_forecasts(dataset, replace(options, head=head, **settings))
            val, test = (evaluate(trained, dataset, split, None) for split in ("val", "test"))
            described = {"Head": head, "Options": settings, "Validation": val.relative_mae}
            yield described | _zero_shot(test, "predict")


def transport(scratch: Path, options: Options) -> Lines:
    """A map between two days of 5,000 cells by 1,479 genes."""
    dense = simulate(subjects=5_000, genes=1_479, steps=5).dense
    assert dense
    source, target = np.log1p(dense.values[3::5]), np.log1p(dense.values[4::5])
    yield {**time_call(lambda: transport_map(source, target))}


def scale(scratch: Path, options: Options) -> Lines:
    """The command `clef fit` on 2,000 trajectories of 39 steps by 1,479 genes."""
    write_dataset(simulate(subjects=2_000, genes=1_479, steps=39), scratch / "data", source="table")
    limit = ["--max-steps", options.max_steps] if options.max_steps else []
    yield {**time_command(CLEF, "fit", scratch / "data", "--out", scratch / "run", *limit)}


def _zero_shot(scores: Evaluation, way: str) -> dict[str, float]:
    assert scores.zero_shot is not None
    rows = scores.zero_shot.select("task", "mode", way).rows()
    return {f"{task}, {mode}": mae for task, mode, mae in rows}


def main() -> None:
    parts = {part.__name__: part for part in (real, edits, heads, transport, scale)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--max-steps", type=int)
    asked = parser.parse_args()
    for name in asked.parts:
        with TemporaryDirectory() as scratch:
            lines = [
                {key: round(v, 4) if isinstance(v, float) else v for key, v in line.items()}
                for line in parts[name](Path(scratch), Options(max_steps=asked.max_steps))
            ]
        if lines:
            print(parts[name].__doc__, markdown(lines), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
