"""What lets the pages run in seconds and offline: short fits, tiny models and local demos."""

import logging
import shutil
from dataclasses import replace
from functools import cache

import pytest

from clef.options import Options
from clef.training.hardware import Hardware

from .props import Props

STEPS = 4
DEMOS = {"eicu": "eicu-demo", "mimic": "mimic-iv-demo"}


@pytest.fixture(scope="session")
def props(tmp_path_factory):
    return Props(tmp_path_factory.mktemp("props"))


@pytest.fixture(autouse=True)
def short_fits_on_one_core(monkeypatch):
    sized, chosen = Options.sized_for, Hardware.chosen
    monkeypatch.setattr(
        Options, "sized_for", lambda *given: replace(sized(*given), max_steps=STEPS)
    )
    monkeypatch.setattr(Hardware, "chosen", lambda _, precision, __: chosen("cpu", precision, 1))


@pytest.fixture(scope="session")
def tiny_esm(tmp_path_factory):
    @cache
    def saved():
        from transformers import EsmConfig, EsmForMaskedLM

        sizes = {"hidden_size": 8, "intermediate_size": 32, "num_attention_heads": 2}
        config = EsmConfig(
            vocab_size=33,
            pad_token_id=1,
            num_hidden_layers=1,
            position_embedding_type="rotary",
            **sizes,
        )
        folder = tmp_path_factory.mktemp("esm")
        EsmForMaskedLM(config).save_pretrained(folder, save_original_format=False)
        return folder

    return saved


@pytest.fixture
def room(tmp_path, monkeypatch, request, tiny_esm):
    """An empty working folder, on a machine that downloads nothing and whose lab stops at once."""

    def hub_file(name, file):
        return (tiny_esm() if "esm2" in name else request.getfixturevalue("tiny_moment")) / file

    def demo(source, folder, vitals=False):
        real = request.getfixturevalue("real_data") / DEMOS[source]
        return shutil.copytree(real, folder, dirs_exist_ok=True)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", hub_file)
    monkeypatch.setattr("clef_recipes.hospital.download.fetch_demo", demo)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("webbrowser.open", lambda _: None)
    monkeypatch.setenv("CLEF_CACHE", str(tmp_path / ".cache"))
    for package in ("clef", "clef_recipes"):  # the command line replaces them
        monkeypatch.setattr(logging.getLogger(package), "handlers", [])
    monkeypatch.chdir(tmp_path)
    return tmp_path
