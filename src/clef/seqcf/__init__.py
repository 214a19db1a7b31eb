"""Sequential counterfactuals for a cohort: audit, cascades, graph, plans, simulation and trials.

Each name is imported on first use, so that an audit loads neither SciPy nor LightGBM.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clef.seqcf.cohort.building import build
    from clef.seqcf.cohort.reading import read_cohort
    from clef.seqcf.cohort.study import Study, load_study, study_text
    from clef.seqcf.counterfactual_audit import audit_counterfactuals
    from clef.seqcf.fitted_study import FittedStudy, fit, load
    from clef.seqcf.models.graph_learning import graph
    from clef.seqcf.questions.audit import audit
    from clef.seqcf.questions.cascade import cascade
    from clef.seqcf.trials.emulation import trial

_HOMES = {
    "FittedStudy": "fitted_study",
    "Study": "cohort.study",
    "audit": "questions.audit",
    "audit_counterfactuals": "counterfactual_audit",
    "build": "cohort.building",
    "cascade": "questions.cascade",
    "fit": "fitted_study",
    "graph": "models.graph_learning",
    "load": "fitted_study",
    "load_study": "cohort.study",
    "read_cohort": "cohort.reading",
    "study_text": "cohort.study",
    "trial": "trials.emulation",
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
    "trial",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
