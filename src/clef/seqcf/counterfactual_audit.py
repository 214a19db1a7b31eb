"""Auditing counterfactuals from any tool, with a fitted study or with models learned for it."""

import logging
from pathlib import Path

from clef.errors import ClefError
from clef.seqcf.cohort.reading import CohortSource, read_cohort
from clef.seqcf.cohort.study import StudySource
from clef.seqcf.fitted_study import FittedStudy
from clef.seqcf.models.screening import screen_cohort
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.plausibility import Verdicts, check_counterfactuals
from clef.tables.reading import TableSource

log = logging.getLogger(__name__)


def audit_counterfactuals(
    cohort: CohortSource, counterfactuals: TableSource, study: StudySource | FittedStudy = None
) -> Verdicts:
    """Check each row against its patient. A column that the rows lack counts as unchanged.

    P2 and P3 are judged by a fitted study or its folder where one is given, and otherwise by a
    graph and models learned from this cohort.
    """
    if isinstance(study, str | Path) and Path(study).is_dir():
        study = FittedStudy.load(study)
    if isinstance(study, FittedStudy):
        return check_counterfactuals(
            study.structural_model, study.patients(cohort), counterfactuals
        )
    cohort = read_cohort(cohort, study)
    if len(cohort.unclassified) == len({feature.concept for feature in cohort.features}):
        raise ClefError(
            f"The audit could check nothing: no concept of {cohort.label} is in the study's "
            "taxonomy. Classify them in a --study file; `clef seqcf study` prints an example."
        )
    log.info(
        "The models for P2 and P3 are learned from this cohort. To use a fitted study's, "
        "give --study STUDY_DIR."
    )
    cohort = screen_cohort(cohort)
    return check_counterfactuals(StructuralModel.learn(cohort), cohort, counterfactuals)
