"""Does `clef effects` find textbook drug effects in the MIMIC-IV demo, and no others?"""

from clef.effects.table import INDICATION_NOTE
from harness import formats
from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace

TEXTBOOK = [
    ("potassium chloride", "potassium", "raises"),
    ("magnesium sulfate", "magnesium", "raises"),
    ("calcium gluconate", "calcium", "raises"),
    ("packed red blood cells", "hemoglobin", "raises"),
    ("platelets", "platelets", "raises"),
    ("neutra phos", "phosphate", "raises"),
    ("furosemide", "chloride", "lowers"),
]
NEGATIVE_CONTROLS = [
    "docusate",
    "senna",
    "ondansetron",
    "pantoprazole",
    "famotidine",
    "acetaminophen",
    "atorvastatin",
    "oxycodone",
]
HOURS_ON = 11  # the usual time from a dose to the next result


def measure(work: Workspace) -> Records:
    """A record for each textbook effect and for insulin, then one for all negative controls."""
    run = work.fit(work.cohort("mimic-iv-demo"))
    for drug, lab, expected in [*TEXTBOOK, ("insulin", "glucose", None)]:
        row = run.effects(f"drug//{drug}", lab, HOURS_ON).table.row(0, named=True)
        yield row | {"expected": expected, "flagged": row["note"] == INDICATION_NOTE}
    verdicts = run.effects([f"drug//{drug}" for drug in NEGATIVE_CONTROLS], at=HOURS_ON).table[
        "verdict"
    ]
    yield {"pairs": len(verdicts), "detected": verdicts.is_in(["raises", "lowers"]).sum()}


def show(records: list[dict]) -> Lines:
    for record in records[:-1]:
        yield {
            "Drug": record["code"].removeprefix("drug//"),
            "Usual dose": f"{record['dose']:g} {record['unit']}",
            "Lab": record["variable"],
            "Treated patients": record["treated"],
            "Unadjusted": f"{record['crude']:.3g}",
            "Estimate (95% interval)": formats.with_interval(record, "estimate"),
            "Verdict": record["verdict"] + ", flagged" * record["flagged"],
            "Textbook": record["expected"] or "lowers",
        }


def show_totals(records: list[dict]) -> Lines:
    known, controls = [r for r in records[:-1] if r["expected"]], records[-1]
    right = sum(record["verdict"] == record["expected"] for record in known)
    yield {
        "Textbook effects detected": f"{right} of {len(known)}",
        "Negative controls detected": f"{controls['detected']} of {controls['pairs']}",
        "Met": right >= 6 and controls["detected"] <= 0.1 * controls["pairs"],
    }


ROWS = {"mimic-effects": Row(measure, needs=Need.REAL_DATA)}
TARGET = Target(
    "Textbook effects in MIMIC-IV", "6 of 7 detected, and at most 10% of the negative controls"
)
TABLES = {"mimic-effects": Table(ROWS, show), "mimic-totals": Table(ROWS, show_totals, TARGET)}
