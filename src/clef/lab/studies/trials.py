"""The target trial: emulated from the records, or one that the study has kept."""

from pydantic import Field

from clef.errors import ClefError
from clef.lab.answers import Answer, Question, command, repeated
from clef.lab.studies.served import ServedStudy
from clef.report.study_sections import add_trial_tables
from clef.seqcf import evidence_summaries
from clef.seqcf.trials.result import Trial


class Protocol(Question):
    treat: str
    grace: float
    horizon: float
    where: list[str] = Field([], max_length=10)


class KeptTrial(Question):
    number: int = Field(ge=0)


def trial(served: ServedStudy, asked: Protocol) -> Answer:
    if not served.records:
        raise ClefError("This lab was started with no records for this study. Reload the page.")
    found = served.emulate_trial(served.records, study=served.fitted.study, **asked.model_dump())
    options = [
        *("--study", served.folder, "--treat", asked.treat),
        *("--grace", f"{asked.grace:.15g}", "--horizon", f"{asked.horizon:.15g}"),
        *repeated("--where", asked.where),
    ]
    line = command("seqcf", "trial", served.records, *options, "--out", "trial.csv")
    return _answer(served, found, line)


def kept_trial(served: ServedStudy, asked: KeptTrial) -> Answer:
    """It has no command, as the study does not know where the records were."""
    if asked.number >= len(served.fitted.trials):
        raise ClefError("This study does not keep that trial. Choose another.")
    return _answer(served, served.fitted.trials[asked.number], "")


def _answer(served: ServedStudy, found: Trial, line: str) -> Answer:
    add_trial_tables(page := served.page(), found)
    content = {
        "question": served.in_words(found.question),
        "finding": served.in_words(evidence_summaries.trial_answer(found)),
        "at_horizon": found.at_horizon,
        "evidence": found.evidence,
        "curves": found.table.to_dict(as_series=False),
        "html": page.fragment(),
    }
    return Answer(content, line, {"trial.csv": lambda: found.table}, found.plot)
