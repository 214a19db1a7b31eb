"""The report of a folder, be it a run or a fitted study."""

from pathlib import Path

from clef.errors import ClefError
from clef.outputs import kind_of


def write_report(
    folder: Path | None, out: Path, split: str | None = None, data: Path | None = None
) -> None:
    # Imported by kind, so that a study's report does not load torch.
    if folder and kind_of(folder) == "study":
        from clef.report.study import study_report

        if split or data:
            raise ClefError(f"{folder} is a study, which has no --split or --data. Leave them out.")
        study_report(folder, out)
    else:
        from clef.run import Run

        Run.load(folder).report(out, split, data=data)
