"""Counterfactuals that respect time: audit, cascades, graph, plans and simulation.

Each name is imported on first use, so that an audit loads neither SciPy nor LightGBM.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clef.seqcf.cohort.building import build
    from clef.seqcf.cohort.study import Study, load_study, study_text
    from clef.seqcf.cohort.table import read_cohort
    from clef.seqcf.fitting import FittedStudy, fit, load
    from clef.seqcf.models.dependency import graph
    from clef.seqcf.questions.auditing import audit
    from clef.seqcf.questions.cascades import cascade
    from clef.seqcf.questions.plausibility import audit_counterfactuals

_HOMES = {
    "FittedStudy": "fitting",
    "Study": "cohort.study",
    "audit": "questions.auditing",
    "audit_counterfactuals": "questions.plausibility",
    "build": "cohort.building",
    "cascade": "questions.cascades",
    "fit": "fitting",
    "graph": "models.dependency",
    "load": "fitting",
    "load_study": "cohort.study",
    "read_cohort": "cohort.table",
    "study_text": "cohort.study",
}
__all__ = [
    "FittedStudy",
    "Study",
    "audit",
    "audit_counterfactuals",
    "build",
    "cascade",
    "fit",
    "graph",
    "load",
    "load_study",
    "read_cohort",
    "study_text",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
