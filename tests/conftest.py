import os
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from clef_cli.main import main


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each folder on one worker, so that its session fixtures are built once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CLEF_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CLEF_TEST_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_moment(tmp_path_factory):
    """The folder of a MOMENT with random weights, saved as the published ones are."""
    import torch

    momentfm = pytest.importorskip("momentfm")
    backbone = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_heads": 2, "num_layers": 1}
    config = {
        "task_name": "reconstruction",
        "transformer_type": "encoder_only",
        "transformer_backbone": "google/flan-t5-small",
        "d_model": None,
        "seq_len": 512,
        "patch_len": 8,
        "patch_stride_len": 8,
        "t5_config": {**backbone, "vocab_size": 8},
    }
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("moment")
    momentfm.MOMENTPipeline(config, model_kwargs={}).save_pretrained(folder, config=config)
    return folder


@pytest.fixture(scope="session")
def recorded_up_to():
    """A dose of 0 just before each query says that the record of treatment reaches that far."""

    def extended(conditions, queries):
        code, time = pl.lit(conditions["code"][0]), pl.col("time") - 1e-9
        none = queries.select("subject_id", time, code=code, value=0.0).unique()
        return pl.concat([conditions, none], how="diagonal_relaxed")

    return extended


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line in this process, for its exit status and output."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["clef", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=printed.out, err=printed.err)

    return call
