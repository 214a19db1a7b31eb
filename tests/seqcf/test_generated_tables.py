"""Generated tables get the audit that a count by hand gives, or a message: never a traceback."""

import csv
import io
import json
from contextlib import suppress
from datetime import date, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from clef import seqcf
from clef.errors import ClefError
from clef_cli.main import app

CHRONIC = ["E11", "I10", "N18"]
TREATED_BY = {
    "Glucose_H": ["Insulin"],
    "Creatinine_H": ["Lisinopril", "LoopDiuretic"],
    "Troponin_H": [],
}
CONCEPTS = [*CHRONIC, *TREATED_BY, "Insulin", "Lisinopril", "LoopDiuretic", "Cough"]
FEATURES = [f"{concept}_{period}" for concept in CONCEPTS for period in ("history", "past", "last")]
SPELLINGS = [("0", "1"), ("False", "True"), ("no", "YES"), ("0.0", "1.0"), (" N", " y")]
IDS = [str, "{:05}".format, "P-{}".format, '=A{}, "é"'.format]
seeded = settings(max_examples=80, derandomize=True, deadline=None, database=None)


@st.composite
def cohorts(draw):
    """A list of patients, each a dict of 0 and 1 for the same features."""
    names = draw(st.lists(st.sampled_from(FEATURES), min_size=1, max_size=3, unique=True))
    names = list(dict.fromkeys(names + draw(st.permutations(FEATURES))[: draw(st.integers(0, 30))]))
    rng = draw(st.randoms(use_true_random=True))
    return [{name: rng.randrange(2) for name in names} for _ in range(draw(st.integers(1, 12)))]


def by_hand(patients):
    columns = patients[0].keys()
    chronic = [c for c in CHRONIC if {f"{c}_history", f"{c}_last"} <= columns]
    labs = {
        lab: recorded
        for lab, drugs in TREATED_BY.items()
        for recorded in [[f"{d}_history" for d in drugs if f"{d}_history" in columns]]
        if f"{lab}_last" in columns and (recorded or not drugs)
    }
    if not (chronic or labs):
        return None
    first = [any(p[f"{c}_history"] and p[f"{c}_last"] for c in chronic) for p in patients]
    second = [
        any(p[f"{lab}_last"] and not any(map(p.get, drugs)) for lab, drugs in labs.items())
        for p in patients
    ]
    return {
        "P1": sum(first) if chronic else None,
        "P2": sum(second) if labs else None,
        "either": sum(map(max, first, second)),
    }


def as_text(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def audit(file):
    """The command's JSON, or None for a refusal. Any other error escapes."""
    with suppress(ClefError):
        line = ["seqcf", "audit", str(file), "--json"]
        return json.loads(CliRunner().invoke(app, line, catch_exceptions=False).stdout)


@seeded
@given(cohorts(), st.data())
def test_a_cohort_however_saved_gets_the_count_by_hand(tmp_path_factory, patients, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    header = one_of(str, str.upper, str.lower, " {} ".format, lambda name: name.replace("_", " "))
    words, name_of = {name: one_of(*SPELLINGS) for name in patients[0]}, one_of(*IDS)
    rows = [[header(name) for name in ("patient_id", "age", *words)]] + [
        [name_of(n), one_of("", "61", "NA"), *(words[name][bit] for name, bit in patient.items())]
        for n, patient in enumerate(patients)
    ]
    text = as_text(
        one_of([], [["Cohort export"], []]) + rows + one_of([], [[]]),
        delimiter=one_of(",", ";", "\t"),
        lineterminator=one_of("\n", "\r\n"),
        quoting=one_of(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    )
    file = tmp_path_factory.getbasetemp() / "generated.csv"
    file.write_bytes(text.encode(one_of("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    found = audit(file)
    assert (found and found["violations"]) == by_hand(patients)
    assert not found or found["patients"] == len(patients)


@seeded
@given(cohorts(), st.data())
def test_a_cell_that_is_not_0_or_1_is_refused_by_column(patients, data):
    column = data.draw(st.sampled_from([*patients[0]]).filter(lambda name: "Cough" not in name))
    wrong = data.draw(st.sampled_from([None, 2, -1, 0.5, 256, float("nan"), float("inf")]))
    table = pl.DataFrame(patients).with_row_index("patient_id")
    spoiled = pl.when(patient_id=len(patients) - 1).then(pl.lit(wrong)).otherwise(column)
    kind = data.draw(st.sampled_from([pl.Float64, pl.String]))
    with pytest.raises(ClefError, match=f"{column}.*data row {len(patients)} "):
        seqcf.audit(table.with_columns(spoiled.cast(kind).alias(column)))


KNOWN_NAMES = ["patient_id", "Patient ID", "subject_id", "outcome", "Outcome", "E11_history", "age"]
ODD_NAMES = ["E11_last", "e11 last", "Troponin_H_last", "x_history", "_last", "*", "^a$", "^x_last"]
NAMES = st.sampled_from(KNOWN_NAMES + ODD_NAMES) | st.text(max_size=4)
COLUMN_KINDS = [
    st.integers(0, 1),
    st.integers(-(2**63), 2**63 - 1),
    st.booleans(),
    st.floats(),
    st.text(max_size=4),
    st.sampled_from(["0", "1", "yes", "NA", "1,5", "1.234", "2020-01-01", ">89", '"', "\n"]),
    st.dates(date(1900, 1, 1)),
    st.datetimes(),
    st.times(),
    st.timedeltas(timedelta(0), timedelta(9)),
    st.decimals(0, 2, places=1),
    st.binary(max_size=2),
    st.lists(st.integers(0, 1), max_size=2),
    st.none(),
]


@st.composite
def jumbles(draw):
    """Columns of any name and type, often beside those that an audit needs."""
    rows = draw(st.integers(0, 4))
    columns = {"patient_id": list(range(rows)), "Troponin_H_last": [1] * rows}
    for name in draw(st.lists(NAMES, max_size=4)):
        cells = draw(st.sampled_from(COLUMN_KINDS))
        cells = cells | st.none() if draw(st.booleans()) else cells
        columns[name] = draw(st.lists(cells, min_size=rows, max_size=rows))
    return dict(list(columns.items())[draw(st.sampled_from([0, 0, 0, 1, 2])) :])


@settings(seeded, max_examples=200)
@given(jumbles(), st.sampled_from([".parquet", ".csv"]))
def test_any_table_is_audited_whole_or_refused(tmp_path_factory, columns, suffix):
    file = tmp_path_factory.getbasetemp() / f"jumble{suffix}"
    if suffix == ".parquet":
        pl.DataFrame(columns).write_parquet(file)
    else:
        text = as_text([[*columns], *zip(*columns.values(), strict=True)])
        file.write_text(text, encoding="utf-8", newline="")
    if (found := audit(file)) and suffix == ".parquet":
        assert found["patients"] == len(next(iter(columns.values())))


@seeded
@given(st.binary(max_size=60), st.sampled_from([".csv", ".csv.gz", ".xlsx", ".parquet"]))
def test_a_file_that_is_no_table_is_refused(tmp_path_factory, content, suffix):
    (file := tmp_path_factory.getbasetemp() / f"noise{suffix}").write_bytes(content)
    assert audit(file) is None
