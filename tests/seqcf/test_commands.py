import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import polars as pl
import pytest
from typer.testing import CliRunner

from clef import seqcf
from clef.errors import ClefError
from clef.report.study import study_page, study_report
from clef_cli.main import app


def clef(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    clef(f"simulate longcovid --subjects 1500 --out {folder}/raw")
    clef(f"seqcf build {folder}/raw --out {folder}/cohort.parquet")
    clef(f"seqcf fit {folder}/cohort.parquet --out {folder}/study")
    return folder


@pytest.mark.parametrize(
    ("line", "text", "key"),
    [
        ("build raw --out again.csv", "1,500 patients", "steps"),
        ("audit cohort.parquet --plot figure.svg", "Persistence", "violations"),
        ("cascade cohort.parquet --top 2 --plot figure.svg", "by indication", "cascades"),
        ("graph cohort.parquet --out figure.svg", "pathway", "edges"),
        ("fit cohort.parquet --out refit", "AUROC", "auroc"),
        (
            "explain study cohort.parquet --patient 3 --patient 8 --plot figure.svg",
            "advice",
            "plans",
        ),
        (
            "simulate study cohort.parquet --give Insulin --plot figure.svg",
            "comparable",
            "features",
        ),
        (
            "trial raw --treat Insulin --grace 30 --horizon 365 --plot figure.svg",
            "Flow of patients",
            "protocol",
        ),
    ],
)
def test_each_command_prints_tables_or_one_json_document(folder, line, text, key, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "figure.svg").unlink(missing_ok=True)
    assert text in clef(f"seqcf {line}")
    assert json.loads(clef(f"seqcf {line.split(' --plot')[0]} --json"))[key]
    if "figure.svg" in line:
        assert ElementTree.parse("figure.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("judge", ["", "--study study"])
def test_the_file_from_explain_passes_the_audit(folder, judge, monkeypatch):
    monkeypatch.chdir(folder)
    clef("seqcf explain study cohort.parquet --out plans.csv")
    found = json.loads(
        clef(f"seqcf audit cohort.parquet --counterfactuals plans.csv --json {judge}")
    )
    assert found["plausible"] == found["counterfactuals"] == pl.read_csv("plans.csv").height


@pytest.mark.parametrize(
    "line", ["build raw --out raw/events.parquet", "explain study --out study/cohort.parquet"]
)
def test_no_command_overwrites_its_input(folder, line, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(ClefError, match="inputs"):
        clef(f"seqcf {line}")


def test_an_audit_imports_nothing_heavy(folder):
    script = (
        "import sys; from clef_cli.main import app;"
        f"app(['seqcf', 'audit', {str(folder / 'cohort.parquet')!r}], standalone_mode=False);"
        "heavy = {'torch', 'scipy', 'sklearn', 'matplotlib', 'lightgbm', 'networkx'};"
        "print(sorted(heavy & set(sys.modules)))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stdout.splitlines()[-1] == "[]"


def test_the_page_gathers_every_part(folder):
    study_report(folder / "study", folder / "study.html")
    page = (folder / "study.html").read_text()
    for part in (
        "Audit",
        "Cascades",
        "Confounding by indication",
        "Graph",
        "Outcome model",
        "Plans",
    ):
        assert f">{part}</h2>" in page
    assert "Insulin in History" in page
    assert page.count("not advice on care") == page.count('class="note"') == 1


def test_a_trial_is_written_as_a_table_and_a_page_and_is_kept_for_the_report(folder, monkeypatch):
    monkeypatch.chdir(folder)
    shutil.copytree("study", "kept")
    line = "seqcf trial raw --treat insulin --grace 30 --horizon 365 --add-to kept"
    clef(f"{line} --out trial.csv --report trial.html")
    answer = json.loads(clef(f"{line} --json"))
    table, [kept] = pl.read_csv("trial.csv"), seqcf.load("kept").trials
    assert table.columns[:6] == ["time", "treated", "untreated", "difference", "lower", "upper"]
    assert table["difference"][-1] == answer["difference"] == kept.at_horizon["difference"]
    for page in ((folder / "trial.html").read_text(), study_page(seqcf.load("kept")).html()):
        assert "Start Insulin within 30 days" in page
        assert f"{answer['difference']:+.3f}" in page


def test_a_users_names_stay_text_on_the_page(worlds):
    name = "<script>$x_$"
    cohort = worlds.cohort(worlds.masked, 800, 0).rename({"Drug_history": f"{name}_history"})
    page = study_page(seqcf.fit(cohort, seqcf.Study(taxonomy={"intervention": [name]}))).html()
    assert "<script>" not in page
    assert "&lt;script&gt;$x_$ in History" in page
    assert "could check nothing" in page
