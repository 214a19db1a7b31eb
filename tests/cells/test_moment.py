import shutil
import sys

import numpy as np
import polars as pl
import pytest
from safetensors.torch import load_file, save_file

import clef
from clef.model.encoders.moment import Frozen
from clef_recipes import prepare

pytest.importorskip("momentfm")


@pytest.fixture(scope="module")
def dataset(make_course, tmp_path_factory):
    return prepare("wot", make_course(), tmp_path_factory.mktemp("data"), trajectories=60)


def test_the_newest_step_of_a_partial_patch_counts(tiny_moment):
    history = np.random.default_rng(0).standard_normal((11, 2)).astype(np.float32)
    other = history.copy()
    other[-1, 0] += 1
    one, two = Frozen(tiny_moment).embed([history, other]).reshape(2, 2, -1)
    assert np.abs(one[0] - two[0]).max() > 0.01
    assert one[1] == pytest.approx(two[1], abs=1e-5)


def test_a_history_is_encoded_once(tiny_moment):
    frozen, history = Frozen(tiny_moment), np.ones((3, 2), dtype=np.float32)
    first = frozen.embed([history])
    frozen.model.embed = None
    assert np.isfinite(first).all() and (frozen.embed([history]) == first).all()


@pytest.mark.parametrize("head", ["clef", "direct"])
def test_a_run_is_causal_and_carries_its_own_moment(tiny_moment, dataset, tmp_path, head):
    model = shutil.copytree(tiny_moment, tmp_path / "model")
    options = {"encoder": "moment", "moment_model": model, "head": head, "max_steps": 10}
    clef.fit(dataset, out=tmp_path / "run", **options)
    shutil.rmtree(model)
    run = clef.Run.load((tmp_path / "run").rename(tmp_path / "moved"))
    events = dataset.tables("test").events.collect()
    first = events["subject_id"][0]
    among_all = run.predict(events, [1.5, 5]).table.filter(subject_id=first, time=1.5)
    alone = run.predict(events.filter(pl.col("time") < 1.5, subject_id=first), [1.5]).table
    assert alone["value"].to_numpy() == pytest.approx(among_all["value"].to_numpy(), abs=1e-4)


def test_a_model_that_lacks_weights_is_refused_and_not_left_random(tiny_moment, tmp_path):
    model = shutil.copytree(tiny_moment, tmp_path / "model")
    weights = load_file(tiny_moment / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "block.0" not in k}, model / "model.safetensors")
    with pytest.raises(clef.ClefError, match="whole MOMENT"):
        Frozen(model)


def test_missing_weights_give_the_command_that_fetches_them(dataset, tmp_path, monkeypatch):
    def unreachable(*_):
        raise FileNotFoundError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(clef.ClefError, match="hf download AutonLab/MOMENT-1-small"):
        clef.fit(dataset, out=tmp_path / "run", encoder="moment")


def test_a_missing_package_gives_the_command_that_adds_it(dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "momentfm", None)
    with pytest.raises(clef.ClefError, match="pip install --no-deps momentfm"):
        clef.fit(dataset, out=tmp_path / "run", encoder="moment")
