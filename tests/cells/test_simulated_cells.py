import numpy as np
import polars as pl
import pytest

from clef_recipes import prepare
from clef_recipes.simulators import cells, simulation

KEYS = ["subject_id", "time", "variable"]


@pytest.fixture(scope="module")
def tables():
    return cells.simulate(subjects=200, genes=40)


def test_inducing_nothing_repeats_the_record_of_a_cell_that_got_nothing(tables):
    truth = tables.counterfactuals.filter(plan="none").collect()
    later = tables.conditions.collect().join(truth.select("subject_id", "start"), "subject_id")
    treated = later.filter(pl.col("time") >= pl.col("start"))
    both = truth.join(treated, "subject_id", "anti").join(tables.events.collect(), KEYS)
    assert both.height and (both["value"] == both["value_right"]).all()


def test_an_induced_factor_raises_its_own_gene(tables):
    truth = tables.counterfactuals.collect()
    own = truth.filter(pl.col("plan") == pl.col("variable")).join(truth.filter(plan="none"), KEYS)
    assert (own["value"] - own["value_right"]).mean() > 0.3


def test_unseen_factors_appear_in_counterfactuals_only(tables):
    unseen = set(tables.counterfactuals.filter(task="zero-shot, unseen code").collect()["plan"])
    assert unseen and not unseen & set(tables.conditions.collect()["code"])


def test_cells_branch_into_every_fate():
    network = cells.Network.draw(30, np.random.default_rng(0))
    masters = network.grow(np.full((200, 40), -1), [0])[:, -1, cells.MASTERS]
    assert ((masters > 1).sum(1) == 1).mean() > 0.9
    assert np.bincount(masters.argmax(1), minlength=4).min() > 20


def test_a_written_simulation_is_prepared_with_its_embeddings(tables, tmp_path):
    simulation.write(tables, tmp_path / "raw")
    dataset = prepare("table", tmp_path / "raw", tmp_path / "data")
    assert dataset.extra("embeddings").equals(tables.extras["embeddings"])
