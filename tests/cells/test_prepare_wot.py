import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from anndata import AnnData
from polars.testing import assert_frame_equal
from scipy import sparse

from clef import ClefError
from clef.cells.reading import read_cells
from clef.datasets.writing import write_dataset
from clef_recipes import prepare
from clef_recipes.sources import wot

FACTORS = ["TFA", "TFB"]


def walked(raw, **options):
    return wot.recipe(raw, **{"factors": FACTORS, "trajectories": 120, **options})


def write_text(course, folder, sep="\t", transposed=False, **options):
    frame = course.to_df()
    (frame.T if transposed else frame).to_csv(folder / "matrix.txt", sep=sep, **options)
    course.obs["day"].rename_axis("id").to_csv(folder / "cell_days.txt", sep="\t")
    return folder


def test_every_step_holds_the_expression_of_a_cell_of_its_day(course, tmp_path):
    dataset = prepare("wot", course, tmp_path / "data", factors=FACTORS)
    events = dataset.tables().events.collect().join(dataset.extra("cells"), ["subject_id", "time"])
    rows = course.obs_names.get_indexer(events["cell"])
    assert dataset.warmup == 1
    assert (course.obs["day"].to_numpy()[rows] == events["time"].to_numpy()).all()
    expected = course.X[rows, course.var_names.get_indexer(events["variable"])]
    assert events["value"].to_numpy() == pytest.approx(expected)


def test_a_dense_source_is_stored_as_its_long_table_would_be(course, tmp_path):
    tables = walked(course)
    dense = write_dataset(tables, tmp_path / "dense", source="wot")
    long = write_dataset(replace(tables, dense=None), tmp_path / "long", source="wot")
    assert dense.fingerprint == long.fingerprint


def test_splits_share_no_cell(course):
    tables = walked(course)
    visits = tables.extras["cells"].join(tables.subjects.collect(), "subject_id")
    assert set(visits["split"]) == {"train", "val", "test"}
    assert visits.group_by("cell").agg(pl.col("split").n_unique())["split"].max() == 1


def test_walks_keep_to_their_lineage(make_course):
    course = make_course(cells_a_day=200)
    visits = walked(course).extras["cells"]
    visits = visits.with_columns(lineage=course.obs["lineage"][visits["cell"].to_list()].to_numpy())
    kinds = visits.group_by("subject_id").agg(pl.col("lineage").n_unique())["lineage"]
    assert (kinds == 1).mean() > 0.95


def test_a_condition_is_the_factor_that_rises_most_stamped_at_the_start_of_its_step(course):
    tables = walked(course, least_rise=1.0)
    expression, expected = course.to_df()[FACTORS], set()
    for (subject,), path in tables.extras["cells"].sort("time").group_by("subject_id"):
        rises = expression.loc[path["cell"].to_list()].diff().iloc[1:]
        for time, (_, rise) in zip(path["time"], rises.iterrows(), strict=False):
            if rise.max() > 1.0:
                expected.add((subject, time, rise.idxmax()))
    assert set(tables.conditions.collect().rows()) == expected
    assert 0 < len(expected) < tables.extras["cells"].height - 120


def test_a_counterfactual_leaves_a_test_walk_by_another_condition(course):
    tables = walked(course, least_rise=1.0)
    branches = tables.counterfactuals.select("subject_id", "start", "plan").unique()
    first = (
        branches.join(tables.plans.filter(delay=0), "plan", "left")
        .join(tables.conditions.rename({"time": "start"}), ["subject_id", "start"], "left")
        .join(tables.subjects, "subject_id")
        .collect()
    )
    assert first.height >= 10 and set(first["split"]) == {"test"}
    assert first["code"].ne_missing(first["code_right"]).all()
    assert tables.counterfactuals.select((pl.col("time") > pl.col("start")).all()).collect().item()


def test_a_held_out_factor_marks_test_walks_only(course):
    tables = walked(course, hold_out=["tfb"])
    given = tables.conditions.join(tables.subjects, "subject_id").collect()
    assert set(given.filter(code="TFB")["split"]) == {"test"}


def test_fast_growing_cells_leave_more_descendants(course):
    course.obs["cell_growth_rate"] = np.where(course.obs["lineage"] == 0, 0.2, 3.0)
    cells = walked(course).extras["cells"]
    lineage = course.obs["lineage"][cells["cell"].to_list()].to_numpy()
    ends = (
        cells.with_columns(lineage=lineage)
        .group_by("subject_id")
        .agg(first=pl.col("lineage").first(), last=pl.col("lineage").last())
    )
    # The target days are half and half, so the growing lineage must supply the other.
    assert (ends.filter(first=1)["last"] == 0).mean() > 0.3


@pytest.mark.parametrize(
    "form", ["sparse", "h5ad genes as rows", "text", "text genes as rows", "csv", "R", "day labels"]
)
def test_a_matrix_gives_the_same_trajectories_however_it_was_saved(course, tmp_path, form):
    other = course.copy()
    if form == "sparse":
        other.X = sparse.csc_matrix(other.X)
    elif form == "day labels":
        other.obs["day"] = pd.Categorical([f"D{day:g}" for day in other.obs["day"]])
    elif form == "h5ad genes as rows":
        other = other.T
    if form in ("sparse", "day labels", "h5ad genes as rows"):
        other.write_h5ad(tmp_path / "cells.h5ad")
    else:
        options = {"csv": {"sep": ","}, "R": {"sep": " ", "index_label": False, "quoting": 2}}
        write_text(other, tmp_path, transposed="rows" in form, **options.get(form, {}))
    found, expected = (walked(raw, genes=9).events.collect() for raw in (tmp_path, course))
    assert_frame_equal(found, expected)


def test_a_matrix_from_a_spreadsheet_may_have_empty_rows_and_columns(tmp_path):
    (file := tmp_path / "matrix.csv").write_text("id,a,b,\nc1,1,2,\n,,,\nc2,3,4,\n")
    cells = read_cells(file, pl.DataFrame({"id": ["c1", "c2"], "day": [0, 1]}))
    assert cells.genes == ("a", "b") and cells.matrix.tolist() == [[1, 2], [3, 4]]


def test_cells_with_no_day_are_left_out_and_counted(course, tmp_path, caplog):
    write_text(course, tmp_path)
    course.obs["day"].iloc[5:].rename_axis("id").to_csv(tmp_path / "cell_days.txt", sep="\t")
    assert "cell0" not in walked(tmp_path).extras["cells"]["cell"]
    assert "5 cells with no day" in caplog.text


def test_of_repeated_gene_names_the_most_expressed_keeps_the_name(course, tmp_path, caplog):
    course.var_names = [*course.var_names[:-1], "TFA"]
    events = walked(write_text(course, tmp_path)).events.collect()
    assert events.filter(variable="TFA")["value"].max() > 4
    assert events.filter(variable="TFA-1")["value"].max() <= 0.31
    assert "repeats 1 gene names" in caplog.text


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.obs.pop("day"), "no column 'day'"),
        (lambda data: data.obs.__setitem__("day", 1.0), "two days or more"),
        (lambda data: data.obs.__setitem__("day", "early"), "early"),
        (lambda data: data.obs.__setitem__("cell_growth_rate", -1.0), "cell_growth_rate"),
        (lambda data: data.X.__setitem__((3, 1), np.nan), "'cell3'.*empty or infinite"),
        (lambda data: setattr(data, "var_names", list("abcdefghijkl")), "one kind of name"),
    ],
)
def test_a_faulty_time_course_gets_a_message_that_names_the_cause(course, spoil, message):
    spoil(course)
    with pytest.raises(ClefError, match=message):
        walked(course)


def write_maps(course, folder, pairs):
    """Each cell may become any cell of the other lineage, which transport would never choose."""
    for start, end in pairs:
        today, tomorrow = (course.obs[course.obs["day"] == day][::-1] for day in (start, end))
        plan = today["lineage"].to_numpy()[:, None] != tomorrow["lineage"].to_numpy()
        AnnData(plan.astype(float), today, tomorrow).write_h5ad(
            folder / f"serum_{start}_{end}.h5ad"
        )


def test_waddington_ots_own_maps_are_followed(course, tmp_path):
    write_maps(course, write_text(course, tmp_path), [(0.0, 1.0), (1.0, 2.0)])
    visits = walked(tmp_path).extras["cells"]
    visits = visits.with_columns(lineage=course.obs["lineage"][visits["cell"].to_list()].to_numpy())
    assert set(visits["time"]) == {0, 1, 2}
    assert set(visits.select(pl.col("lineage").diff().abs().over("subject_id"))["lineage"]) == {
        None,
        1,
    }


def test_a_gap_between_maps_is_named(course, tmp_path):
    write_maps(course, write_text(course, tmp_path), [(0.0, 1.0), (2.0, 4.0)])
    with pytest.raises(ClefError, match="no map from day 1 to day 2"):
        walked(tmp_path)


def write_simulation(path, trajectories):
    """Each trajectory is a list of (cell, factor). A cell's first gene is its number."""
    rows = [
        (
            step / 2,
            "MEF",
            f"c{cell}",
            str([factor] if factor else []),
            str([len(factor), 0.5]),
            number,
            str([float(cell), 0.0]),
        )
        for number, steps in enumerate(trajectories)
        for step, (cell, factor) in enumerate(steps)
    ]
    columns = ["timestep", "group", "cell id", "action", "actions", "trajectory", "observations"]
    pd.DataFrame(rows, columns=columns).to_csv(path)


def test_the_authors_start_files_are_train_test_and_val(tmp_path):
    for start in (1, 2, 3):
        write_simulation(tmp_path / f"WOT_start{start}.csv", [[(start, "Sox2"), (7, ""), (8, "")]])
    dataset = prepare("wot", tmp_path, tmp_path / "data")
    assert dict(dataset.subjects.rows()) == {
        "WOT_start1_0": "train",
        "WOT_start2_0": "test",
        "WOT_start3_0": "val",
    }
    tables = dataset.tables("test")
    assert tables.events.filter(variable="gene0").collect()["value"].to_list() == [2, 7, 8]
    assert tables.conditions.select("time", "code").collect().rows() == [(0, "Sox2")]
    assert dataset.extra("embeddings").rows() == [("Sox2", [4, 0.5])]


def test_the_authors_pairs_train_on_originals_and_score_from_the_divergence(tmp_path):
    original = [(1, ""), (2, "Sox2"), (3, ""), (4, "")]
    other = [(1, ""), (2, "Obox6"), (5, "Sox2"), (6, "")]
    write_simulation(tmp_path / "WOT_diverge10_start1.csv", [original, other])
    tables = wot.recipe(tmp_path)
    assert tables.subjects.collect()["split"].to_list() == ["train", "test"]
    truth = tables.counterfactuals.filter(variable="gene0").collect()
    assert truth.select("start", "time", "value").rows() == [(0.5, 1, 5), (0.5, 1.5, 6)]
    assert tables.plans.select("delay", "code").collect().rows() == [(0, "Obox6"), (0.5, "Sox2")]


def test_an_action_is_parsed_and_never_run(tmp_path):
    write_simulation(file := tmp_path / "WOT_start1.csv", [[(1, ""), (2, "")]])
    file.write_text(file.read_text().replace("[]", "[len('ab')]"))
    with pytest.raises(ClefError, match="has the action"):
        wot.recipe(tmp_path)


def test_the_command_finds_the_files_and_never_imports_torch(course, tmp_path):
    write_text(course, tmp_path)
    (tmp_path / "TFs.txt").write_text("tfa\r\nTFB\r\n")
    script = (
        "import sys; from clef_cli.main import app; app(standalone_mode=False);"
        "assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "prepare", "wot", tmp_path, "--out", tmp_path / "data"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "2 condition codes" in done.stdout


def test_the_datamodule_prepares_and_serves_batches(course, tmp_path):
    from clef_recipes.datamodules import WotDataModule

    module = WotDataModule(course, tmp_path / "data", factors=FACTORS)
    module.prepare_data()
    assert next(iter(module.train_dataloader()))[0].level.abs().sum() > 0
