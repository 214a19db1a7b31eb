"""`clef risk`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from clef_cli import question_options as shared
from clef_cli.console import percent, print_json, print_table
from clef_cli.plan_views import print_usage

if TYPE_CHECKING:
    from clef.inference.risks import Risk

app = typer.Typer()
MOST_ROWS = 40
_HEADINGS = {
    "chance": "chance then",
    "chance_so_far": "by then",
    "factual_chance": "factual, then",
    "edited_chance": "edited, then",
    "factual_chance_so_far": "factual, by then",
    "edited_chance_so_far": "edited, by then",
}


@app.command()
def risk(
    run: shared.RunFolder,
    events: shared.Events,
    event: Annotated[
        list[str],
        Option(
            "--event",
            metavar="EVENT",
            help="Such as 'potassium<3.5' or 'creatinine>=last+0.3'. Join comparisons with and "
            "or or. Repeat the option for more events.",
        ),
    ],
    at: shared.At,
    out: Annotated[Path, Option(help="The table to write: .csv, .tsv or .parquet.")],
    conditions: shared.Conditions = None,
    subjects: shared.Subjects = None,
    codes: shared.Codes = None,
    give: shared.Give = None,
    withhold: shared.Withhold = None,
    scale: shared.Scale = None,
    hold: shared.Hold = None,
    rule: shared.Rule = None,
    plan: shared.Plan = None,
    only: shared.Only = None,
    rollout: shared.Rollout = False,
    seed: shared.Seed = 0,
    plot: shared.Plot = None,
    json: shared.Json = False,
) -> None:
    """Give the chance of any event at each query and by then, with or without edits."""
    import clef

    shared.check_outputs(out, plot, [run, events, conditions, subjects, codes, *at])
    loaded = clef.Run.load(run).with_codes(codes)
    edits = {"give": give, "withhold": withhold, "scale": scale, "hold": hold}
    edits |= {"rule": rule, "plans": plan}
    result = loaded.risk(
        events,
        ",".join(at),
        event=event,
        conditions=conditions,
        subjects=subjects,
        only=only or (),
        rollout=rollout,
        seed=seed,
        **{name: given or () for name, given in edits.items()},
    )
    shared.write(result, out, plot)
    if json:
        tables = {"summary": result.summary, "doses": result.usage.summary}
        print_json({n: t.to_dicts() for n, t in tables.items()} | {"cautions": result.cautions})
    else:
        _print_summary(result)
        print_usage(result.usage)


def _print_summary(result: "Risk") -> None:
    ids, summary = result.request.ids, result.summary
    who = f"subject {ids[0]}" if len(ids) == 1 else f"means of {len(ids):,} subjects"
    chances = [name for name in _HEADINGS if name in summary]
    for plan in result.arms or ["Chances"]:
        rows = (summary.filter(plan=plan) if result.arms else summary).head(MOST_ROWS)
        print_table(
            f"{plan}: {who}",
            ["event", "at", *(_HEADINGS[name] for name in chances)],
            (
                (event, at, *map(percent, rest))
                for event, at, *rest in rows["event", "at", *chances].rows()
            ),
        )
