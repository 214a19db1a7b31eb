import networkx as nx
import numpy as np
import polars as pl
import pytest

from clef import seqcf
from clef.errors import ClefError


def kinds(graph):
    return {
        (source, target): kind
        for source, target, kind in graph.edges["source", "target", "kind"].rows()
    }


@pytest.fixture(scope="module")
def linked():
    """A in History makes Strong 3 times as likely, Weak 1.6 times and Spared a quarter."""
    rng = np.random.default_rng(0)
    cause = rng.random(6_000) < 0.4
    ratios = {"Strong": 3, "Weak": 1.6, "Spared": 0.25}
    later = {
        f"{k}_last": rng.random(6_000) < 0.2 * np.where(cause, r, 1) for k, r in ratios.items()
    }
    return pl.DataFrame({"patient_id": range(6_000), "A_history": cause, **later})


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        ({}, {"Strong"}),
        ({"gamma": 1.3}, {"Strong", "Weak"}),
        ({"two_sided": True}, {"Strong", "Spared"}),
    ],
)
def test_learned_edges_follow_gamma_and_sidedness(linked, options, targets):
    learned = seqcf.graph(linked, **options).edges.filter(kind="learned")
    assert set(learned["source", "target"].rows()) == {("A_history", f"{t}_last") for t in targets}


def test_669_independent_features_have_next_to_no_learned_edges():
    rng = np.random.default_rng(0)
    concepts = [*seqcf.load_study().roles, *(f"C{index}" for index in range(209))]
    names = [
        f"{concept}_{period}" for concept in concepts for period in ("history", "past", "last")
    ]
    columns = {name: rng.random(2_723) < rng.uniform(0.003, 0.3) for name in names}
    counts = seqcf.graph(pl.DataFrame({"patient_id": range(2_723), **columns})).counts()
    assert counts["learned"] + counts["adjusted"] <= 2
    assert (counts["outcome"], counts["pathway"]) == (669, 12)


def test_edges_run_forward_and_every_feature_leads_to_the_outcome(fitted):
    period = {node.name: node.period for node in fitted.graph.nodes}
    edges = kinds(fitted.graph)
    assert all(period[source] < period[target] for source, target in edges)
    assert all((name, "outcome") in edges for name in period if name != "outcome")
    assert edges["Insulin_history", "Glucose_H_last"] == "pathway"


def test_a_drug_whose_crude_ratio_is_near_one_still_gets_its_edge(worlds):
    graph = seqcf.graph(worlds.cohort(worlds.additive, 8_000, 0), worlds.STUDY)
    edge = graph.edges.filter(source="Drug_history", target="Lab_H_last").row(0, named=True)
    assert edge["kind"] == "adjusted"
    assert edge["lower"] < 1 < edge["upper"]


def test_the_study_forces_and_forbids_edges(linked, study_file):
    study = study_file('[graph]\nforce = ["Weak_last -> Spared_last"]\nforbid = ["A -> Strong"]')
    between = {
        pair: kind for pair, kind in kinds(seqcf.graph(linked, study)).items() if kind != "outcome"
    }
    assert between == {("Weak_last", "Spared_last"): "forced"}


def test_a_mistyped_forced_edge_is_refused(linked, study_file):
    with pytest.raises(ClefError, match=r"graph\.force names 'Waek'"):
        seqcf.graph(linked, study_file('[graph]\nforce = ["A -> Waek"]'))


def test_graphml_and_csv_hold_the_same_edges(fitted, tmp_path):
    fitted.graph.save(tmp_path / "graph.graphml")
    fitted.graph.save(tmp_path / "graph.csv")
    network = nx.read_graphml(tmp_path / "graph.graphml")
    assert set(network.edges) == set(pl.read_csv(tmp_path / "graph.csv")["source", "target"].rows())
    assert network.nodes["N18_past"] == {"concept": "N18", "period": "past", "role": "immutable"}
