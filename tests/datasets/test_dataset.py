from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef import limits
from clef.cells.programmes import holds_cells
from clef.datasets import writing
from clef.datasets.dataset import Dataset
from clef.datasets.splits import assign_splits
from clef.datasets.writing import write_dataset
from clef.errors import ClefError
from clef.tables.standard import Tables, no_conditions
from clef_recipes import prepare
from clef_recipes.simulators import cells


def cohort(subjects=40, steps=6):
    random = np.random.default_rng(0)
    keys = [(s, float(t), v) for s in range(subjects) for t in range(steps) for v in "abc"]
    events = pl.DataFrame(keys, ["subject_id", "time", "variable"], orient="row")
    events = events.with_columns(value=random.normal(size=len(keys)).round(2))
    events = events.filter(pl.Series(random.random(len(keys)) < 0.6) | (events["variable"] == "a"))
    given = [(s, 1.5, code, code.upper(), 2.0) for s in range(0, subjects, 2) for code in "xy"]
    schema = no_conditions(None).collect_schema()
    listed = pl.LazyFrame({"subject_id": range(subjects), "age": np.arange(subjects) + 0.5})
    return Tables(events.lazy(), pl.LazyFrame(given, schema, orient="row"), listed)


def from_events(*rows):
    events = pl.LazyFrame(list(rows), ["subject_id", "time", "variable", "value"], orient="row")
    return Tables(events, no_conditions(events), events.select("subject_id").unique())


@pytest.fixture
def write(tmp_path):
    return lambda tables, **options: write_dataset(tables, tmp_path / "d", source="x", **options)


def test_tables_come_back_as_they_went_in_through_many_small_shards(write, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_VALUES", 60)
    monkeypatch.setattr(writing, "BUCKET_ROWS", 130)
    dataset = write(cohort())
    shards = dataset.shards("train")
    assert len(shards) >= 10
    assert all(shard.load().values.size == shard.steps * 3 <= 60 for shard in shards)
    back = dataset.tables()
    assert_frame_equal(back.events, cohort().events, check_row_order=False, check_exact=True)
    assert_frame_equal(back.conditions, cohort().conditions, check_row_order=False)
    assert_frame_equal(back.subjects.drop("split"), cohort().subjects)


def test_the_fingerprint_ignores_row_order_and_notices_a_changed_value(write):
    tables = cohort()
    first = write(tables).fingerprint
    backwards = Tables(
        tables.events.reverse(), tables.conditions.reverse(), tables.subjects.reverse()
    )
    assert write(backwards).fingerprint == first
    moved = replace(tables, conditions=tables.conditions.with_columns(value=3.0))
    assert write(moved).fingerprint != first


def test_codes_count_training_subjects_only(write):
    splits = pl.LazyFrame({"subject_id": range(4), "split": ["train", "val", "test", "train"]})
    given = pl.LazyFrame({"subject_id": [0, 0, 3, 2], "time": 1.0, "code": list("xxxy")})
    codes = write(Tables(cohort(4).events, given, splits)).codes
    assert codes.rows() == [("x", "x", 2), ("y", "y", 0)]


def test_repeats_become_their_median_and_wild_values_stay(write):
    rows = [(1, 0.0, "ph", v) for v in (7.3, 735.0, 7.4)] + [(1, 1.0, "ph", -1.0)]
    rows += [(1, 2.0, "ph", 735.0), (1, 3.0, "ph", float("inf")), (2, 0.0, "ph", float("nan"))]
    dataset = write(from_events(*rows))
    assert dataset.tables().events.collect()["value"].to_list() == [7.4, -1.0, 735.0]
    assert ("subjects", "dropped: no measurements", 1) in dataset.summary.rows()


def test_timestamps_and_text_ids_come_back(write):
    row = ("007", datetime(2180, 5, 7, 17, 15, 1, 250_000, tzinfo=UTC), "ph", 7.4)
    assert write(from_events(row)).tables().events.collect().rows() == [row]


@pytest.mark.parametrize(("steps", "warmup"), [(20, 4), (5, 4), (3, 2), (2, 1), (1, 1)])
def test_the_warmup_leaves_a_typical_subject_a_target(write, steps, warmup):
    assert write(cohort(4, steps)).warmup == warmup


def test_time_courses_and_simulated_cells_hold_cells(tmp_path):
    assert holds_cells(write_dataset(cohort(), tmp_path / "course", source="wot"))
    simulated = cells.simulate(subjects=20, genes=25, steps=3)
    assert holds_cells(prepare("table", simulated, tmp_path / "simulated"))


def test_a_clinical_table_holds_no_cells_whatever_its_width_and_embeddings(write):
    labs = from_events(*[(1, 0.0, f"lab {index}", 1.0) for index in range(500)])
    embeddings = pl.DataFrame({"code": ["lab 0"], "vector": [[0.5, 1.0]]})
    assert not holds_cells(write(replace(labs, extras={"embeddings": embeddings})))


def test_a_truncated_shard_is_refused(write):
    dataset = write(cohort())
    path = dataset.shards("test")[0].path
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ClefError, match="cut short"):
        Dataset.open(dataset.path).shards("test")[0].load()


@pytest.mark.parametrize("limit", ["VARIABLES", "CODES", "STEPS", "SUBJECT_VALUES", "VALUES"])
def test_data_past_a_limit_is_refused_and_the_old_dataset_stays(write, monkeypatch, limit):
    old = write(cohort(5))
    monkeypatch.setattr(limits, limit, replace(getattr(limits, limit), most=1))
    with pytest.raises(ClefError, match="the limit is 1"):
        write(cohort())
    assert Dataset.open(old.path).tables().subjects.collect().height == 5


def test_unsplit_groups_go_70_15_15_and_stay_together():
    subjects = pl.DataFrame({"subject_id": range(300), "group": [str(i // 3) for i in range(300)]})
    split = assign_splits(subjects, seed=0)
    assert dict(split["split"].value_counts().rows()) == {"train": 210, "val": 45, "test": 45}
    assert split.select("group", "split").n_unique() == 100
    assert not assign_splits(subjects, seed=1).equals(split)


def test_given_splits_are_honoured_in_any_usual_spelling():
    given = pl.DataFrame({"subject_id": range(4), "split": ["Train", "tuning", "held_out", None]})
    assert assign_splits(given, 0)["split"].to_list() == ["train", "val", "test", "train"]


def test_without_val_one_is_taken_from_train_and_test_is_untouched(caplog):
    caplog.set_level("INFO")
    given = pl.DataFrame({"subject_id": range(25), "split": ["train"] * 20 + ["test"] * 5})
    split = assign_splits(given, 0)["split"]
    assert (split[:20] == "val").sum() == 3
    assert set(split[20:]) == {"test"}
    assert "No validation split" in caplog.text


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        (["train", "test"], "Group p has subjects"),
        (["fold1", "fold1"], "'fold1'"),
        (["test"] * 2, "train"),
    ],
)
def test_splits_that_leak_or_make_no_sense_are_refused(splits, cause):
    with pytest.raises(ClefError, match=cause):
        assign_splits(pl.DataFrame({"subject_id": [1, 2], "split": splits, "group": "p"}), 0)
