"""Peak memory from `prepare` to `predict`, on a simulated cohort and on one ten times its size."""

from pathlib import Path
from tempfile import TemporaryDirectory

from timing import CLEF, time_command


def measure(folder: Path, subjects: int) -> None:
    raw, data, run = (folder / name for name in ("raw", "data", "run"))
    time_command(CLEF, "simulate", "icu", "--subjects", subjects, "--out", raw)
    for truth in ("counterfactuals", "plans"):  # which no real cohort has
        (raw / f"{truth}.parquet").unlink()
    for words in [
        ("prepare", "table", raw, "--out", data),
        ("fit", data, "--max-steps", 200, "--out", run),
        ("evaluate", run),
        ("predict", run, data, "--at", "+6,+24", "--out", folder / "forecasts.parquet"),
    ]:
        cost = time_command(CLEF, *words)
        print(
            f"{subjects:,} subjects, {words[0]}: {cost['seconds']:.1f} s, {cost['peak_mb']:.0f} MB"
        )


if __name__ == "__main__":
    for count in (10_000, 100_000):
        with TemporaryDirectory() as scratch:
            measure(Path(scratch), count)
