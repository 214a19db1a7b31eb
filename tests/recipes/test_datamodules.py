import polars as pl
from lightning import Trainer
from polars.testing import assert_frame_equal

import clef
from clef_recipes import prepare
from clef_recipes.datamodules import TableDataModule
from clef_recipes.simulators import icu, simulation


def test_prepare_data_writes_the_same_dataset_as_the_command(tmp_path):
    rows = [(s, float(t), "ph", 7 + (s + t) % 5 / 10) for s in range(20) for t in range(6)]
    events = pl.DataFrame(rows, ["subject_id", "time", "variable", "value"], orient="row")
    module = TableDataModule(events, tmp_path / "module", seed=3)
    module.prepare_data()
    direct = prepare("table", events, tmp_path / "direct", seed=3)
    assert module.dataset.fingerprint == direct.fingerprint
    assert module.training_steps == 84


def test_a_plain_trainer_goes_from_raw_files_to_the_run_that_fit_gives(tmp_path):
    simulation.write(icu.simulate(60), tmp_path / "raw")
    data = TableDataModule(tmp_path / "raw", tmp_path / "data", clef.Options(width=16, layers=1))
    data.prepare_data()
    model = clef.ForecastModule(data)
    Trainer(max_steps=100, accelerator="cpu", default_root_dir=tmp_path).fit(model, data)
    plain = clef.save_run(model, data, tmp_path / "plain")
    fitted = clef.fit(data.path, out=tmp_path / "run", width=16, layers=1, max_steps=100)
    asked = tmp_path / "raw" / "events.parquet", "+6"
    assert_frame_equal(*(run.edit(*asked, give="insulin").table for run in (plain, fitted)))
