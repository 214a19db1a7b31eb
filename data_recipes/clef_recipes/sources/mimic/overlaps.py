"""Counting a dose once where MIMIC-IV records it several times.

Each table here holds whole admissions. Besides DOSE, rows have an `order` and say whether they
may be `enteral`. Times are in hours.
"""

from functools import partial

import polars as pl

from clef.tables.summary import Summary, drop_unless, note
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


def drop_double_records(
    summary: Summary, scanned: pl.DataFrame, charted: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The doses of emar and of inputevents, each in one of the two."""

    def keep(table: str, doses: pl.DataFrame, wanted: pl.Expr, reason: str) -> pl.DataFrame:
        return summary.apply_at_once(table, doses, lambda rows: drop_unless(rows, wanted, reason))

    first = pl.struct(*DOSE, "order").is_first_distinct() | pl.col("order").is_null()
    scanned = keep("emar", scanned, first, "scanned twice")
    scanned = summary.apply_at_once("emar", scanned, partial(_drop_charted_drips, charted=charted))
    scanned, charted = _numbered(scanned), _numbered(charted)
    changed = ~_row_in(_at_same_rate(charted))
    charted = keep("inputevents", charted, changed, "an infusion running on at the same rate")
    pairs = _pairs(scanned, charted)
    # The ICU's amount is what was given, and emar's only what was ordered.
    from_icu, from_emar = pairs.filter("measured"), pairs.filter(~pl.col("measured"))
    return (
        keep("emar", scanned, ~_row_in(from_icu["row"]), "also in inputevents"),
        keep("inputevents", charted, ~_row_in(from_emar["other_row"]), "also in emar"),
    )


def _numbered(doses: pl.DataFrame) -> pl.DataFrame:
    """Add `row`, in an order that does not depend on that of the files."""
    return doses.sort(*DOSE, "enteral").with_row_index("row")


def _row_in(rows: pl.Series) -> pl.Expr:
    return pl.col("row").is_in(rows.implode())


def _at_same_rate(charted: pl.DataFrame) -> pl.Series:
    """A drip gets a new row with each bag, though nothing changes for the patient."""
    keys, infusions = ["subject_id", "name", "unit"], charted.filter("infused")
    ended = infusions.filter(pl.col("end") > _TIME).select(
        *keys, in_seconds("end"), before="amount"
    )
    same = (pl.col("amount") / pl.col("before") - 1).abs() <= SAME_RATE
    following = infusions.with_columns(in_seconds("time")).join(ended, [*keys, "seconds"])
    return following.filter(same)["row"]


def _drop_charted_drips(scanned: pl.LazyFrame, charted: pl.DataFrame) -> pl.LazyFrame:
    """emar notes a drip's start and new bags. The ICU has the same drip, with its rate."""
    until = pl.coalesce("end", "time").cum_max().over(_SAME_DRUG)
    running = (
        charted.filter("infused")
        .sort("time")
        .select(*_SAME_DRUG, time=_TIME - SAME_DOSE_HOURS, until=until + SAME_DOSE_HOURS)
    )
    # Some drips are ordered by the plain route IV, and would pass for a dose of the whole bag.
    hung = pl.col("infused") | pl.col("status").str.contains("(?i)started")
    repeated = (hung & (pl.col("until") >= _TIME)).fill_null(False)
    return (
        scanned.sort("time")
        .join_asof(running.lazy(), on="time", by=_SAME_DRUG, check_sortedness=False)
        .pipe(drop_unless, ~repeated, "also in inputevents")
    )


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


def drop_recorded_orders(
    summary: Summary,
    ordered: pl.DataFrame,
    charted: pl.DataFrame,
    *,
    emar: pl.DataFrame,
    inputs: pl.DataFrame,
) -> pl.DataFrame:
    """Keep the orders whose doses no other table would have recorded.

    `emar` and `inputs` are all the rows of those tables, which show when each was in use.
    """
    first_due = emar.drop_nulls("order").group_by("subject_id", "order").agg(due=_TIME.min())
    recorded, as_needed, infused = pl.col("recorded"), pl.col("as_needed"), pl.col("infused")
    in_emar = (pl.col("due") - _TIME <= DAY).fill_null(False)
    charted_soon = (recorded & (pl.col("next_charted") - _TIME <= DAY)).fill_null(False)

    def drop_in_emar(orders: pl.LazyFrame) -> pl.LazyFrame:
        return (
            orders.pipe(drop_unless, ~pl.col("withdrawn"), "stopped before it began")
            .join(first_due.lazy(), ["subject_id", "order"], "left")
            .pipe(_add_recorded, emar, EMAR_LEAD_HOURS)
            .pipe(drop_unless, ~(recorded | in_emar), "emar covers the time")
        )

    def drop_in_icu(orders: pl.LazyFrame) -> pl.LazyFrame:
        left_to_icu = recorded & (as_needed | infused)
        return (
            orders.pipe(_add_recorded, inputs, ICU_LEAD_HOURS)
            .pipe(drop_unless, ~left_to_icu, "as needed or a drip, in the ICU")
            .pipe(_add_next_charted, charted)
            .pipe(drop_unless, ~charted_soon, "also in inputevents")
        )

    def drop_repeats(orders: pl.LazyFrame) -> pl.LazyFrame:
        first = pl.struct(DOSE).is_first_distinct()
        return (
            orders.with_columns(pl.when(~as_needed).then(pl.col("amount", "unit")))
            .pipe(drop_unless, first, "a repeat, or another step of one sliding scale")
            .pipe(note, as_needed & ~infused, "as needed, so with no dose")
        )

    return summary.apply_at_once("prescriptions", ordered, drop_in_emar, drop_in_icu, drop_repeats)


def _add_recorded(orders: pl.LazyFrame, records: pl.DataFrame, lead_hours: float) -> pl.LazyFrame:
    """Add `recorded`: the order starts just before a record, or between two within a day.

    Discharge counts as a last record. Otherwise an order would foretell the end of the stay.
    """
    rows = orders.sort("time")
    times = records.select("subject_id", "time").unique().sort("time")
    for side in ("backward", "forward"):
        rows = rows.join_asof(
            times.lazy().with_columns(_TIME.alias(side)),
            on="time",
            by="subject_id",
            strategy=side,
            check_sortedness=False,
        )
    soon = pl.col("forward") - _TIME <= lead_hours
    between = pl.coalesce("forward", "discharge") - pl.col("backward") <= DAY
    recorded = (soon | between).fill_null(False)
    return rows.with_columns(recorded=recorded).drop("backward", "forward")


def _add_next_charted(orders: pl.LazyFrame, charted: pl.DataFrame) -> pl.LazyFrame:
    """Add `next_charted`: when the ICU first gave the drug, by a route that fits the order."""
    doses = charted.filter(~pl.col("infused"))
    fitting = pl.concat([doses.filter("enteral"), charted.with_columns(enteral=False)])
    keys = [*_SAME_DRUG, "enteral"]
    # An urgent dose may be charted before its order is.
    times = fitting.select(*keys, time=_TIME + SAME_DOSE_HOURS, next_charted="time").sort("time")
    return orders.sort("time").join_asof(
        times.lazy(), on="time", by=keys, strategy="forward", check_sortedness=False
    )
