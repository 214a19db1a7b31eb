"""A question's tables are checked against the run, and read in its units."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef
from clef import limits

GLUCOSE = pl.col("variable") == "glucose"
MG_A_DL = 18.016  # of glucose, in 1 mmol/L


def with_units(ward, glucose="mg/dL", per=1.0, insulin="units"):
    events = ward.events.with_columns(
        value=pl.when(GLUCOSE).then(pl.col("value") / per).otherwise("value"),
        unit=pl.when(GLUCOSE).then(pl.lit(glucose)),
    )
    conditions = ward.conditions.with_columns(unit=pl.lit(insulin))
    return {"events": events, "conditions": conditions, "subjects": ward.subjects}


@pytest.fixture(scope="module")
def run(ward, prepare, tmp_path_factory):
    folder = tmp_path_factory.mktemp("units")
    return clef.fit(prepare(folder, **with_units(ward)), out=folder / "run", max_steps=20)


def test_another_unit_gives_the_same_forecast_in_the_runs_unit_with_a_caution(run, ward):
    usual = run.predict(at="+2", **with_units(ward))
    other = run.predict(at="+2", **with_units(ward, "mmol/L", MG_A_DL))
    assert_frame_equal(other.table, usual.table, rel_tol=2e-3, abs_tol=2e-3)
    assert set(other.table["variable", "unit"].rows()) >= {("glucose", "mg/dL"), ("marker", None)}
    assert "Converted 'glucose' to mg/dL" in other.cautions[0] and not usual.cautions


def test_a_unit_that_cannot_be_converted_is_refused(run, ward):
    with pytest.raises(clef.ClefError, match=r"'glucose'.*convert mmHg to mg/dL"):
        run.predict(at="+2", **with_units(ward, "mmHg"))


def test_another_dataset_is_scored_and_forecast_in_the_runs_units(run, ward, prepare, tmp_path):
    other = prepare(tmp_path, **with_units(ward, "mmol/L", MG_A_DL, insulin="units/kg"))
    scores = run.evaluate(data=other)
    assert scores.summary["mae"][0] == pytest.approx(run.evaluate().summary["mae"][0], rel=2e-3)
    assert "Converted 'glucose' from mmol/L" in scores.cautions[0]
    assert "counts as one usual dose" in scores.cautions[1]
    run.predict_dataset(other, "+2", tmp_path / "forecasts.csv")
    assert pl.read_csv(tmp_path / "forecasts.csv").filter(GLUCOSE)["value"].min() > 50


def test_units_are_shown_in_tables_and_on_axes(run, ward):
    edited = run.edit(at="+2", give="insulin", only="glucose", **with_units(ward))
    assert edited.summary.filter(GLUCOSE)["unit"].item() == "mg/dL"
    effects = run.effects("insulin", "glucose")
    assert set(effects.table["variable_unit"]) == {"mg/dL"}
    for figure in (edited.plot(), edited.plot(subject=3), effects.plot()):
        assert any("mg/dL" in axes.get_ylabel() for axes in figure.axes)


@pytest.mark.parametrize(
    ("table", "change", "caution"),
    [
        ("conditions", pl.col("value") * 100, "where the usual is 10 units"),
        ("subjects", pl.col("sex").replace({"f": "woman"}), "'sex' is treated as unknown: woman"),
        ("events", pl.col("time") + 100, "120 of 120 queries have no measurement before them"),
        ("events", pl.col("variable").replace({"marker": "smoking"}), "Left out smoking"),
    ],
)
def test_what_the_run_cannot_use_as_given_gets_a_caution(run, ward, table, change, caution):
    tables = with_units(ward)
    tables[table] = tables[table].with_columns(change)
    assert any(caution in text for text in run.predict(at=[20], **tables).cautions)


def test_ids_that_lost_their_zeros_still_find_their_conditions_and_queries(run, ward):
    tables, queries = with_units(ward), pl.DataFrame({"subject_id": [7, 12], "time": 30})
    expected = run.predict(at=queries, **tables).table["value"]
    padded = pl.col("subject_id").cast(pl.String).str.zfill(4)
    found = run.predict(at=queries, **tables | {"events": tables["events"].with_columns(padded)})
    assert found.table["value"].to_list() == expected.to_list()


def test_leaving_out_the_conditions_is_remarked_on(run, ward, caplog):
    run.predict(at="+2", **with_units(ward))
    assert "--conditions" not in caplog.text
    run.predict(ward.events, "+2", subjects=ward.subjects)
    assert "--conditions" in caplog.text


def test_evaluate_gives_the_cautions_of_predict(run, ward, prepare, tmp_path):
    slips = ward.events.with_columns(pl.col("value") * (1 + 999 * (pl.col("time") == 0) * GLUCOSE))
    scores = run.evaluate(data=prepare(tmp_path, events=slips))
    assert any("values of glucose lie far outside" in text for text in scores.to_json()["cautions"])


def test_a_result_too_large_for_memory_is_refused_at_once():
    limits.require_memory(1000, 20, arms=2)
    with pytest.raises(clef.ClefError, match="GB of memory"):
        limits.require_memory(10**7, 20, arms=10**4)
