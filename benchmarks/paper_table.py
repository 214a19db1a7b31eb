"""The Clef paper's table: last value, VAR, and each encoder with and without Clef, by test MAE.

    python benchmarks/paper_table.py [NAME]... [--encoders E...] [--modes M...] [--max-steps N]

The real datasets are read from the folder in CLEF_TEST_DATA, and skipped without it. MOMENT is
skipped where its package or weights can't be had; --moment-model names a folder of them.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

import accuracy
import cells
import clef
from clef.model.encoders.moment import locate
from clef.options import Encoder, Mode

NAMES = (*cells.NAMES, "eicu-labs", "mimic-iv-demo")
HEADS = {
    "": {"head": "direct"},
    " + Clef": {"head": "clef"},
    " + Clef, no FFN": {"head": "clef", "ffn": False},
}


def measure(
    dataset: clef.Dataset, encoders: list[str], **options: Any
) -> Iterator[tuple[str, float, float]]:
    """Each model's name, MAE and relative MAE."""
    for encoder in encoders:
        for suffix, head in HEADS.items():
            out = dataset.path.with_name("run")
            summary = (
                clef.fit(dataset, out=out, encoder=encoder, **head, **options).evaluate().summary
            )
            ours, *baselines = summary.select("model", "mae", "relative_mae").rows()
            yield from baselines
            yield encoder + suffix, *ours[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--encoders", nargs="+", default=list(Encoder))
    parser.add_argument("--modes", nargs="+", default=list(Mode))
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--moment-model", default=clef.Options.moment_model)
    asked = parser.parse_args()
    if Encoder.MOMENT in asked.encoders:
        try:
            locate(asked.moment_model)
        except clef.ClefError as error:
            print(f"Skipped MOMENT: {error}")
            asked.encoders.remove(Encoder.MOMENT)

    for name in asked.names:
        with TemporaryDirectory() as scratch:
            source = cells if name in cells.NAMES else accuracy
            if not asked.encoders or not (dataset := source.prepared(name, Path(scratch, "data"))):
                continue
            options = {"max_steps": asked.max_steps, "moment_model": asked.moment_model}
            rows = [
                {"mode": str(mode), name: model, "score": f"{mae:.4g} ({relative:.3f})"}
                for mode in asked.modes
                for model, mae, relative in measure(dataset, asked.encoders, mode=mode, **options)
            ]
        print("MAE (relative MAE)")
        cells.show(pl.DataFrame(rows).pivot("mode", index=name, aggregate_function="first"))


if __name__ == "__main__":
    main()
