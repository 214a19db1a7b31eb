"""`clef predict` and `clef edit`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from clef.errors import ClefError
from clef_cli import question_options as shared
from clef_cli.console import notes, print_json, print_table, print_units, significant
from clef_cli.plan_views import print_time_in_range, print_usage

if TYPE_CHECKING:
    from clef.inference.results import Edited

app = typer.Typer()
MOST_ROWS = 30
_DIGITS = {"factual": 4, "edited": 4, "difference": 3, "lower": 3, "upper": 3}


@app.command()
def predict(
    run: shared.RunFolder,
    events: Annotated[
        Path, Argument(help="The subjects' measurements, cells as .h5ad, or a prepared dataset.")
    ],
    at: shared.At,
    out: shared.Out,
    conditions: shared.Conditions = None,
    subjects: shared.Subjects = None,
    codes: shared.Codes = None,
    samples: Annotated[
        int | None,
        Option(help="Write this many possible futures of each subject, in place of the summary."),
    ] = None,
    seed: shared.Seed = 0,
    plot: shared.Plot = None,
) -> None:
    """Forecast every variable at the queries: its median, its mean and a 90% interval."""
    import clef
    from clef.outputs import kind_of

    shared.check_outputs(out, plot, [run, events, conditions, subjects, codes, *at], ".h5ad")
    loaded = clef.Run.load(run).with_codes(codes)
    if kind_of(events) != "dataset":
        result = loaded.predict(
            events,
            _queries(at),
            conditions=conditions,
            subjects=subjects,
            samples=samples,
            seed=seed,
        )
        shared.write(result, out, plot, result.plot_paths if result.request.cells else None)
    elif conditions or subjects or plot:
        raise ClefError(
            f"{events} is a dataset, which holds its own conditions and subjects and is not "
            "plotted. Leave out --conditions, --subjects and --plot."
        )
    else:
        count = loaded.predict_dataset(events, _queries(at), out, samples=samples, seed=seed)
        notes.print(f"Wrote {count:,} rows to {out}")


@app.command()
def edit(
    run: shared.RunFolder,
    events: shared.Events,
    at: shared.At,
    out: shared.Out,
    conditions: shared.Conditions = None,
    subjects: shared.Subjects = None,
    codes: shared.Codes = None,
    give: shared.Give = None,
    withhold: shared.Withhold = None,
    scale: shared.Scale = None,
    hold: shared.Hold = None,
    rule: shared.Rule = None,
    plan: shared.Plan = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="VARIABLE=LOW..HIGH", help="Report the time in this range under each plan."),
    ] = None,
    only: shared.Only = None,
    rollout: shared.Rollout = False,
    seed: shared.Seed = 0,
    plot: shared.Plot = None,
    by: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="For cells, draw a shift for each level of this column of obs."
        ),
    ] = None,
    json: shared.Json = False,
) -> None:
    """Ask what if: forecast with and without a treatment, a rule, a hold or a scaled concept."""
    import clef

    shared.check_outputs(out, plot, [run, events, conditions, subjects, codes, *at], ".h5ad")
    result = (
        clef.Run.load(run)
        .with_codes(codes)
        .edit(
            events,
            _queries(at),
            conditions=conditions,
            subjects=subjects,
            give=give or (),
            withhold=withhold or (),
            scale=scale or (),
            hold=hold or (),
            rule=rule or (),
            target=target or (),
            plans=plan or (),
            only=only or (),
            rollout=rollout,
            seed=seed,
        )
    )
    shared.write(
        result, out, plot, partial(result.plot_paths, by) if by or result.request.cells else None
    )
    if json:
        tables = {"summary": result.summary, "doses": result.usage.summary}
        tables["time_in_range"] = result.time_in_range
        print_json({n: t.to_dicts() for n, t in tables.items()} | {"cautions": result.cautions})
    else:
        _print_summary(result)
        print_usage(result.usage)
        print_time_in_range(result.time_in_range)


def _queries(at: list[str]) -> str:
    return ",".join(at)


def _print_summary(result: "Edited") -> None:
    from clef.effects.verdicts import DETECTED, Verdict

    ids = result.request.ids
    for (plan,), rows in result.summary.group_by("plan", maintain_order=True):
        counts = rows["subjects"].unique().sort()
        count = " to ".join(dict.fromkeys(f"{n:,}" for n in (counts[0], counts[-1])))
        who = f"subject {ids[0]}" if len(ids) == 1 else f"means of {count} subjects"
        room = max(MOST_ROWS // len(result.arms) // rows["at"].n_unique(), 1)
        is_ranked = rows["verdict"].is_in([*DETECTED, Verdict.GUESS]).any()
        print_table(
            f"{plan}: {who}" + (", most affected first" if is_ranked else ""),
            ["variable", "at", "factual", "edited", "difference", "95% from", "to", "verdict"],
            (
                [
                    name,
                    row["at"],
                    *(significant(row[f], n) for f, n in _DIGITS.items()),
                    row["verdict"],
                ]
                for name in result.most_affected[:room]
                for row in rows.filter(variable=name).head(MOST_ROWS).iter_rows(named=True)
            ),
        )
        print_units(result.most_affected[:room], result.request.schema.units)
