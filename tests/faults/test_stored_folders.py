"""Opening a folder that is damaged, newer, or someone else's."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

from clef import outputs
from clef.errors import ClefError

READERS = {
    "dataset": ["fit dataset {tiny} --out new", "evaluate run --data dataset"],
    "run": ["predict run raw/events.parquet --at +6 --out new.csv", "report run --out new.html"],
    "study": ["seqcf explain study --patient 1", "seqcf audit cohort.csv --study study"],
}
DAMAGES = {
    "cut short": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "missing": Path.unlink,
}


def needed_files(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))
    return sorted(name for name in names if not name.startswith((".", "logs/")))


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("kind", READERS)
def test_each_damaged_file_is_refused_by_name(kind, damage, clef, made, work):
    for name in needed_files(made / kind):
        DAMAGES[damage](work / kind / name)
        assert name in clef(work, READERS[kind][damage == "missing"]).refusal()
        shutil.copy(made / kind / name, work / kind / name)


@pytest.mark.parametrize("kind", READERS)
def test_a_cut_file_is_refused_in_a_copy_that_lost_its_hidden_files(kind, clef, made, work):
    (work / kind / ".clef-files.json").unlink()
    line = READERS[kind][0]
    unread_by_fit = ("test/", "subjects", "plans", "counterfactuals")
    for name in (n for n in needed_files(made / kind) if not n.startswith(unread_by_fit)):
        DAMAGES["cut short"](work / kind / name)
        assert "again" in clef(work, line).refusal(), name
        shutil.copy(made / kind / name, work / kind / name)


@pytest.mark.parametrize(
    "name", ["run/weights.safetensors", "study/risk.txt", "dataset/train/00000.parquet"]
)
def test_one_changed_byte_is_refused(name, clef, work):
    content = bytearray((work / name).read_bytes())
    content[len(content) // 2] ^= 1
    (work / name).write_bytes(content)
    assert "changed" in clef(work, READERS[name.partition("/")[0]][0]).refusal()


@pytest.mark.parametrize("kind", READERS)
def test_a_newer_format_is_refused_by_every_reader(kind, clef, work):
    manifest = work / kind / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 999}))
    for line in READERS[kind]:
        assert "Upgrade Clef" in clef(work, line).refusal()


def test_a_run_needs_no_logs(clef, work):
    shutil.rmtree(work / "run" / "logs")
    clef.succeed(work, READERS["run"][0])


def test_a_damaged_newest_run_is_not_passed_over_for_an_older_one(made, tmp_path):
    for name in ("older", "newer"):
        shutil.copytree(made / "run", tmp_path / name)
    (tmp_path / "newer" / "manifest.json").write_text("{")
    assert outputs.newest(tmp_path, "run").name == "newer"


class Trap:
    """Makes a file when it is unpickled."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


@pytest.mark.parametrize("kind", ["run", "study"])
def test_a_pickle_in_place_of_any_stored_file_is_not_run(kind, clef, made, work):
    trap = pickle.dumps(Trap(marker := work / "sprung"))
    (work / kind / ".clef-files.json").unlink()  # whoever sets the trap can mend the digests
    for name in needed_files(made / kind):
        (work / kind / name).write_bytes(trap)
        clef(work, READERS[kind][0]).refusal()
        shutil.copy(made / kind / name, work / kind / name)
    assert not marker.exists()
    pickle.loads(trap).close()
    assert marker.exists()


def test_a_pickle_in_place_of_a_checkpoint_is_not_run(clef, work):
    line, marker = "fit dataset {tiny} --max-steps 52 --out new", work / "sprung"
    changes = clef.succeed(work, line).changes
    shutil.rmtree(work / "new")
    saved = next(n for n, change in enumerate(changes) if change.endswith("/forecasts.ckpt"))
    clef(work, line, kill_at=saved + 1)
    [checkpoint] = outputs.unfinished_folder(work / "new").rglob("forecasts.ckpt")
    checkpoint.write_bytes(pickle.dumps(Trap(marker), protocol=2))
    assert "checkpoint" in clef(work, line).refusal()
    assert not marker.exists()


def test_the_text_model_that_a_run_names_can_bring_no_code_of_its_own(tmp_path):
    pytest.importorskip("sentence_transformers")
    from clef.features.embeddings.sentences import embed_sentences

    modules = [{"idx": 0, "name": "0", "path": "", "type": "custom.Encoder"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    with pytest.raises(ClefError):
        embed_sentences(str(tmp_path), ["insulin"])
    assert not (tmp_path / "sprung").exists()
