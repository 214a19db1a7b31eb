"""A study's views in real Chromium, against a real `clef lab`."""

import re

import polars as pl
import pytest

from clef import seqcf

from .driver import MARKUP, assert_shows

# Whether any point of an arrow lies inside a box, and whether each has a head that can be seen.
INSPECT_ARROWS = """(flow) => {
  const boxes = [...flow.querySelectorAll(".box")].map((box) => box.getBoundingClientRect());
  const isInside = ({ x, y }) =>
    boxes.some((b) => x > b.left + 2 && x < b.right - 2 && y > b.top && y < b.bottom);
  return [...flow.querySelectorAll("g")].map((arrow) => {
    const path = arrow.querySelector("path"), length = path.getTotalLength();
    const points = Array.from({ length: 200 }, (_, step) =>
      path.getPointAtLength((step * length) / 200).matrixTransform(path.getScreenCTM()));
    const hasHead = arrow.querySelector("polygon").getBoundingClientRect().width > 3;
    return { isHidden: points.some(isInside), hasHead, span: points.at(-1).x - points[0].x };
  });
}"""


@pytest.fixture(scope="module")
def cohort(study):
    return seqcf.load(study).cohort.frame


def test_a_what_if_exports_the_intervals_crude_rates_and_subgroup_that_it_shows(lab):
    lab.open("study").pick("Subgroup", "E11_history=1").pick("Subgroup", "age>=40")
    table = lab.agreed("simulation", "simulation.csv")
    assert set(table["subgroup"]) == {"E11_history=1 and age>=40"}
    assert "where Type 2 diabetes (E11) in History and age>=40?" in lab.text(".content h2")
    figures = "difference", "lower", "upper", "factual", "counterfactual", "^crude.*$"
    for feature in ("Glucose_H_last", "outcome"):
        row = table.filter(feature=feature).select(pl.col(name) * 100 for name in figures).row(0)
        assert_shows(lab.text(f"[data-feature={feature}]"), *row)


def test_a_subgroup_of_nobody_is_an_error_that_names_the_control(lab):
    error = lab.open("study").pick("Subgroup", "age>=200").text("[role=alert]")
    assert error.endswith("has age>=200. Change “Subgroup”.")
    assert lab.texts(".flow") == []
    assert len(lab.press("Remove age>=200").texts(".flow")) == 1


def test_arrows_pass_behind_no_box_and_have_heads_on_a_second_tab_too(lab):
    for source in ("study", "twin"):
        lab.open(source).press("Add an intervention").press("Add an intervention")
        arrows = lab.page.locator(".flow").evaluate(INSPECT_ARROWS)
        assert max(arrow["span"] for arrow in arrows) > 500
        assert all(arrow["hasHead"] and not arrow["isHidden"] for arrow in arrows)


def test_a_box_has_room_for_a_long_concept_name(lab):
    lab.open("study").choose("Intervention", "Lisinopril")
    assert any(title.endswith("a_week_apart high") for title in lab.texts(".box h4"))
    spills = "boxes => boxes.map((box) => box.scrollHeight > box.clientHeight)"
    assert not any(lab.page.locator(".box").evaluate_all(spills))


def test_a_trial_shows_the_numbers_of_its_table_and_command_straight_after_typing(lab):
    lab.open("study", "Target trial").pick("Subgroup", "age>=50")
    table = lab.type("Ahead (days)", "300").agreed("trial", "trial.csv")
    assert "--treat Insulin --grace 30 --horizon 300 --where 'age>=50'" in lab.command("trial")
    figures = "treated", "untreated", "difference", "lower", "upper", "^naive.*$"
    last = table.select(pl.col(name) * 100 for name in figures).row(-1)
    assert_shows(" ".join(lab.texts(".tiles dd:not(.small)")), *last)
    error = lab.set("Start within (days)", "400").text("[role=alert]")
    assert error.startswith("“Start within” is 400.")


def test_a_study_with_no_records_shows_the_trial_that_it_keeps(lab, study):
    [kept] = seqcf.load(study).trials
    assert lab.open("twin", "Target trial").text(".content h2") == kept.question
    assert lab.table("kept-trial", "trial.csv")["time"].to_list() == kept.table["time"].to_list()
    assert "--records" in lab.text("aside")


@pytest.mark.parametrize("text", ["Diabetes", "E11", "type 2 diabetes female"])
def test_a_search_finds_the_patients_who_have_a_concept(lab, cohort, text):
    wanted = cohort.filter(pl.any_horizontal(pl.col("^E11_.*$") == 1))
    wanted = wanted.filter(pl.col("sex").str.starts_with("f") | ("female" not in text))
    found = lab.open("study", "Patient").search("Patient", text)
    assert {name for name, _ in found} <= set(wanted["patient_id"])
    assert all("Type 2 diabetes (E11)" in detail for _, detail in found)
    assert f"{wanted.height - 30:,} more" in lab.text("[role=listbox][aria-label=Patient]")


def test_a_list_leads_to_patients_whose_plans_agree_with_their_table_and_command(lab):
    name, _ = lab.open("study", "Patient").search("Patients with a plan", "")[5]
    plans = lab.pick("Patients with a plan", name).agreed("plans", "plans.csv")
    assert lab.text(".title h2") == f"Patient {name}"
    expected = 100 * (plans["risk"] - plans["expected_shift"])
    assert len(expected)
    assert_shows(" ".join(lab.texts("[data-view=plans] td:nth-child(2)")), *expected)
    assert lab.pick("Patient", "<img").text(".title h2") == f"Patient {MARKUP}"


def test_switching_off_a_carried_chronic_code_is_refused_by_the_page_and_its_command(lab, cohort):
    patient = cohort.filter(E11_history=1, E11_past=0, E11_last=0)["patient_id"][-1]
    lab.open("study", "Patient").pick("Patient", patient)
    assert lab.button("E11_last").inner_text() == "○ carried"
    violations = lab.press("E11_last").agreed("verdict", "verdict.csv")
    assert "P1" in violations["constraint"]
    assert lab.text("[role=status] > b") == "Refused"
    constraints = [re.search(r"\((P\d)", line)[1] for line in lab.texts("[role=status] li")]
    assert constraints == violations["constraint"].to_list()

    lab.press("Undo the changes").press("Metoprolol_history")
    assert lab.agreed("verdict", "verdict.csv").is_empty()
    assert lab.text("[role=status] > b").strip() == "Plausible."


def test_the_audit_counts_the_rows_of_its_table_and_names_concepts_in_words(lab):
    table = lab.open("study", "Audit").agreed("audit", "audit.csv")
    shown = lab.texts("[data-view=audit] tbody tr")
    for row, constraint in zip(shown, ("P1", "P2"), strict=False):
        counts = table[constraint].sum(), 100 * table[constraint].mean()
        assert_shows(row.removeprefix(constraint), *counts)
    assert any("Chronic kidney disease (N18)" in row for row in shown)


def test_one_features_edges_are_the_ones_that_are_exported(lab):
    lab.open("study", "Graph").pick("Edges of one feature", "N17_last")
    edges = lab.agreed("graph", "graph.csv")
    assert all("N17_last" in ends for ends in edges["source", "target"].rows())
    ratios = edges.filter(pl.col("kind") != "outcome")["relative_risk"].sort()
    shown = sorted(float(text.split()[0]) for text in lab.texts("tbody td:last-child"))
    assert shown == pytest.approx(ratios.to_list(), abs=0.0051)
    assert lab.page.locator("img").evaluate("i => i.decode().then(() => i.naturalWidth)") > 300


def test_a_typed_path_with_a_step_that_is_not_estimable_says_so(lab, cohort):
    assert cohort["I50_last"].sum() == 0
    lab.open("study", "Cascades").type("Your own path", "N18_history,N17_past,I50_last")
    first, second = lab.agreed("cascades", "cascades.csv").to_dicts()
    crude = lab.page.locator("figure", has_text="Each step").locator("td:nth-child(4)")
    estimable, other = (
        text.replace("\N{NON-BREAKING HYPHEN}", " ") for text in crude.all_inner_texts()
    )
    assert_shows(estimable, first["relative_risk"], first["lower"], first["upper"])
    assert (other, second["relative_risk"]) == ("not estimable", None)
    assert lab.download("cascades", "picture.png").startswith(b"\x89PNG")
    assert (
        lab.set("Your own path", "N18_history").text("[role=alert]").startswith("“Your own path”")
    )
