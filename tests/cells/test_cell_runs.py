from dataclasses import replace

import anndata
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import clef
from clef.cells.forecaster import GeneForecaster
from clef.datasets.writing import write_dataset
from clef.features.schema import Schema
from clef.plots.style import to_svg
from clef_cli.main import app
from clef_recipes import prepare
from clef_recipes.simulators import cells

QUICK = {"members": 1, "width": 32, "layers": 1}


@pytest.fixture
def course(make_course):
    return make_course(genes=70)


@pytest.fixture(scope="module")
def run(make_course, tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    dataset = prepare("wot", make_course(genes=70), folder / "data", factors=["TFA", "TFB"])
    return clef.fit(dataset, out=folder / "run", max_steps=150, **QUICK)


@pytest.fixture(scope="module")
def simulation():
    return cells.simulate(subjects=500, genes=70, steps=8)


@pytest.fixture(scope="module")
def dense(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    dataset = write_dataset(simulation, folder / "data", source="table")
    return clef.fit(dataset, out=folder / "run", max_steps=540, **QUICK)


@pytest.fixture(scope="module")
def history(simulation):
    return simulation.events.filter(pl.col("time") <= 1, pl.col("subject_id") >= 470).collect()


def test_a_gene_at_zero_is_predicted_on_and_on_the_right_day(run, course):
    result = run.predict(course[course.obs["day"] < 2], ["+1"]).to_anndata()
    silent, times = result[:, "g8"].X[:, 0], result.obs["time"].to_numpy()
    assert np.median(silent[times == 2]) > 2  # it is about 3 from day 2 on, and 0 before
    assert np.median(silent[times == 1]) < 1


def test_cell_scores_agree_with_sums_over_the_predictions(run, recorded_up_to):
    tables, keys = run.dataset().tables("test"), ["subject_id", "time", "variable"]
    events, conditions = tables.events.collect(), tables.conditions.collect()
    told = recorded_up_to(conditions, events.filter(pl.col("time") > 0))
    forecast = run.predict(
        events.filter(time=0), [1, 2, 4], conditions=told, subjects=tables.subjects
    )
    training = run.dataset().tables("train").events.collect()
    medians = training.group_by("time", "variable").agg(median=pl.col("value").median())
    rows = forecast.table.join(events, keys, suffix="_true").join(medians, keys[1:])
    first = conditions.group_by("subject_id", variable="code").agg(given=pl.col("time").min())
    others = rows.join(first, ["subject_id", "variable"], "left").filter(
        (pl.col("given") >= pl.col("time")).fill_null(True)
    )
    found = {row[:2]: row[3] for row in run.evaluate().genes.rows()}
    assert others.height < rows.height
    for key, table, column in [
        (("all", "day's median"), rows, "median"),
        (("without the factor's own", "clef"), others, "value"),
    ]:
        assert found[key] == pytest.approx((table[column] - table["value_true"]).abs().mean(), 1e-4)


def test_cells_go_in_and_come_out_as_anndata_with_a_picture(run, course, tmp_path):
    course.obsm["X_umap"] = course.X[:, :2]
    course.write_h5ad(tmp_path / "cells.h5ad")
    out, plot = tmp_path / "edited.h5ad", tmp_path / "paths.svg"
    command = ["edit", run.path, tmp_path / "cells.h5ad", "--at", "+1", "--scale", "g2=0.5"]
    done = CliRunner().invoke(app, list(map(str, [*command, "--out", out, "--plot", plot])))
    assert done.exit_code == 0, done.exception
    edited, table = anndata.read_h5ad(out), run.edit(course, ["+1"], scale="g2=0.5").table
    assert list(edited.obs["subject_id"]) == list(course.obs_names)
    edited = edited[sorted(edited.obs_names), sorted(edited.var_names)]
    assert edited.X.ravel() == pytest.approx(table["edited"].to_numpy(), rel=1e-5)
    assert edited.layers["factual"].ravel() == pytest.approx(table["factual"].to_numpy(), rel=1e-5)
    assert "embedding 1" in plot.read_text() and "scale g2=0.5" in plot.read_text()


def test_zero_shot_mae_is_what_predict_gives_along_each_branch(dense, simulation, recorded_up_to):
    truth = simulation.counterfactuals.filter(task="zero-shot").collect()
    branches = truth.select("subject_id", "start", "plan").unique()
    events, conditions = (
        table.collect().join(branches, "subject_id")
        for table in (simulation.events, simulation.conditions)
    )
    events = events.filter(pl.col("time") <= pl.col("start")).drop("start", "plan")
    planned = pl.concat(
        [
            conditions.filter(pl.col("time") < pl.col("start")).drop("start", "plan"),
            branches.select("subject_id", time="start", code="plan"),
        ]
    )
    scores, queries = dense.evaluate().zero_shot, truth.select("subject_id", "time").unique()
    whole = pl.concat([events, truth.select(events.columns)])
    for mode, known in [("delayed", events), ("immediate", whole)]:
        rows = dense.predict(known, queries, conditions=recorded_up_to(planned, queries)).table
        rows = rows.join(truth, ["subject_id", "time", "variable"])
        expected = (rows["value"] - rows["value_right"]).abs().mean()
        score = scores.filter(task="zero-shot", mode=mode)
        assert score["predict"].item() == pytest.approx(expected, rel=1e-4)
        assert score["predict"].item() < score["last value"].item()


def test_a_factor_never_trained_on_gets_its_effect_from_its_embedding(dense):
    effects = dense.evaluate().counterfactuals.effects.filter(pl.col("plan").str.ends_with("6"))
    assert np.corrcoef(effects["true"], effects["estimated"])[0, 1] > 0.5


def test_edits_of_many_genes_have_the_size_of_the_true_effects(dense):
    effects = dense.evaluate().counterfactuals.effects.filter(~pl.col("plan").str.ends_with("6"))
    true, estimated = effects["true"], effects["estimated"]
    assert true.dot(estimated) / true.dot(true) > 0.65
    assert 0.7 < true.dot(estimated) / estimated.dot(estimated) < 1.3


def test_giving_a_factor_raises_its_own_gene_and_not_its_siblings(dense, history):
    result = dense.edit(history, ["+1"], give="TFB3@+0").summary
    assert result.filter(variable="TFB3")["difference"].item() > 0.5
    assert abs(result.filter(variable="TFB4")["difference"].item()) < 0.1


def test_no_edit_lifts_a_gene_past_its_highest_training_value(dense, history):
    highest = (
        dense.dataset().tables("train").events.filter(variable="TFB3").collect()["value"].max()
    )
    table = dense.edit(history, ["+1"], give=["TFB3@+0"] * 20).table.filter(variable="TFB3")
    assert table["edited"].max() == pytest.approx(highest, rel=1e-3)


def test_cells_like_a_factors_recipients_seldom_get_a_caution_and_others_do(dense, history):
    rising = np.array(dense.variables)[dense.trained.schema.representation.correlations[:, 0] > 0]
    strange = history.with_columns(value=6.0 * pl.col("variable").is_in(rising.tolist()))

    def unlike(cells_asked):
        cautions = dense.edit(cells_asked, ["+1"], give="TFB3@+0").cautions
        return sum(int(caution.split()[0]) for caution in cautions if "unlike all" in caution)

    # A new cell now and then falls outside the range of two dozen recipients.
    assert unlike(history) <= 1 and unlike(strange) == 30


def test_a_trained_run_takes_a_new_code_by_its_vector(dense, simulation, history):
    with pytest.raises(clef.ClefError, match="vector in a file with --codes"):
        dense.edit(history, ["+2"], give="novel@+0")
    twin = simulation.extras["embeddings"].filter(code="TFB6").with_columns(code=pl.lit("novel"))
    novel = dense.with_codes(twin).edit(history, ["+2"], give="novel@+0").table["difference"]
    listed = dense.edit(history, ["+2"], give="TFB6@+0").table["difference"]
    assert novel.abs().max() > 0.05 and novel.to_numpy() == pytest.approx(listed.to_numpy())
    with pytest.raises(clef.ClefError, match="must have 12 numbers"):
        dense.with_codes(pl.DataFrame({"code": ["novel"], "x": [1.0]}))


def test_with_programmes_later_steps_and_other_cells_change_no_forecast(dense, history):
    among_all = dense.predict(history, [0.75, 3]).table.filter(subject_id=470, time=0.75)
    alone = dense.predict(history.filter(pl.col("time") < 0.75, subject_id=470), [0.75]).table
    assert dense.options.programmes
    assert alone["value"].to_numpy() == pytest.approx(among_all["value"].to_numpy(), abs=1e-4)


def test_paths_of_trajectories_are_drawn_over_principal_components(dense, history):
    picture = to_svg(dense.edit(history, ["+1", "+2"], give="TFA1@+0").plot_paths())
    assert all(text in picture for text in ("PC 1", "factual", "give TFA1@+0"))


def test_real_stem_cells_beat_their_last_value_on_cells_never_trained_on(real_data, tmp_path):
    dataset = prepare("wot", real_data / "cells-mesc", tmp_path / "data", trajectories=600)
    scores = clef.fit(dataset, out=tmp_path / "run", max_steps=100, **QUICK).evaluate()
    assert scores.summary["upper"][0] < 1


def test_a_gene_silent_in_the_first_shards_still_gets_its_scale(run, monkeypatch):
    monkeypatch.setattr("clef.features.schema.SAMPLED_VALUES", 700)
    dataset = run.dataset()
    active = dataset.shards("train")[0].load()
    silent = replace(active, values=np.zeros_like(active.values))
    schema = Schema.fit([silent, active], dataset.variables, dataset.clock, dataset.codes)
    column = dataset.variables.index("g8")
    assert np.abs(schema.scaling.to_levels(active.values)[:, column]).max() < 10


def test_the_option_selects_the_gene_model_and_the_number_of_variables_never_does(
    make_course, tmp_path, caplog
):
    few_genes = prepare("wot", make_course(genes=12), tmp_path / "few", factors=["TFA", "TFB"])
    rng = np.random.default_rng(0)
    labs = {f"lab{n}": rng.lognormal(size=200) for n in range(40)}
    table = pl.DataFrame({"subject_id": np.arange(200) // 5, "time": np.arange(200) % 5, **labs})
    many_labs = prepare("table", table, tmp_path / "many")

    def is_gene_model(dataset, **options):
        stored = clef.fit(dataset, out=tmp_path / "run", max_steps=2, **QUICK, **options)
        assert stored.options.programmes == isinstance(stored.trained.forecaster, GeneForecaster)
        return stored.options.programmes

    assert is_gene_model(few_genes) and not is_gene_model(few_genes, programmes=False)
    with caplog.at_level("INFO", "clef"):
        assert not is_gene_model(many_labs) and is_gene_model(many_labs, programmes=True)
    assert caplog.text.count("add --programmes") == 1
    gaps = prepare(
        "table",
        table.with_columns(lab2=pl.when(time=0).then(1.0)).select(
            "subject_id", "time", "lab0", "lab2"
        ),
        tmp_path / "gaps",
    )
    with pytest.raises(clef.ClefError, match=r"has 60%\. Use --no-programmes"):
        is_gene_model(gaps, programmes=True)


def test_without_an_atlas_a_held_gene_is_fed_back_and_its_targets_follow(dense, history):
    network = cells.Network.draw(70, np.random.default_rng(0))
    edited = dense.edit(history, ["+2"], hold="TFA1=4")
    names = [*cells.FACTORS, *sorted(set(dense.variables) - set(cells.FACTORS))]
    found = dict(edited.summary.select("variable", "difference").rows())
    assert set(edited.table.filter(variable="TFA1")["edited"]) == {4}
    assert np.corrcoef([found[name] for name in names[24:]], network.regulation[0, 24:])[0, 1] > 0.4
    assert set(edited.summary["verdict"]) == {"guess"} and "association" in " ".join(
        edited.cautions
    )
    with pytest.raises(clef.ClefError, match="time course"):
        dense.fates(history, fate="kind")
