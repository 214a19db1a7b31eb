"""How large a cohort may be. An audit only counts, so it takes far more than the models do."""

from clef.limits import Limit

_RARE = "Leave out the rarest concepts, or merge codes into their families."
_SAMPLE = "Take a random sample of the patients, or leave out the rarest concepts."

COLUMNS = Limit(50_000, "columns", _RARE)
BUILT_CELLS = Limit(10_000_000_000, "patients times features", _SAMPLE)
FEATURES = Limit(5_000, "features to model", _RARE)
COVARIATES = Limit(500, "covariates", "Name features like E11_history, or leave some columns out.")
INTERVENTIONS = Limit(300, "intervention columns", "List fewer in the study's taxonomy.")
PATIENTS = Limit(10_000_000, "patients to model", _SAMPLE)
MODELLED_CELLS = Limit(1_000_000_000, "patients times model inputs", _SAMPLE)
EDGES = Limit(2_000_000, "learned edges", "Raise gamma or graph.min_support in the study.")
