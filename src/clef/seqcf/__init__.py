"""Counterfactuals that respect time: audit, cascades, graph, plans and simulation.

Each name is imported on first use, so that an audit loads neither SciPy nor LightGBM.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clef.seqcf.auditing import audit
    from clef.seqcf.building import build
    from clef.seqcf.cascades import cascade
    from clef.seqcf.cohort import read_cohort
    from clef.seqcf.dependency import graph
    from clef.seqcf.fitting import FittedStudy, fit, load
    from clef.seqcf.plausibility import audit_counterfactuals
    from clef.seqcf.study import Study, load_study, study_text

_HOMES = {
    "FittedStudy": "fitting",
    "Study": "study",
    "audit": "auditing",
    "audit_counterfactuals": "plausibility",
    "build": "building",
    "cascade": "cascades",
    "fit": "fitting",
    "graph": "dependency",
    "load": "fitting",
    "load_study": "study",
    "read_cohort": "cohort",
    "study_text": "study",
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
