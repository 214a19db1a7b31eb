import polars as pl

from clef_recipes import prepare
from clef_recipes.datamodules import TableDataModule


def test_prepare_data_writes_the_same_dataset_as_the_command(tmp_path):
    rows = [(s, float(t), "ph", 7 + (s + t) % 5 / 10) for s in range(20) for t in range(6)]
    events = pl.DataFrame(rows, ["subject_id", "time", "variable", "value"], orient="row")
    module = TableDataModule(events, tmp_path / "module", seed=3)
    module.prepare_data()
    direct = prepare("table", events, tmp_path / "direct", seed=3)
    assert module.dataset.fingerprint == direct.fingerprint
    assert module.training_steps == 84
