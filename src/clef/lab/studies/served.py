"""A fitted study as the lab serves it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from clef.report.page import Page
from clef.seqcf.cohort.titles import Titles
from clef.seqcf.fitted_study import COHORT, FittedStudy
from clef.seqcf.trials.result import Trial

# From a source of records, a study, and the keywords of `seqcf.trial`.
TrialRunner = Callable[..., Trial]


@dataclass
class ServedStudy:
    fitted: FittedStudy
    folder: Path  # as a command names it, from any working folder
    records: Path | None  # the dated events, which a trial needs and a study does not keep
    emulate_trial: TrialRunner

    @property
    def cohort_arguments(self) -> list[object]:
        """Of a command that reads the cohort."""
        return [self.folder / COHORT, "--study", self.folder]

    @cached_property
    def in_words(self) -> Titles:
        return Titles(self.fitted.cohort.features)

    def page(self) -> Page:
        """For the server to draw findings on, with their concepts in words."""
        return Page(
            "", wording=lambda text: self.in_words(text).replace("->", "\N{RIGHTWARDS ARROW}")
        )
