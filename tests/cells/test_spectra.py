import numpy as np
import polars as pl
import pytest

from clef.evaluation.spectra import Spectrum, similarity_graph, spectra, thin
from clef.plots.style import to_svg
from clef_recipes import prepare
from clef_recipes.simulators import icu


@pytest.fixture(scope="module")
def graph():
    return similarity_graph(np.random.default_rng(0).standard_normal((400, 4)), neighbours=8)


def test_the_median_subject_has_the_neighbours_asked_for(graph):
    assert np.median(graph.sum(axis=1)) == pytest.approx(8, abs=1)
    assert not graph.diagonal().any()


def test_overlap_falls_from_nearly_all_to_none(graph):
    rng, groups = np.random.default_rng(0), np.arange(400)
    splits = [thin(graph, groups, chance, rng) for chance in (0, 0.5, 1)]
    assert (len(splits[0].train), len(splits[0].test)) == (320, 80)
    assert (
        splits[0].overlap > 0.95 and splits[0].overlap > splits[1].overlap > splits[2].overlap == 0
    )
    links, middle = graph.toarray(), splits[1]
    assert middle.overlap == np.mean([links[node, middle.train].any() for node in middle.test])


def test_a_group_never_spans_a_split(graph):
    groups = np.arange(400) // 5
    split = thin(graph, groups, 0.2, np.random.default_rng(0))
    assert len(split.test) and not set(groups[split.train]) & set(groups[split.test])


def test_the_area_is_the_mean_height_of_the_curve():
    rows = {"head": "clef", "overlap": [1.0, 0.0, 0.25], "relative_mae": [0.5, 1.0, 0.5]}
    assert Spectrum(pl.DataFrame(rows)).areas == {"clef": 0.25 * 0.75 + 0.75 * 0.5}


def test_patients_get_a_curve_for_each_head(tmp_path):
    dataset = prepare("table", icu.simulate(subjects=120), tmp_path / "data")
    spectrum = spectra(dataset, [0, 1], neighbours=3, max_steps=2)
    assert spectrum.table["head"].to_list() == ["clef", "direct"] * 2
    assert spectrum.table["overlap"][0] > 0.5 and spectrum.table["overlap"][-1] == 0
    assert "direct: area" in to_svg(spectrum.plot())


def test_a_time_courses_sides_share_no_cell(course, tmp_path, monkeypatch):
    dataset, seen = prepare("wot", course, tmp_path / "data", trajectories=200), []

    def record(part, options):
        both = [part.tables(side).events.collect() for side in ("train", "test")]
        seen.append(
            [
                set(map(tuple, e.group_by("subject_id", "time").agg("value")["value"].to_list()))
                for e in both
            ]
        )
        return {"head": str(options.head), "relative_mae": 1.0, "mae": 1.0}

    monkeypatch.setattr("clef.evaluation.spectra._score", record)
    spectra(dataset, [0])
    assert seen[0][1] and not seen[0][0] & seen[0][1]
