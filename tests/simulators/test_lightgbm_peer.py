import runpy
from pathlib import Path

import polars as pl
import pytest

pytest.importorskip("lightgbm")
PEER = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "lightgbm_peer.py"))


@pytest.mark.parametrize(("mode", "last_value_mae"), [("immediate", 9.172), ("delayed", 14.161)])
def test_the_peer_scores_the_reference_targets_of_the_eicu_labs(real_data, mode, last_value_mae):
    events = pl.read_parquet(real_data / "eicu-labs" / "events.parquet")
    subjects = pl.read_parquet(real_data / "eicu-labs" / "subjects.parquet")
    # With no validation split no model is fitted, which leaves the protocol alone under test.
    subjects = subjects.with_columns(pl.col("split").replace("val", "unused"))
    score = PEER["score"](events, None, subjects, mode)
    assert score.targets == 9_024
    assert score.last_value_mae == pytest.approx(last_value_mae, abs=5e-4)


@pytest.mark.parametrize(("delay", "learnable"), [(-0.5, True), (0.0, False)])
def test_the_peer_sees_a_condition_only_if_it_is_strictly_before_the_target(delay, learnable):
    ids = pl.int_range(900, eager=True)
    subjects = pl.DataFrame({"subject_id": ids, "split": ["train", "val", "test"] * 300})
    treated = ids % 2 == 0
    events = pl.concat(
        pl.DataFrame({"subject_id": ids, "time": time, "variable": "x", "value": 10.0 + rise})
        for time, rise in ((0.0, 0 * ids), (1.0, 2 * treated.cast(int) - 1))
    )
    conditions = pl.DataFrame({"subject_id": ids.filter(treated), "time": 1 + delay, "code": "a"})
    score = PEER["score"](events, conditions, subjects, "immediate", warmup=1)
    assert (score.relative_mae < 0.5) == learnable
