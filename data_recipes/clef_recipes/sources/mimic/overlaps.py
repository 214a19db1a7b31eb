"""Counting a dose once where MIMIC-IV records it several times.

Each table here holds whole admissions. Besides DOSE, rows have an `order` and say whether they
may be `enteral`. Times are in hours.
"""

import polars as pl

from clef_recipes.funnel import Funnel
from clef_recipes.sources.mimic.stays import in_seconds

DOSE = ["subject_id", "time", "drug", "amount", "unit", "infused"]
# In the demo, 95% of the doses that both tables have within 2 hours are within one, and pairs
# further apart than 2 are about as common as chance.
SAME_DOSE_HOURS = 2.0
SAME_RATE = 0.01  # rates are derived from times in whole minutes, so a new bag's differs slightly
DAY = 24.0  # almost every drug is due daily, so a longer silence means that nothing is recorded
EMAR_LEAD_HOURS = 12.0  # an evening's orders are first due the next morning
ICU_LEAD_HOURS = 6.0  # the ICU's orders are written while the patient is on the way
_SAME_DRUG = ["subject_id", "drug"]
_TIME, _OTHER_TIME = pl.col("time"), pl.col("other_time")


def counted_once(
    scanned: Funnel, ordered: Funnel, charted: Funnel, *, emar: pl.DataFrame, inputs: pl.DataFrame
) -> list[Funnel]:
    """The doses of emar, prescriptions and inputevents, each in one of them.

    `emar` and `inputs` are all the rows of those tables, which show when each was in use.
    """
    ordered = _standing_in(ordered, charted.rows, emar, inputs)
    first = pl.struct(*DOSE, "order").is_first_distinct() | pl.col("order").is_null()
    scanned = scanned.keep(first, "scanned twice").pipe(_beside_infusions, charted.rows)
    scanned, charted = _numbered(scanned), _numbered(charted).pipe(_starts_and_changes)
    pairs = _pairs(scanned.rows, charted.rows)
    # The ICU's amount is what was given, and emar's only what was ordered.
    from_icu, from_emar = pairs.filter("measured"), pairs.filter(~pl.col("measured"))
    row = pl.col("row")
    return [
        scanned.keep(~row.is_in(from_icu["row"].implode()), "also in inputevents"),
        ordered,
        charted.keep(~row.is_in(from_emar["other_row"].implode()), "also in emar"),
    ]


def _numbered(doses: Funnel) -> Funnel:
    """Add `row`, in an order that does not depend on that of the files."""
    return doses.then(doses.rows.sort(*DOSE, "enteral").with_row_index("row"))


def _starts_and_changes(charted: Funnel) -> Funnel:
    """A drip gets a new row with each bag, though nothing changes for the patient."""
    keys, infusions = ["subject_id", "name", "unit"], charted.rows.filter("infused")
    ended = infusions.filter(pl.col("end") > _TIME).select(
        *keys, in_seconds("end"), before="amount"
    )
    same = (pl.col("amount") / pl.col("before") - 1).abs() <= SAME_RATE
    following = infusions.with_columns(in_seconds("time")).join(ended, [*keys, "seconds"])
    unchanged = following.filter(same)["row"].implode()
    return charted.keep(~pl.col("row").is_in(unchanged), "an infusion running on at the same rate")


def _beside_infusions(scanned: Funnel, charted: pl.DataFrame) -> Funnel:
    """emar notes a drip's start and new bags. The ICU has the same drip, with its rate."""
    until = pl.coalesce("end", "time").cum_max().over(_SAME_DRUG)
    running = (
        charted.filter("infused")
        .sort("time")
        .select(*_SAME_DRUG, time=_TIME - SAME_DOSE_HOURS, until=until + SAME_DOSE_HOURS)
    )
    rows = scanned.rows.sort("time").join_asof(
        running, on="time", by=_SAME_DRUG, check_sortedness=False
    )
    repeated = (pl.col("infused") & (pl.col("until") >= _TIME)).fill_null(False)
    return scanned.then(rows).keep(~repeated, "also in inputevents")


def _pairs(scanned: pl.DataFrame, charted: pl.DataFrame) -> pl.DataFrame:
    """`row, other_row, measured`: doses matched one to one, the closest in time first."""
    period = (_TIME // SAME_DOSE_HOURS).cast(pl.Int64)  # joining by period keeps the join small
    others = charted.filter(~pl.col("infused")).select(
        *_SAME_DRUG,
        period=pl.concat_list(period - 1, period, period + 1),
        other_row="row",
        other_time="time",
        other_enteral="enteral",
        measured=pl.col("unit").is_not_null(),
    )
    candidates = (
        scanned.select(*_SAME_DRUG, "row", "time", "enteral", period=period)
        .join(others.explode("period"), [*_SAME_DRUG, "period"])
        .with_columns(gap=(_TIME - _OTHER_TIME).abs())
        .filter(pl.col("gap") <= SAME_DOSE_HOURS, ~pl.col("enteral") | pl.col("other_enteral"))
        .sort("gap", "row", "other_row")
        .select("row", "other_row", "measured")
    )
    found = [candidates.clear()]
    while len(candidates):
        best = candidates.filter(pl.all_horizontal(pl.col("row", "other_row").is_first_distinct()))
        found.append(best)
        candidates = candidates.join(best, "row", "anti", maintain_order="left")
        candidates = candidates.join(best, "other_row", "anti", maintain_order="left")
    return pl.concat(found)


def _standing_in(
    ordered: Funnel, charted: pl.DataFrame, emar: pl.DataFrame, inputs: pl.DataFrame
) -> Funnel:
    """The orders whose doses no other table would have recorded."""
    first_due = emar.drop_nulls("order").group_by("subject_id", "order").agg(due=_TIME.min())
    in_emar = (pl.col("due") - _TIME <= DAY).fill_null(False)
    in_icu, as_needed = pl.col("recorded"), pl.col("as_needed")
    return (
        ordered.keep(~pl.col("withdrawn"), "stopped before it began")
        .look_up(first_due, "subject_id", "order")
        .pipe(_with_recorded, emar, EMAR_LEAD_HOURS)
        .keep(~(pl.col("recorded") | in_emar), "emar covers the time")
        .pipe(_with_recorded, inputs, ICU_LEAD_HOURS)
        .keep(~(in_icu & (as_needed | pl.col("infused"))), "as needed or a drip, in the ICU")
        .pipe(_with_next_charted, charted)
        .keep(
            ~(in_icu & (pl.col("next_charted") - _TIME <= DAY)).fill_null(False),
            "also in inputevents",
        )
        .add(amount=pl.when(~as_needed).then("amount"), unit=pl.when(~as_needed).then("unit"))
        .keep(pl.struct(DOSE).is_first_distinct(), "a repeat, or another step of one sliding scale")
        .note("as needed, so with no dose", as_needed & ~pl.col("infused"))
    )


def _with_recorded(orders: Funnel, records: pl.DataFrame, lead_hours: float) -> Funnel:
    """Add `recorded`: the order starts just before a record, or between two within a day.

    Discharge counts as a last record. Otherwise an order would foretell the end of the stay.
    """
    rows = orders.rows.sort("time")
    times = records.select("subject_id", "time").unique().sort("time")
    for side in ("backward", "forward"):
        rows = rows.join_asof(
            times.with_columns(_TIME.alias(side)),
            on="time",
            by="subject_id",
            strategy=side,
            check_sortedness=False,
        )
    soon = pl.col("forward") - _TIME <= lead_hours
    between = pl.coalesce("forward", "discharge") - pl.col("backward") <= DAY
    recorded = (soon | between).fill_null(False)
    return orders.then(rows.with_columns(recorded=recorded).drop("backward", "forward"))


def _with_next_charted(orders: Funnel, charted: pl.DataFrame) -> Funnel:
    """Add `next_charted`: when the ICU first gave the drug, by a route that fits the order."""
    doses = charted.filter(~pl.col("infused"))
    fitting = pl.concat([doses.filter("enteral"), charted.with_columns(enteral=False)])
    keys = [*_SAME_DRUG, "enteral"]
    # An urgent dose may be charted before its order is.
    times = fitting.select(*keys, time=_TIME + SAME_DOSE_HOURS, next_charted="time").sort("time")
    return orders.then(
        orders.rows.sort("time").join_asof(
            times, on="time", by=keys, strategy="forward", check_sortedness=False
        )
    )
