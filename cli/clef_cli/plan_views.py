"""What `edit` and `risk` print about protocols."""

from typing import TYPE_CHECKING

from clef_cli.console import Figure, percent, print_table, significant

if TYPE_CHECKING:
    import polars as pl

    from clef.inference.usage import PlanUsage


def print_usage(usage: "PlanUsage") -> None:
    """Only where there is a rule, as a fixed plan's doses are plain from its name."""
    if not any(len(each.checks.time) for each in usage.plans.values()):
        return
    rows = usage.summary.select("plan", "edit", "treated", "doses", "amount", "unit").rows()
    print_table(
        "Doses used, for the average subject",
        ["plan", "any dose", "doses", "amount", "unit"],
        (
            (
                plan if plan == edit else f"{plan}: {edit}",
                Figure("all") if any_dose == 1 else percent(any_dose),
                *map(significant, sums),
                unit,
            )
            for plan, edit, any_dose, *sums, unit in rows
        ),
    )


def print_time_in_range(table: "pl.DataFrame") -> None:
    for (name,), rows in table.group_by("range", maintain_order=True):
        shares = [("factual", rows["factual"][0]), *rows["plan", "edited"].rows()]
        print_table(
            f"Time in range: {name}",
            ["plan", "share of the queries"],
            ((plan, percent(share)) for plan, share in shares),
        )
