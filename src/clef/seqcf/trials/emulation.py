"""`trial`: from coded events to the risk under two strategies. Shapes: N patients, T times."""

import math
from typing import Any

import numpy as np
import polars as pl

from clef.errors import ClefError, nearest
from clef.seqcf.cohort.events import DAY
from clef.seqcf.cohort.records import EventSources, Records, read_records
from clef.seqcf.cohort.study import Study, StudySource, load_study
from clef.seqcf.cohort.subgroups import Where, parse_criteria
from clef.seqcf.models.evidence import (
    Arm,
    Balance,
    Evidence,
    flag_prognosis,
    standardised_differences,
)
from clef.seqcf.trials.hazards import Hazards
from clef.seqcf.trials.participants import Ending, Participants, find_participants
from clef.seqcf.trials.protocol import describe_protocol
from clef.seqcf.trials.result import SCHEMAS, Trial
from clef.seqcf.trials.spells import Spells
from clef.seqcf.trials.strategies import Comparison, compare_strategies
from clef.seqcf.trials.unadjusted import Unadjusted, follow_up_shortfall
from clef.tables.reading import TableSource

MOST_TIMES, LONGEST_HORIZON = 50, 100_000


def trial(
    events: EventSources,
    subjects: TableSource | None = None,
    study: StudySource = None,
    *,
    treat: str,
    grace: float,
    horizon: float,
    where: Where = (),
    **columns: Any,
) -> Trial:
    """Emulate a trial of starting `treat` within `grace` days of the index event, against not.

    The events, subjects and `columns` are those of `build`. `where` narrows who is eligible.
    """
    if not 1 / DAY <= horizon <= LONGEST_HORIZON:
        raise ClefError(f"--horizon is {horizon:g}. Give days, above 0 and up to 100,000.")
    if not 0 <= grace <= horizon:
        raise ClefError(f"--grace is {grace:g}. Give days, from 0 up to the horizon ({horizon:g}).")
    listed = load_study(study)
    study, treatment = _with_treatment(listed, treat.strip())
    records = read_records(events, subjects, study, columns, normal_results=True)
    if treatment not in listed.all_concepts:
        _require_matches(records, treatment, listed)
    times, grace_ends = _reported_times(horizon), round(grace * DAY)
    people = find_participants(records, treatment, grace_ends, int(times[-1]), where)
    estimates, evidence, balance = _estimate(people, grace_ends, times)
    ever = np.isfinite(people.start)
    table = estimates | {
        "time": times / DAY,
        "naive_treated": Unadjusted.of(people, ever).risk(times),
        "naive_untreated": Unadjusted.of(people, ~ever).risk(times),
    }
    unknown = dict.fromkeys(SCHEMAS["table"], np.full(len(times), np.nan))
    criteria = [criterion.text for criterion in parse_criteria(people.baseline, where)]
    return Trial(
        *(treatment, float(grace), float(horizon)),
        table=pl.DataFrame(unknown | table, SCHEMAS["table"]).fill_nan(None),
        evidence=evidence,
        protocol=describe_protocol(people.baseline, treatment, grace, horizon, criteria),
        flow=people.flow,
        groups=_groups(people, grace_ends),
        balance=balance,
    )


def _with_treatment(study: Study, typed: str) -> tuple[Study, str]:
    """A name that is no concept of the study becomes one, and is then its code prefix."""
    if not typed:
        raise ClefError("--treat is empty. Name a concept of the study, or a code.")
    name = {concept.casefold(): concept for concept in study.all_concepts}.get(typed.casefold())
    role = study.roles.get(name or "")
    if role == "intervention":
        return study, name or typed
    choices = study.taxonomy.intervention
    if role:
        raise ClefError(
            f"--treat {typed}: the study classes it as {role}, so it can't be given. "
            f"Choose an intervention: {', '.join(choices) or 'list one in its taxonomy'}."
        )
    taxonomy = study.taxonomy.model_dump() | {"intervention": (*choices, name or typed)}
    return study.changed(taxonomy=taxonomy), name or typed


def _require_matches(records: Records, treatment: str, study: Study) -> None:
    if records.events.matched.filter(concept=records.events.names.index(treatment)).is_empty():
        close = nearest(treatment, [*study.taxonomy.intervention, *records.events.codes])
        raise ClefError(
            f"--treat {treatment} is no concept of the study, and starts no code. Nearest: {close}."
        )


def _reported_times(horizon: float) -> np.ndarray:
    """Round numbers of days from 0, and the horizon, in milliseconds."""
    least = horizon / MOST_TIMES
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return np.unique(np.round(np.append(np.arange(0, horizon, step), horizon) * DAY)).astype(int)


def _estimate(
    people: Participants, grace: int, times: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, Any], pl.DataFrame]:
    """The adjusted columns of the table, the evidence and the balance."""
    treated, outcome = people.start <= grace, people.ending == Ending.OUTCOME
    counted = Evidence(Arm.of(treated, outcome), Arm.of(~treated, outcome))
    if reason := counted.shortfall or follow_up_shortfall(people, grace, int(times[-1])):
        return {}, counted.row() | {"caution": reason}, pl.DataFrame(schema=SCHEMAS["balance"])
    spells = Spells.of(people, grace, times)
    hazards = Hazards(spells)
    found = compare_strategies(spells, hazards, times)
    balance = _balance(hazards, found)
    evidence = Evidence(
        Arm.of(treated, outcome, found.final_weights[0]),
        Arm.of(~treated, outcome, found.final_weights[1]),
        Balance.of(balance["after"].to_numpy(), balance["confounder"].to_list()),
        found.extrapolated,
    )
    if not found.final_weights[0].any():
        return {}, evidence.row() | {"caution": "nobody was followed after starting"}, balance
    if evidence.shortfall:
        return {}, evidence.row(), balance
    intervals = np.array(
        [
            [each.difference(), each.first.interval(), each.second.interval()]
            for each in found.contrasts
        ]
    )
    intervals[0] = 0  # everyone is free of the outcome at the index event
    names = [
        *("difference", "lower", "upper"),
        *(arm + bound for arm in ("treated", "untreated") for bound in ("", "_lower", "_upper")),
    ]
    last = found.contrasts[-1]
    row = evidence.row(last.difference(), last.second.interval()[0])
    starters, others = found.at_starts[0] @ hazards.endings[Ending.OUTCOME][0]
    flag_prognosis(row, starters / others)
    return dict(zip(names, intervals.reshape(len(times), -1).T, strict=True)), row, balance


def _balance(hazards: Hazards, found: Comparison) -> pl.DataFrame:
    """Those who start against those still waiting at that time, before and after weighting."""
    design = hazards.spells.design
    columns = design.linear(hazards.confounders)
    values = hazards.spells.values[:, columns]
    before, after = (standardised_differences(values, *weights) for weights in found.at_starts)
    names = [design.name(column) for column in columns]
    table = pl.DataFrame([names, before, after], SCHEMAS["balance"], orient="col")
    # A covariate with categories has a column for each, and the least balanced one speaks for it.
    worst = (pl.col(c).sort_by(pl.col(c).abs().round(5)).last() for c in ("before", "after"))
    varied = table.filter(pl.col("before") != 0).group_by("confounder", maintain_order=True)
    return varied.agg(worst).sort(pl.col("before").abs(), descending=True, maintain_order=True)


def _groups(people: Participants, grace: int) -> pl.DataFrame:
    in_grace, later = people.start <= grace, np.isfinite(people.start) & (people.start > grace)
    left_early = ~in_grace & (people.exit <= grace)
    groups = {
        "started in the grace period" if grace else "started at the index event": in_grace,
        "ended in it, untreated (in both arms)": left_early,
        "started later": later,
        "never started": ~(in_grace | later | left_early),
    }
    kinds = (Ending.OUTCOME, Ending.COMPETING, Ending.CENSORED)
    rows = [
        (name, int(members.sum()), *(int((people.ending[members] == k).sum()) for k in kinds))
        for name, members in groups.items()
        if members.any()
    ]
    return pl.DataFrame(rows, SCHEMAS["groups"], orient="row")
