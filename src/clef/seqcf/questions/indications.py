"""The check that a treatment is not found to cause the very thing that it is given for.

Where it is, the indication was probably present, or suspected, before it was recorded. That is a
failed negative control, so it puts the treatment's other harms in doubt too.
"""

from collections.abc import Mapping
from typing import Any

from clef.seqcf.cohort.table import HISTORY, Cohort, Feature
from clef.seqcf.models.evidence import add_caution
from clef.seqcf.models.relative_risk import TwoByTwo


def flag_indications(
    cohort: Cohort, drug: Feature, harms: Mapping[Feature, dict[str, Any]]
) -> None:
    """Add a caution to the evidence of the `harms`: the targets that the drug seems to raise."""
    harms = {target: row for target, row in harms.items() if target.concept != drug.concept}
    own = [target for target in harms if _is_indication(cohort, drug, target)]
    for target, row in harms.items():
        if target in own:
            doubt = f"{drug.concept} is given to patients with {target.concept}"
        elif own:
            doubt = f"{drug.concept} also seems to raise {own[0].concept}, which it is given for"
        else:
            continue
        add_caution(row, f"probably confounding by indication: {doubt}")


def _is_indication(cohort: Cohort, drug: Feature, target: Feature) -> bool:
    """By the study's word, or because the treated more often had it in History."""
    study = cohort.study
    declared = (*study.pathways.get(drug.concept, ()), study.indications.get(drug.concept))
    if target.concept in declared:
        return True
    earlier = cohort.find(target.concept, HISTORY)
    if not earlier or target.role == "intervention" or cohort.is_measurement(target):
        return False
    lower = TwoByTwo.count(cohort.frame[drug.name], cohort.frame[earlier.name]).row()["lower"]
    return isinstance(lower, float) and lower > 1
