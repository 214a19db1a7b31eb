"""Time courses as they are really saved, labelled and pooled."""

import gzip

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse
from scipy.io import mmwrite

from clef import ClefError
from clef.cells.atlas import Atlas
from clef.cells.day_labels import as_days
from clef.cells.reading import read_cells
from clef_recipes.sources import wot


def walked(raw, **options):
    return wot.recipe(raw, **{"factors": ["TFA", "TFB"], "trajectories": 120, **options})


def visits(tables, data, column):
    """Each walk's levels of a column, in the order of its days."""
    cells = tables.extras["cells"].sort("time")
    cells = cells.with_columns(level=pl.Series(data.obs[column][cells["cell"].to_list()].tolist()))
    return cells.group_by("subject_id").agg("level", "time")


@pytest.mark.parametrize(
    ("labels", "days"),
    [
        (["E8.5", "e9", None], [8.5, 9, np.nan]),
        (["t0", "T1"], [0, 1]),
        (["Day 2", "day_10", "d3", "4"], [2, 10, 3, 4]),
        (["0h", "12 hr", "2d", "week 1"], [0, 0.5, 2, 7]),
        (["0,5", "1,5"], [0.5, 1.5]),
    ],
)
def test_day_labels_are_read_in_days(labels, days):
    assert as_days(pl.Series("day", labels), "obs") == pytest.approx(days, nan_ok=True)


def test_days_before_and_after_birth_are_not_put_on_one_scale():
    with pytest.raises(ClefError, match="both 'E' and 'P'"):
        as_days(pl.Series("day", ["E18", "P7"]), "obs")


def test_a_10x_folder_gives_its_genes_and_not_its_antibodies(course, tmp_path):
    with gzip.open(tmp_path / "GSM1_matrix.mtx.gz", "wb") as file:
        mmwrite(file, sparse.coo_array(np.column_stack([course.X, np.arange(160)]).T))
    kinds = ["Gene Expression"] * 12 + ["Antibody Capture"]
    features = pd.DataFrame({"name": [*course.var_names, "CD3"], "kind": kinds})
    features.rename(index="ENSG{}".format).to_csv(
        tmp_path / "GSM1_features.tsv.gz", sep="\t", header=False
    )
    (tmp_path / "GSM1_barcodes.tsv").write_text("\n".join(course.obs_names))
    ("D" + course.obs["day"].astype(str)).rename_axis("id").to_csv(
        tmp_path / "cell_days.txt", sep="\t"
    )
    assert_frame_equal(walked(tmp_path).events.collect(), walked(course).events.collect())


def test_ensembl_ids_go_by_their_symbols_unless_the_factors_are_listed_by_id(course):
    expected = walked(course).conditions.collect()
    course.var["feature_name"] = course.var_names
    course.var_names = [f"ENSMUSG{number:011d}" for number in range(12)]
    assert_frame_equal(walked(course).conditions.collect(), expected)
    by_id = walked(course, factors=list(course.var_names[:2])).conditions.collect()
    assert set(by_id["code"]) == set(course.var_names[:2])


def test_a_backed_matrix_is_read_whole(course, tmp_path):
    course.X = sparse.csr_matrix(course.X)
    course.write_h5ad(tmp_path / "cells.h5ad")
    backed = read_cells(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"))
    assert (backed.matrix != course.X).nnz == 0


@pytest.mark.parametrize("name", ["cells_2024_03.h5ad", "cells_1_2.h5ad"])
def test_a_matrix_named_like_a_map_is_a_matrix(course, tmp_path, name):
    course.write_h5ad(tmp_path / name)
    (tmp_path / "others.fasta").write_text(">ALB\nMKWVTF\n")
    for raw in (tmp_path, tmp_path / name):
        assert_frame_equal(
            (tables := walked(raw)).events.collect(), walked(course).events.collect()
        )
        assert "embeddings" not in tables.extras


def test_genotypes_are_never_merged_and_all_start_from_the_controls_first_day(course):
    course.obs["Genotype"] = np.where(np.arange(160) % 4 < 2, "WT", "TFA KO")
    tables = walked(course)
    given = dict(tables.conditions.collect().select("subject_id", "code").rows())
    assert set(tables.conditions.collect()["time"]) == {0}
    for subject, levels, days in visits(tables, course, "Genotype").rows():
        assert levels == ["WT" if day == 0 else given.get(subject, "WT") for day in days]
    assert set(given.values()) == {"TFA KO"}
    assert "TFA" in walked(course, condition_column="").conditions.collect()["code"]


def test_an_arm_that_misses_a_day_goes_on_to_its_next(course):
    course.obs["drug"] = np.where((np.arange(160) % 4 < 2) | (course.obs["day"] == 1), "none", "x")
    walks = visits(walked(course, condition_column="drug", control="None"), course, "drug")
    treated = walks.filter(pl.col("level").list.contains("x"))
    assert {tuple(days) for days in treated["time"]} == {(0, 2, 4), (2, 4)}


@pytest.mark.parametrize("column", ["batch", "condition"])
def test_walks_keep_to_a_batch_or_to_levels_with_no_control(course, column):
    course.obs[column] = np.where(
        course.obs["day"] == 0, "shared", np.where(np.arange(160) % 4 < 2, "x", "y")
    )
    paths = {tuple(levels) for levels in visits(walked(course), course, column)["level"]}
    assert {path for path in paths if len(path) == 4} == {("shared", *"xxx"), ("shared", *"yyy")}
    assert not any("x" in path and "y" in path for path in paths)


def test_waddington_ots_two_media_are_told_apart_by_the_cells_ids(course):
    course.obs["medium"] = np.where(np.arange(160) % 4 < 2, "serum", "2i")
    course.obs_names = "D1_" + course.obs["medium"] + "_" + course.obs_names
    assert visits(walked(course), course, "medium")["level"].list.n_unique().max() == 1


def test_a_filter_keeps_levels_or_listed_cells(course, tmp_path):
    (tmp_path / "ids.txt").write_text("\n".join(course.obs_names[::2]))
    expected = walked(course[::2]).events.collect()
    for text in ("lineage=0", "Lineage != 1", tmp_path / "ids.txt"):
        assert_frame_equal(walked(course, cell_filter=[text]).events.collect(), expected)


def test_a_whole_number_saved_as_a_decimal_is_the_same_level(course):
    expected = walked(course, condition_column="lineage", control="0").conditions.collect()
    course.obs["lineage"] = course.obs["lineage"].astype(float)
    for control in ("0", "0.0"):
        found = walked(course, condition_column="lineage", control=control, batch_column="")
        assert_frame_equal(found.conditions.collect(), expected)


def test_transport_follows_the_representation_and_the_entropy(course):
    course.obs["side"] = np.arange(160) % 4 // 2
    course.obsm["X_side"] = course.obs[["side"]].to_numpy() + 0.01 * course.X[:, 9:]

    def faithful(**options):
        walks = visits(walked(course, use_rep="side", **options), course, "side")
        return (walks["level"].list.n_unique() == 1).mean()

    assert faithful() > 0.9 and faithful(entropy=1) < 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "counts"}, "no layer 'counts'"),
        ({"use_rep": "X_scvi"}, "no entry 'X_scvi'"),
        ({"condition_column": "lineage"}, "Name the control"),
        ({"condition_column": "lineage", "control": "2"}, "not a level of lineage"),
        ({"control": "0"}, "--condition-column"),
        ({"cell_filter": ["lineage"]}, "COLUMN=LEVEL"),
        ({"entropy": 0}, "--entropy"),
    ],
)
def test_a_faulty_option_names_its_fault(course, options, message):
    with pytest.raises(ClefError, match=message):
        walked(course, **options)


@pytest.fixture
def counts(course):
    course.X = np.random.default_rng(0).poisson(0.7 + 2 * course.X).astype(np.float32)
    return course


def steps(tables, data):
    cells = (
        tables.extras["cells"]
        .sort("time")
        .with_columns(to=pl.col("cell").shift(-1).over("subject_id"))
    )
    rows = cells.drop_nulls().join(tables.conditions.collect(), ["subject_id", "time"], "left")
    return rows, *(
        data.to_df().loc[rows[end].to_list(), ["TFA", "TFB"]].to_numpy() for end in ("cell", "to")
    )


def test_a_rise_of_a_few_counts_or_a_tie_is_no_condition(counts):
    tables = walked(counts, trajectories=400)
    rows, before, after = steps(tables, counts)
    taken = rows["code"].to_numpy()[:, None] == np.array(["TFA", "TFB"])
    assert taken.sum() > 20 and (after - before)[taken].min() >= 5
    assert ((before == 0) & (after == 2)).sum() > 20
    counts.X[:, 1] = counts.X[:, 0]
    assert walked(counts).conditions.collect().is_empty()


def test_no_training_walk_sees_a_held_out_factor_rise_even_beside_a_larger_rise(counts):
    tables = walked(counts, hold_out=["TFB"], trajectories=400)
    rows, before, after = steps(tables, counts)
    rises = np.log1p(after[:, 1]) - np.log1p(before[:, 1]) > 0.7
    is_test = (
        rows.join(tables.subjects.collect(), "subject_id", maintain_order="left")["split"] == "test"
    )
    assert rises.any() and is_test.to_numpy()[rises].all()


def test_real_walks_show_the_last_day_as_it_was_measured(real_data):
    cells = read_cells(real_data / "cells-mesc")
    tables = wot.recipe(real_data / "cells-mesc")
    walked_mean = tables.events.filter(time=4, variable="Sparc").collect()["value"].mean()
    assert walked_mean == pytest.approx(
        cells.values(cells.columns(["Sparc"]))[cells.days == 4].mean(), rel=0.1
    )


def test_uneven_library_sizes_are_a_caution_of_every_branch(counts):
    def cautions():
        return " ".join(Atlas.read(walked(counts).extras.get).bases(["TFA"]))

    counts.X[:, 2:8] = np.random.default_rng(1).poisson(40, (160, 6))
    assert "deeper sequencing" not in cautions()
    counts.X[::3] *= 5
    assert "deeper sequencing" in cautions()
