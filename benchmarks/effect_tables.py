"""The lines of the tables on how right the effects are."""

from collections.abc import Iterator

from cohorts import title

Lines = Iterator[dict[str, object]]


def trials(records: list[dict]) -> Lines:
    for record in records:
        off = abs(record["difference"] - record["estimate"]) / record["error"]
        width = (record["upper"] - record["lower"]) / (2 * 1.96 * record["error"])
        yield {
            "Trial": f"`{record['trial']}`",
            "Subjects": record["subjects"],
            "Crude": f"{record['crude']:.3g}",
            "The trial's estimate (SE)": f"{record['estimate']:.3g} ({record['error']:.2g})",
            "`edit` (95% interval)": _with_interval(record, "difference"),
            "SEs apart": f"{off:.2f}",
            "Times as wide": f"{width:.2f}",
            "Met": off <= 1 and width <= 1.5,
        }


def textbook(records: list[dict]) -> Lines:
    for record in records[:-1]:
        yield {
            "Drug": record["code"].removeprefix("drug//"),
            "Usual dose": f"{record['dose']:g} {record['unit']}",
            "Lab": record["variable"],
            "Treated": record["treated"],
            "Crude": f"{record['crude']:.3g}",
            "Estimate (95% interval)": _with_interval(record, "estimate"),
            "Verdict": record["verdict"] + ", flagged" * record["flagged"],
            "Textbook": record["expected"] or "lowers",
        }


def textbook_totals(records: list[dict]) -> Lines:
    known, controls = [r for r in records[:-1] if r["expected"]], records[-1]
    right = sum(record["verdict"] == record["expected"] for record in known)
    yield {
        "Textbook effects detected": f"{right} of {len(known)}",
        "Negative controls detected": f"{controls['detected']} of {controls['pairs']}",
        "Met": right >= 6 and controls["detected"] <= 0.1 * controls["pairs"],
    }


def planted(records: list[dict]) -> Lines:
    """Only the total is judged: one cohort has too few truths to measure coverage by."""
    counts = ("truths", "unanswered", "covered", "detectable")
    total = {name: sum(record[name] for record in records) for name in counts}
    total["recovered"] = (
        sum(r["recovered"] * r["detectable"] for r in records) / total["detectable"]
    )
    for record in [*records, total]:
        coverage, is_total = record["covered"] / record["truths"], record is total
        yield {
            "Labs of": "all" if is_total else title(record["data"]),
            "Subjects": "" if is_total else f"{record['subjects']:,}",
            "Truths": record["truths"],
            "Not estimated": record["unanswered"],
            "Covered": f"{coverage:.1%}",
            "Detectable": record["detectable"],
            "Recovered": f"{record['recovered']:.0%}",
            "Met": 0.92 <= coverage <= 0.98 and 0.9 <= record["recovered"] <= 1.1
            if is_total
            else "",
        }


def glucose(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Dose of": record["code"],
            "True, at 1 to 4 hours": ", ".join(f"{value:.1f}" for value in record["true"]),
            "`edit`": ", ".join(f"{value:.1f}" for value in record["estimated"]),
            "Error": f"{record['error']:.0%}",
            "Met": record["error"] <= 0.2,
        }


def inhibitors(records: list[dict]) -> Lines:
    for record in records:
        is_judged = record["unit"] == "each arm and protein"
        yield {
            "Averaged over": record["unit"],
            "Effects": f"{record['count']:,}",
            "Slope of estimated on measured": f"{record['slope']:.2f}",
            "Of measured on estimated": f"{record['reverse slope']:.2f}",
            "Correlation": f"{record['correlation']:.2f}",
            "Met": 0.85 <= record["slope"] <= 1.15 if is_judged else "",
        }


def simulated(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Cohort": f"`{record['cohort']}`",
            "Drug": record["drug"],
            "Share of the true mean effect that `edit` recovers": f"{record['recovered']:.0%}",
            "By forecasting": f"{record['forecast']:.0%}",
            "Null drug": f"{record['null drug']:.1%}",
            "Untouched variable": f"{record['untouched']:.1%}",
            "Met": abs(record["recovered"] - 1) <= 0.1,
        }


def tumour(records: list[dict]) -> Lines:
    for record in sorted(records, key=lambda record: record["task"]):
        yield {
            "Task": record["task"],
            "Gamma": record["gamma"],
            "Clef": f"{record['clef']:.3f}",
            "Share of no change": f"{record['clef'] / record['no_change']:.2f}",
            "Bayes floor": f"{record['floor']:.3f}",
        }


def _with_interval(record: dict, name: str) -> str:
    return f"{record[name]:.3g} ({record['lower']:.3g} to {record['upper']:.3g})"
