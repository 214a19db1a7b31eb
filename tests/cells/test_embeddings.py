import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from clef import ClefError, Options
from clef.extras import model_folder
from clef.features.embeddings import esm2, sentences
from clef.features.embeddings.cache import cached
from clef.features.embeddings.embedder import Embedder
from clef.features.embeddings.graph import embed_graph
from clef.tables.code_tables import read_codes
from clef.tables.fasta import read_fasta
from clef_recipes import prepare

SMALL_ESM = "facebook/esm2_t6_8M_UR50D"
PROTEIN = "MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQ"


def downloaded(name):
    try:
        model_folder(name, "")
    except ClefError:
        pytest.skip(f"{name} can't be downloaded")
    return name


def closeness(embedder, training, code, description=None):
    vectors = embedder.fitted(training).embed([(code, description), *training], training)
    return [vectors[0] @ vector for vector in vectors[1:]]


@pytest.fixture(scope="module")
def dataset(make_course, tmp_path_factory):
    return prepare("wot", make_course(), tmp_path_factory.mktemp("data"), factors=["TFA", "TFB"])


def test_a_fasta_record_goes_by_its_gene_symbol_entry_name_and_accession(tmp_path):
    (file := tmp_path / "tfs.fasta").write_bytes(
        b">sp|P1|PO5F1_HUMAN POU domain OS=Homo sapiens GN=POU5F1\r\nMAGH\r\nlasd*\r\n>Sox2 x\nMYNM"
    )
    assert dict(read_fasta(file).rows()) == {
        **dict.fromkeys(["POU5F1", "PO5F1", "P1"], "MAGHLASD"),
        "Sox2": "MYNM",
    }


def test_a_fasta_of_dna_is_refused(tmp_path):
    (file := tmp_path / "genes.fa").write_text(">SOX2\n" + "ACGT" * 20)
    with pytest.raises(ClefError, match="DNA"):
        read_fasta(file)


def test_esm2_through_fair_esm_equals_the_transformers_model():
    transformers, name = pytest.importorskip("transformers"), downloaded(SMALL_ESM)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(PROTEIN, return_tensors="pt")
    states = transformers.EsmModel.from_pretrained(name)(**tokens).last_hidden_state
    expected = states[0, 1:-1].mean(0).detach().numpy()
    assert esm2.embed_proteins(name, [PROTEIN])[0] == pytest.approx(expected, abs=1e-4)


def test_an_esm2_saved_again_by_transformers_gives_the_same_vectors(tmp_path):
    transformers, name = pytest.importorskip("transformers"), downloaded(SMALL_ESM)
    transformers.EsmForMaskedLM.from_pretrained(name).save_pretrained(tmp_path)
    expected = esm2.embed_proteins(name, [PROTEIN])
    assert esm2.embed_proteins(str(tmp_path), [PROTEIN]) == pytest.approx(expected, abs=1e-4)


def test_the_end_of_a_long_protein_counts(monkeypatch):
    monkeypatch.setattr(esm2, "LONGEST", 12)
    one, other = esm2.embed_proteins(downloaded(SMALL_ESM), [PROTEIN, PROTEIN[:-1] + "W"])
    assert np.isfinite(one).all() and np.abs(one - other).max() > 1e-3


@pytest.mark.parametrize("length", [1, 1022, 1023, 1534, 5000])
def test_windows_cover_every_residue_within_the_limit(length):
    parts = [range(length)[window] for window in esm2.windows(length)]
    assert set().union(*parts) == set(range(length))
    assert {len(part) for part in parts} == {min(length, 1022)}


def test_factors_missing_from_the_fasta_are_named(dataset, tmp_path, caplog):
    (file := tmp_path / "tfs.fasta").write_text(f">tfa\n{PROTEIN}")
    options = Options(sequences=file, embedding_model=downloaded(SMALL_ESM))
    embedder = Embedder.chosen(options, dataset)
    embedder.fitted([("TFA", None), ("TFB", None)])
    assert "1 of 2 codes have no sequence" in caplog.text and "TFB" in caplog.text
    with pytest.raises(ClefError, match=r"'TFB', has a sequence.*'tfa'"):
        embedder.fitted([("TFB", None)])


def test_text_places_a_new_code_by_its_meaning():
    training = [("a", "intravenous antibiotic"), ("b", "insulin infusion"), ("c", "hip surgery")]
    embedder = Embedder("text", downloaded(sentences.MODEL))
    assert np.argmax(closeness(embedder, training, "d", "a drug for diabetes")) == 1


@pytest.mark.parametrize(
    ("codes", "new"),
    [
        (["icd//E11.9", "icd//E78.0", "icd//I11.9"], "icd//E11.65"),
        (["renal|dialysis|acute", "renal|drugs|loop", "heart|dialysis|acute"], "renal|dialysis|x"),
    ],
)
def test_a_hierarchy_places_a_code_nearest_its_sibling_then_its_cousin(codes, new):
    sibling, cousin, stranger = closeness(Embedder("hierarchy"), [(c, None) for c in codes], new)
    assert sibling > cousin > stranger


def test_a_graph_places_a_node_nearest_those_that_share_its_neighbours():
    edges = [(drug, target) for drug in ("a1", "a2", "a3") for target in ("s", "t")]
    edges += [(drug, target) for drug in ("b1", "b2") for target in ("u", "v")]
    edges += [(drug, "hub") for drug in ("a1", "a2", "a3", "b1", "b2")]
    catalogue = embed_graph(pl.DataFrame(edges, ["Source", "Target"], orient="row"))
    training = [(f"drug//{name}", None) for name in ("a1", "a2", "b1", "b2")]
    near = closeness(Embedder("graph", catalogue=catalogue), training, "drug//A3")
    assert min(near[:2]) > max(near[2:])


@pytest.mark.parametrize("form", ["columns.csv", "lists.csv", "lists.parquet"])
def test_vectors_may_be_columns_or_lists(tmp_path, form):
    columns = {"x": [1, 3], "y": [2.5, -4]} if "columns" in form else {"v": [[1, 2.5], [3.0, -4]]}
    frame = pd.DataFrame({"code": ["007", "b"], **columns})
    (frame.to_csv if form.endswith("csv") else frame.to_parquet)(tmp_path / form)
    assert read_codes(tmp_path / form).rows() == [("007", [1, 2.5]), ("b", [3, -4])]


def test_a_vector_is_computed_once():
    asked = []

    def compute(texts):
        asked.extend(texts)
        return np.array([[len(text)] for text in texts], dtype=float)

    cached("model", ["a", "bb"], compute)
    assert cached("model", ["bb", "ccc"], compute).tolist() == [[2], [3]]
    assert asked == ["a", "bb", "ccc"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embeddings": "esm2"}, "--sequences"),
        ({"embeddings": "esm"}, "words, graph, text, esm2"),
        ({"embeddings": "text", "graph": "edges.csv"}, "--graph only with"),
    ],
)
def test_a_wrong_choice_of_embeddings_names_the_fix(dataset, options, message):
    with pytest.raises(ClefError, match=message):
        Embedder.chosen(Options(**options), dataset)


def test_a_missing_sentence_encoder_says_how_to_add_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ClefError, match="text extra"):
        sentences.embed_sentences(sentences.MODEL, ["insulin"])
