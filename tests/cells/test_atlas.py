"""What-ifs on time courses whose answers are known by construction."""

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from anndata import AnnData
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import clef
from clef.cells.atlas import Atlas
from clef.cells.atlas_effects import atlas_effects
from clef.effects.verdicts import margins
from clef.plots.style import to_svg
from clef_cli.main import app
from clef_recipes import prepare
from clef_recipes.sources import wot

pytestmark = pytest.mark.xdist_group("atlas")
QUICK = {"members": 1, "width": 16, "layers": 1, "max_steps": 2}
GENES = ["TFA", "TFB", "markerA", "markerB", "clock", *(f"idle{n}" for n in range(27))]


def sequence(rng, genotype="wild type", cells_a_day=120, share_a=0.5):
    """Counts over days 0 to 3. A factor rises on day 1, and its fate's marker from day 2."""
    day = np.repeat(np.arange(4), cells_a_day)
    is_a = rng.random(len(day)) < share_a
    rates = np.ones((len(day), len(GENES))) * 0.5
    rates[:, 0], rates[:, 1] = 20 * (day > 0) * is_a, 20 * (day > 0) * ~is_a
    rates[:, 2], rates[:, 3] = 30 * (day > 1) * is_a, 30 * (day > 1) * ~is_a
    rates[:, 4] = 10 + 20 * day
    fate = np.where(is_a, "A", "B/other")
    obs = pd.DataFrame({"day": day, "genotype": genotype, "fate": fate, "clone": fate})
    obs = obs.rename(index=f"{genotype} {{}}".format)
    var = pd.DataFrame({"is_marker": [name.startswith("marker") for name in GENES]}, GENES)
    return AnnData(rng.poisson(rates).astype(np.float32), obs, var)


@pytest.fixture(scope="module")
def cells():
    data = sequence(np.random.default_rng(0))
    data.obsm["X_umap"], data.uns["fate_colors"] = np.log1p(data.X[:, :2]), ["red", "blue"]
    return data


@pytest.fixture(scope="module")
def screen(cells):
    rng = np.random.default_rng(1)
    arms = [sequence(rng, "TFA KO", share_a=0.1), sequence(rng, "sham")]
    return anndata.concat([cells, *arms])


def fitted(data, folder, **options):
    dataset = prepare("wot", data, folder / "data", trajectories=300, **options)
    return clef.fit(dataset, out=folder / "run", **QUICK)


@pytest.fixture(scope="module")
def run(cells, tmp_path_factory):
    factors = [gene for gene in GENES if gene.startswith(("TF", "idle"))]
    return fitted(cells, tmp_path_factory.mktemp("branches"), factors=factors)


@pytest.fixture(scope="module")
def experiments(screen, tmp_path_factory):
    return fitted(screen, tmp_path_factory.mktemp("experiments"))


def on(data, day, genotype="wild type"):
    return data[(data.obs["day"] == day) & (data.obs["genotype"] == genotype)]


def row(table, **wanted):
    return table.filter(**wanted).row(0, named=True)


def test_a_knock_out_given_to_the_first_cells_gives_its_arms_change(experiments, screen):
    edited = experiments.edit(on(screen, 0), [3], give="TFA KO")
    treated, control = (on(screen, 3, arm).to_df() for arm in ("TFA KO", "wild type"))
    change, found = treated.mean() - control.mean(), edited.summary
    assert found["difference"].to_numpy() == pytest.approx(change[found["variable"]], abs=1e-3)
    marker = row(found, variable="markerA")
    welch = 1.98 * np.sqrt((treated["markerA"].var() + control["markerA"].var()) / 120)
    assert marker["verdict"] == "lowers"
    assert marker["upper"] - marker["difference"] == pytest.approx(welch, rel=0.3)
    assert "'TFA KO' (360 cells): an experiment" in edited.cautions[0]
    effect = row(experiments.effects("TFA KO", "markerA", [3]).table, at=3)
    assert (effect["estimate"], effect["treated"]) == (pytest.approx(change["markerA"], 1e-3), 120)


def test_intervals_of_an_experiment_that_does_nothing_hold_zero():
    rng, holds = np.random.default_rng(2), []
    for _ in range(12):
        data = anndata.concat([sequence(rng, arm, 40) for arm in ("wild type", "sham")])
        atlas = Atlas.read(wot.recipe(data, trajectories=12).extras.get)
        [found] = atlas_effects(atlas, ["sham"]).responses(0)
        holds.append(np.abs(found.coefficients) <= margins(found.scale, found.degrees[:, None]))
    assert 0.93 < np.mean(holds) < 0.985


def test_a_cell_stays_in_its_own_arm_and_two_experiments_are_not_mixed(experiments, screen):
    knocked_out = on(screen, 0, "TFA KO")
    fates = experiments.fates(screen, fate="fate").table.filter(fate="A")
    own = fates.filter(pl.col("subject_id").is_in(list(knocked_out.obs_names)))
    assert own["chance"].mean() == pytest.approx(0.1, abs=0.06)
    both = experiments.edit(on(screen, 0), [3], give=["sham", "TFA KO"])
    assert set(both.summary["verdict"]) == {"cannot be estimated"}
    assert "no cells had both 'sham' and 'TFA KO'" in " ".join(both.cautions)


def test_cells_already_in_an_arm_do_not_dilute_its_effect(experiments, screen):
    everyone, wild = (
        experiments.edit(asked, [3], give="TFA KO")
        for asked in (screen[screen.obs["day"] == 0], on(screen, 0))
    )
    assert_frame_equal(everyone.summary, wild.summary, rel_tol=1e-4, abs_tol=1e-5)
    risk = experiments.risk(screen[screen.obs["day"] == 0], [3], event="markerA>5", give="TFA KO")
    assert risk.summary["subjects", "edited_chance"].row(0) == (120, pytest.approx(0.1, abs=0.06))
    assert "240 of 360 queries cannot be estimated" in " ".join(everyone.cautions)


def test_an_arm_is_compared_only_where_it_was_measured_like_the_control(screen, tmp_path):
    day, genotype = screen.obs["day"], screen.obs["genotype"]
    patchy = screen[~((genotype == "sham") & (day > 1)) & ~((genotype == "TFA KO") & (day < 3))]
    run = fitted(patchy, tmp_path)
    summary = run.edit(on(screen, 0), [1, 2, 3], plans=["give sham", "give TFA KO"]).summary
    known = summary.drop_nulls("difference").select("plan", "at").unique()
    assert set(known.rows()) == {("give sham", "1"), ("give TFA KO", "3")}
    effects = run.effects(variable="clock", at=[1, 2, 3]).table.drop_nulls("estimate")
    assert set(effects["code", "at"].rows()) == {("sham", 1), ("TFA KO", 3)}
    later = run.edit(on(screen, 3), [4], give="TFA KO")  # its last step is three days long
    assert set(later.summary["verdict"]) == {"cannot be estimated"}


def test_a_forecasts_mean_is_that_of_the_cells_measured_then(run, cells):
    means = run.predict(on(cells, 0), [1]).to_anndata().to_df("mean").mean()
    np.testing.assert_allclose(means, on(cells, 1).to_df().mean(), atol=1e-3)


def test_no_average_cell_stands_in_for_one_that_is_asked_about_its_own_day(run, cells):
    kept = cells[cells.obs["fate"] == "A"]
    both, earlier = (run.edit(kept[kept.obs["day"].isin(days)], [3]) for days in ([2, 3], [2]))
    assert_frame_equal(both.summary, earlier.summary, rel_tol=1e-5)
    assert "are not after their cell's own day" in " ".join(both.cautions)


def test_cells_that_do_not_name_their_arm_get_a_caution(experiments, screen):
    unnamed = on(screen, 1, "TFA KO").copy()
    del unnamed.obs["genotype"]
    assert "have no column 'genotype'" in " ".join(experiments.predict(unnamed, [3]).cautions)


def test_a_hold_does_not_bring_back_a_gene_that_an_experiment_removed(cells, tmp_path):
    null = sequence(np.random.default_rng(3), "markerA fl/fl; Cre+")
    null.X[:, 2] = 0
    run = fitted(anndata.concat([cells, null]), tmp_path)
    plans = ["hold TFB=0", "give markerA fl/fl; Cre+; hold TFB=0"]
    edited = run.edit(on(cells, 0), [3], plans=plans).summary.filter(variable="markerA")
    assert edited["edited"][0] > edited["factual"][0]
    assert edited["edited"][1] == pytest.approx(0, abs=1e-3)


def test_a_run_on_sparse_logarithms_reads_its_own_cells_and_rounds_none(cells, tmp_path):
    rng, data = np.random.default_rng(4), cells.copy()
    data.X[:, 5:] = rng.random(data.X[:, 5:].shape) < 0.015
    data.X = np.log1p(data.X * rng.uniform(2, 40, (len(data), 1))).astype(np.float32)
    run = fitted(data, tmp_path)
    assert run.edit(on(data, 0), [3]).table["factual"].is_finite().all()
    assert (run.trained.schema.support.resolution > 0).mean() < 0.5


def test_a_cell_keeps_to_its_batch_however_many_of_each_were_sequenced(tmp_path):
    rng = np.random.default_rng(3)
    data = anndata.concat([sequence(rng, "+/+", 60), sequence(rng, "-/-", 60, share_a=0.1)])
    data = data[(data.obs["day"] < 3) | (data.obs["genotype"] == "-/-") | (np.arange(480) % 3 == 0)]
    run = fitted(data, tmp_path)
    obs = run.fates(data, fate="genotype").to_anndata().obs
    assert obs["chance_+_+"].to_numpy() == pytest.approx(1.0 * (obs["genotype"] == "+/+"), abs=1e-4)
    drawn = run.predict(on(data, 0, "+/+"), [3], samples=5).to_anndata().X
    assert {bytes(cell) for cell in drawn} <= {bytes(cell) for cell in on(data, 3, "+/+").X}


def test_columns_with_one_name_keep_their_places_among_other_cells(cells, tmp_path):
    data = cells.copy()
    data.var_names = [*GENES[:2], "twin", *GENES[3:5], "twin", *GENES[6:]]  # silent at first
    result = fitted(data, tmp_path).edit(on(data, 0), [3], scale="clock=1").to_anndata()
    assert result.X.mean(0) == pytest.approx(on(data, 3).X.mean(0), abs=1e-3)


def test_sampled_cells_can_be_asked_about_from_their_own_time(run, cells):
    asked = on(cells, 0).copy()
    asked.obsm["table"] = asked.obs[["day"]]
    again = run.edit(run.predict(asked, [2], samples=2).to_anndata(), ["+1"], scale="clock=1")
    assert set(again.table["time"]) == {3} and "are forecasts" in again.cautions[0]
    with pytest.raises(clef.ClefError, match="measured once"):
        run.edit(asked, [3], rule="give TFA when clock>0 every 1")


def test_a_branch_gives_the_contrast_between_the_cells_and_says_what_it_is(run, cells):
    edited = run.edit(on(cells, 0), [3], plans=["give TFA", "give TFB"])
    marker = edited.summary.filter(variable="markerA")["edited"]
    assert marker.to_list() == pytest.approx([30, 0], abs=2)
    assert "not an experiment, only a branch" in " ".join(edited.cautions)
    took = int((on(cells, 1).X[:, 0] > 4).sum())
    assert row(run.effects("TFA", "markerA", [2]).table, at=2)["treated"] == pytest.approx(
        took, abs=3
    )
    assert (
        row(run.find_codes("TFA"), code="TFA")["recipients"]
        == row(run.codes, code="TFA")["subjects"]
        < 200
    )


def test_a_branch_that_every_cell_took_has_no_comparison_and_gets_no_number(make_course, tmp_path):
    late = fitted(make_course(), tmp_path, factors=["g8"])  # it rises only from day 1 to day 2
    edited = late.edit(make_course(), ["+1"], give="g8@+0")
    table = edited.table.filter(variable="g8")
    assert table["difference"].is_null().all() and table["factual"].is_not_null().all()
    assert "cannot be estimated, as too few cells took" in " ".join(edited.cautions)


def test_a_held_factor_moves_its_targets_as_a_guess_and_leaves_other_genes(run, cells):
    edited = run.edit(on(cells, 1), [1.5, 3], hold=["TFA=0", clef.Hold("TFB", 20)])
    late = edited.summary.filter(at="3")
    assert set(edited.table.filter(variable="TFA")["edited_upper"]) == {0}
    assert (
        row(late, variable="markerA")["edited"] < 2 < 10 < row(late, variable="markerA")["factual"]
    )
    assert row(late, variable="markerB")["edited"] == pytest.approx(30, abs=5)
    assert abs(row(late, variable="clock")["difference"]) < 3
    assert set(late["verdict"]) == {"guess"} and late["lower"].is_null().all()
    assert "No experiment held TFA" in " ".join(edited.cautions)


def test_an_edit_changes_nothing_until_its_time_nor_outside_only(run, cells):
    table = run.edit(on(cells, 0), [1, 1.5, 3], hold="TFA@1.5=0", only=["TFA", "markerA"]).table
    is_free = (pl.col("time") > 1.5) & pl.col("variable").is_in(["TFA", "markerA"])
    kept = table.filter(~is_free)
    assert (kept["difference"] == 0).all() and kept["edited_upper"].equals(kept["factual_upper"])
    assert table.filter(is_free)["difference"].mean() < -2


def test_other_cells_and_their_order_change_no_answer(run, cells):
    def answers(asked):
        tables = (
            run.edit(asked, ["+1.5"], hold="TFA=0").table,
            run.predict(asked, ["+1"], samples=4).table,
        )
        return [table.filter(subject_id="wild type 130") for table in tables]

    for alone, among in zip(answers(cells[[130]]), answers(cells[::-1]), strict=True):
        assert_frame_equal(alone, among, rel_tol=1e-4)


def test_sampled_futures_are_measured_cells_that_keep_to_one_branch(run, cells):
    drawn = run.predict(on(cells, 0), [1, 2.5, 3], samples=10).to_anndata()
    first, middle, last = (drawn[drawn.obs["time"] == time].X for time in (1, 2.5, 3))
    assert {bytes(cell) for cell in last} <= {bytes(cell) for cell in on(cells, 3).X}
    assert (last[:, 2] > 0).mean() == pytest.approx((on(cells, 3).X[:, 2] > 0).mean(), abs=0.04)
    assert ((first[:, 0] > 0) == (last[:, 2] > 0)).mean() > 0.85
    assert not (middle % 1).any() and middle[:, 4].mean() == pytest.approx(60, abs=2)


def test_means_intervals_and_chances_agree_with_the_samples(run, cells):
    asked = on(cells, 1)[:20]
    drawn = run.predict(asked, [2.5], samples=400, seed=1).table.filter(variable="clock")
    table = run.edit(asked, [2.5], scale="clock=1").table.filter(variable="clock")
    assert table["factual"].mean() == pytest.approx(drawn["value"].mean(), rel=0.01)
    inside = drawn.join(table, "subject_id").select(
        pl.col("value").is_between("factual_lower", "factual_upper").mean()
    )
    assert inside.item() == pytest.approx(0.91, abs=0.04)
    risk = run.risk(asked, [2.5, 3], event="clock>60").table
    assert risk.filter(time=2.5)["chance"].mean() == pytest.approx(
        (drawn["value"] > 60).mean(), abs=0.03
    )
    assert (risk["chance_so_far"] >= risk["chance"]).all()
    held = run.risk(asked, [3], event="markerA>5", hold=["TFA=0", "TFB=20"]).table
    assert held["edited_chance"].mean() < 0.15 < 0.3 < held["factual_chance"].mean()


def test_results_come_back_with_the_users_names_annotations_and_cautions(run, cells):
    asked = cells[::-1].copy()
    asked.obs["time"] = "the user's own"
    data = run.edit(asked, ["+1"], hold="TFA=0").to_anndata()
    assert list(data.obs_names) == list(asked.obs_names) and data.var.equals(asked.var)
    assert list(data.obs["fate"]) == list(asked.obs["fate"])
    assert set(data.obs["measured_time"]) == {"the user's own"}
    assert (data.obsm["X_umap"] == asked.obsm["X_umap"]).all() and (
        data.layers["measured"] == asked.X
    ).all()
    assert (data.layers["edited_lower"] <= data.X).all() and (
        data.layers["edited_upper"] >= data.X
    ).all()
    assert data.uns["fate_colors"] == ["red", "blue"] and len(data.uns["clef"]["summary"]) == len(
        GENES
    )
    assert any("No experiment held" in caution for caution in data.uns["clef"]["cautions"])


def test_several_queries_of_a_matrix_that_lacks_a_gene_can_be_written(run, cells, tmp_path):
    few = cells[:3, 1:].copy()
    few.var["means"] = few.X.mean(0) + 0.1  # as scanpy's choice of genes leaves
    few.write_h5ad(tmp_path / "few.h5ad")
    command = [
        "predict",
        run.path,
        tmp_path / "few.h5ad",
        "--at",
        "1,2",
        "--out",
        tmp_path / "out.h5ad",
    ]
    assert CliRunner().invoke(app, list(map(str, command))).exit_code == 0
    data = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert list(data.obs_names[:3]) == ["wild type 0:0", "wild type 0:1", "wild type 1:0"]
    assert list(data.var_names) == [*GENES[1:], "TFA"]


def test_fates_follow_the_lineage_once_it_is_chosen(run, cells):
    fates = run.fates(cells, fate="fate")
    data, table = fates.to_anndata().obs, fates.table
    assert table.group_by("subject_id").agg(pl.sum("chance"))["chance"].to_numpy() == pytest.approx(
        1, 1e-4
    )
    is_a, chance = data["fate"] == "A", data["chance_A"]
    assert chance[data["day"] == 0].mean() == pytest.approx(is_a[data["day"] == 3].mean(), abs=0.01)
    assert np.abs(chance - is_a)[data["day"].isin([1, 2])].mean() < 0.12
    assert (chance == is_a)[data["day"] == 3].all() and "chance_B_other" in data
    scores = fates.against_clones("clone").filter(day=2)
    squared = 2 * np.square(chance - is_a)[data["day"] == 2].mean()
    assert scores["error"].to_list() == pytest.approx([squared, 0.5], abs=0.02)


def test_fates_under_an_experiment_have_its_interval(experiments, screen):
    asked = screen[(screen.obs["day"] == 3) | screen.obs_names.isin(on(screen, 0).obs_names)]
    fates = experiments.fates(asked, fate="fate", plans=["give TFA KO", "give sham"])
    knock_out, sham = fates.summary.filter(fate="A").to_dicts()
    assert knock_out["lower"] < -0.4 < knock_out["upper"] and knock_out["verdict"] == "lowers"
    assert (sham["verdict"], sham["cells"]) == ("not detected", 120)
    assert fates.table.columns == ["subject_id", "fate", "factual_chance", "edited_chance", "plan"]
    assert "change in the chance" in to_svg(fates.plot())
    ranked = experiments.fates(screen, fate="fate", rank="b/other").table
    assert ranked["code", "basis", "verdict"].row(0) == ("TFA KO", "experiment", "raises")


def test_the_factor_of_a_fate_ranks_first_and_beats_the_unrelated_ones(cells, tmp_path):
    cells = cells[:, cells.var_names != "TFB"]  # so that B is what a cell becomes without TFA
    run = fitted(cells, tmp_path, factors=["TFA", *GENES[5:]])
    ranking = run.fates(cells, fate="fate", rank="A")
    first = ranking.table.row(0, named=True)
    assert (first["code"], first["verdict"], first["basis"]) == ("TFA", "guess", "never performed")
    assert first["lower"] > ranking.control > 0 and ranking.table.height == 28
    assert (
        ranking.table.filter(pl.col("code").str.starts_with("idle"))["difference"].abs().max()
        < 0.03
    )
    assert "an unrelated factor" in to_svg(ranking.plot())
    assert (
        run.fates(cells, fate="fate", rank="B/other", knock_out=True).table["edit"][0]
        == "hold TFA=0"
    )


def test_the_command_writes_fates_a_ranking_and_shifts_by_cluster(run, cells, tmp_path):
    cells.write_h5ad(file := tmp_path / "cells.h5ad")

    def invoke(name, *options):
        done = CliRunner().invoke(app, list(map(str, [name, run.path, file, *options])))
        assert done.exit_code == 0, done.exception
        return done.stdout

    assert "relatives" in invoke(
        "fates",
        "--fate",
        "fate",
        "--clones",
        "clone",
        "--hold",
        "TFA=0",
        "--out",
        tmp_path / "f.h5ad",
    )
    assert "edited_chance_A" in anndata.read_h5ad(tmp_path / "f.h5ad").obs
    assert "Unrelated factors" in invoke(
        "fates", "--fate", "fate", "--rank", "A", "--out", tmp_path / "r.csv"
    )
    assert pl.read_csv(tmp_path / "r.csv").columns[:4] == ["code", "difference", "lower", "upper"]
    invoke(
        "edit",
        "--at",
        "+1",
        "--hold",
        "TFA=0",
        "--by",
        "fate",
        "--out",
        tmp_path / "e.csv",
        "--plot",
        tmp_path / "e.svg",
    )
    assert "B/other" in (tmp_path / "e.svg").read_text()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"fate": "kind"}, "no column 'kind'"),
        ({"fate": "genotype"}, "1 levels of genotype"),
        ({"fate": "fate", "rank": "C"}, "no fate 'C'"),
        ({"fate": "fate", "hold": "TFA=-1"}, "never negative"),
        ({"fate": "fate", "hold": "TFA"}, "VARIABLE=LEVEL"),
        ({"fate": "fate", "knock_out": True}, "--hold GENE=0"),
    ],
)
def test_a_faulty_question_about_fates_names_its_fault(run, cells, asked, message):
    with pytest.raises(clef.ClefError, match=message):
        run.fates(cells, **asked)


@pytest.mark.parametrize(
    ("rescale", "message"),
    [
        (lambda x: 100 * x, "add up to"),
        (np.log1p, "looks like logarithms"),
        (lambda x: (x - x.mean(0)) / x.std(0), "z-scores"),
    ],
)
def test_cells_on_another_scale_than_the_runs_are_refused(run, cells, rescale, message):
    with pytest.raises(clef.ClefError, match=message):
        run.predict(AnnData(rescale(cells.X), cells.obs, cells.var), ["+1"])


def test_a_run_reads_the_layer_that_it_was_trained_on_and_refuses_counts_without_it(
    cells, tmp_path
):
    layered = cells.copy()
    layered.layers["logs"] = np.log1p(layered.X)
    logged = fitted(layered, tmp_path, layer="logs")
    assert logged.edit(layered, ["+1"], hold="TFA=0").table["factual"].max() < 5
    with pytest.raises(clef.ClefError, match="looks like counts"):
        logged.predict(cells, ["+1"])


def test_scores_are_of_populations_from_training_cells_alone(experiments, screen, run):
    scores, cells = experiments.evaluate(), Atlas.read(experiments.dataset().extra).cells

    def change(split):
        named = (
            cells.filter(pl.col("arm").eq_missing(arm), day=3, split=split)
            for arm in ("TFA KO", None)
        )
        treated, control = (screen[rows["cell"].to_list()].X.mean(0) for rows in named)
        return treated - control

    real, trained = change("test"), change("train")
    found = row(scores.perturbations, code="TFA KO")
    assert found["slope"] == pytest.approx(trained @ real / (real @ real), rel=0.15)
    assert found["correlation"] > 0.9
    last = row(scores.days, day=2)
    assert last["clef"] < last["day before"]
    branches = run.evaluate()
    assert all(task.startswith("another draw") for task in branches.zero_shot["task"])
    assert "not an experiment" in " ".join(branches.cautions)


def test_embeddings_that_predict_nothing_give_an_unseen_factor_no_effect(cells, tmp_path):
    vectors = pl.DataFrame({"code": ["TFA", "TFB", "novel"], "x": [1.0, 0, 1], "y": [0.0, 1, 0.1]})
    vectors.write_csv(tmp_path / "vectors.csv")
    dataset = prepare("wot", cells, tmp_path / "data", factors=["TFA", "TFB"], trajectories=100)
    run = clef.fit(dataset, out=tmp_path / "run", embeddings=tmp_path / "vectors.csv", **QUICK)
    assert set(run.edit(on(cells, 0), [3], give="novel").summary["verdict"]) == {
        "cannot be estimated"
    }
    assert "embeddings did not predict" in run.effects("novel").table["note"][0]


def test_real_knock_outs_never_performed_beat_changing_that_gene_alone(real_data, tmp_path):
    data = anndata.read_h5ad(real_data / "cells-knockouts.h5ad")
    run, errors = fitted(data, tmp_path, cell_filter=["genotype=wild type"]), []
    for code in set(data.obs["genotype"]) - {"wild type"}:
        found = run.edit(on(data, 0), [4], hold=f"{code.split()[0]}=0").summary
        found = found.filter(pl.col("variable") != code.split()[0])
        real = (on(data, 4, code).to_df().mean() - on(data, 4).to_df().mean())[found["variable"]]
        errors.append(
            [np.square(found["difference"].to_numpy() - real).sum(), np.square(real).sum()]
        )
    ours, unchanged = np.sum(errors, 0)
    assert ours < 0.7 * unchanged
