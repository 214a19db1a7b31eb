import json
import shutil
import socket
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from starlette.testclient import TestClient

import clef
from clef.lab.app import make_app
from clef.lab.runs.findings import may_be_chance
from clef.lab.runs.served import code_labels
from clef.lab.search import Roster, Search
from clef.lab.server import open_sources, serve
from clef.lab.wording import on_the_page

from .driver import LONG_CODES

HOME = "http://127.0.0.1:8750"
ASKED = {"subject": "7", "steps": 5, "horizon": 24}
INSULIN = {"kind": "give", "name": "insulin", "at": 2, "amount": 4.123456789}
HALVED = {"kind": "scale", "name": "glucose", "amount": 0.5}
RULE = {"kind": "rule", "name": "insulin", "when": "glucose>120", "every": 6}
WITHHELD = {"kind": "withhold", "name": "insulin"}
HIGH = {"thresholds": [{"variable": "glucose", "sign": ">", "value": 150}]}


def client_of(*folders, **options):
    return TestClient(make_app(open_sources(folders, **options)), base_url=HOME)


@pytest.fixture(scope="module")
def client(run, study):
    return client_of(run.path, study)


@pytest.mark.parametrize("view", ["futures", "chances"])
@pytest.mark.parametrize(
    "question",
    [
        {"plans": {"A": [RULE, INSULIN], "B": [], "C": [WITHHELD]}},
        {"plans": {"A": [INSULIN], "B": [INSULIN]}},
        {"plans": {"A": [WITHHELD | {"name": "unseen"}], "B": [RULE | {"name": LONG_CODES[0]}]}},
        {"plans": {"D": [HALVED]}, "rollout": True, "later_conditions": False},
    ],
    ids=["mixed", "twins", "empty", "rollout"],
)
def test_a_views_command_writes_the_table_that_it_exports(client, reproduce, view, question):
    def post(path=""):
        return client.post(f"/api/0/{view}{path}", json=ASKED | HIGH | question)

    written = reproduce(post().json()["command"], post("/inputs.zip").content)
    exported = pl.read_csv(post(f"/{view}.csv").content, infer_schema_length=None)
    assert_frame_equal(exported, written[f"{view}.csv"])


@pytest.mark.parametrize(
    ("view", "question"),
    [
        ("0/chances", ASKED | HIGH),
        (
            "0/dose",
            {
                "subject": "7",
                "steps": 5,
                "code": "insulin",
                "variable": "glucose",
                "high": 140,
                "lag": 3,
            },
        ),
        ("0/effect", {"code": "insulin", "variable": "glucose"}),
        ("1/simulation", {"give": ["Insulin@past"]}),
        ("1/plans", {}),
        ("1/kept-trial", {"number": 0}),
    ],
)
def test_a_view_exports_its_picture(client, view, question):
    assert client.post(f"/api/{view}/picture.png", json=question).content.startswith(b"\x89PNG")


def test_the_picture_of_two_plans_of_the_same_drugs_names_both_over_the_pages_times(run):
    shared = [{"kind": "give", "name": code} for code in LONG_CODES]
    plans = {
        letter: [
            shared[0],
            INSULIN | {"amount": dose},
            shared[1],
            {"kind": "give", "name": "antibiotic"},
        ]
        for letter, dose in [("A", 4), ("C", 9)]
    }
    [source] = open_sources([run.path])
    answer = source.views["futures"].answer(
        json.dumps(ASKED | {"plans": plans, "back": 6}).encode()
    )
    figure = answer.picture()
    factual, first, second = (" ".join(t.get_text().split()) for t in figure.legends[0].texts)
    assert (factual, first[:7], second[:7]) == ("Treated as recorded", "Plan A:", "Plan C:")
    assert "insulin@+2=4;" in first and "insulin@+2=9;" in second
    colours = [line.get_color() for line in figure.legends[0].get_lines()]
    assert colours == [answer.content["looks"][key]["colour"] for key in ("factual", "A", "C")]
    assert {axes.get_xlim() for axes in figure.axes} == {(-6, 24)}


def test_one_marginal_detection_among_many_variables_and_times_could_be_chance():
    differences = {f"noise {n}": [0.5, -0.5, 0.2, 0.0] for n in range(16)}
    differences |= {"marginal": [0.1, 1.1, 0.3, 0.2], "clear": [0.1, 2.5, 1.5, 0.4]}
    change = pl.col("difference")
    changes = pl.DataFrame(differences).unpivot(value_name="difference")
    changes = changes.with_columns(lower=change - 1, upper=change + 1, verdict=pl.lit(""))
    assert set(differences) - set(may_be_chance(changes, {})) == {"clear"}
    assert may_be_chance(changes.filter(variable="marginal", difference=1.1), {}) == []
    expected = changes.filter(pl.col("variable") != "clear").with_columns(change * 1.3)
    assert "marginal" in may_be_chance(expected, {})
    assert "marginal" not in may_be_chance(expected, {"marginal": 16})


def test_usual_care_is_forecast_from_the_chosen_steps_alone(client, run):
    tables = run.dataset().tables()
    events, conditions = (t.filter(subject_id="7") for t in (tables.events, tables.conditions))
    now = events.collect()["time"].unique().sort()[4]
    past = {"events": events, "conditions": conditions}
    past = {name: rows.filter(pl.col("time") <= now) for name, rows in past.items()}
    expected = run.predict(at=[now + 24], subjects=tables.subjects, **past).table
    for panel in client.post("/api/0/futures", json=ASKED | {"usual_care": True}).json()["panels"]:
        value = expected.filter(variable=panel["variable"])["value"].item()
        assert panel["curves"]["usual"]["value"][-1] == pytest.approx(value, rel=1e-5)


def test_pages_hold_every_variable_once_with_the_pinned_first(client, run):
    question = ASKED | {"pinned": ["wbc"]}
    pages = [client.post("/api/0/futures", json=question | {"page": n}).json() for n in (0, 1)]
    names = [panel["variable"] for page in pages for panel in page["panels"]]
    assert (names[0], sorted(names)) == ("wbc", sorted(run.variables))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ["165", "65", "=1+2", "male-9"]),
        ("65", ["65", "165"]),
        ("=1+", ["=1+2"]),
        (".*", []),
        ("age 65", ["165", "=1+2"]),
        ("age=65.4", ["165"]),
        ("AGE < 65 and sex != male", ["65"]),
        ("male", ["male-9", "165"]),
        ("stage I", ["165"]),
        ("lives alone", ["65"]),
        ("age old", []),
    ],
)
def test_a_search_reads_ids_literally_and_features_by_their_values(text, expected):
    people = pl.DataFrame(
        {
            "id": ["165", "65", "=1+2", "male-9"],
            "age": [65.4, 30, 65, None],
            "sex": ["male", "female", "Female", None],
            "stage": ["I", "II", "III", "II"],
            "lives alone": [0, 1, 0, 0],
        }
    )
    found = Roster(people, "id", people.columns[1:]).search(Search(text=text)).content["matches"]
    assert [match["value"] for match in found] == expected


def test_a_drug_is_found_by_its_abbreviation(client):
    [match] = client.post("/api/0/codes", json={"text": "KCl"}).json()["matches"]
    assert match["value"] == "potassium chloride"


def test_codes_with_one_description_get_different_labels():
    codes = pl.DataFrame(
        {
            "code": ["drug//insulin", "infusion//insulin", "dx//I10", "dx//401", "drug//heparin"],
            "description": ["insulin", "insulin", "Hypertension", "Hypertension", None],
        }
    )
    assert list(code_labels(codes).values()) == [
        *("insulin (drug)", "insulin (infusion)"),
        *("Hypertension (dx//I10)", "Hypertension (dx//401)", "heparin"),
    ]


def test_an_id_that_is_a_formula_stays_text_in_an_export(client):
    futures = client.post("/api/0/futures/futures.csv", json=ASKED | {"subject": "=1+2"})
    assert set(pl.read_csv(futures.content)["subject_id"]) == {"'=1+2"}
    audit = client.post("/api/1/audit/audit.csv", json={})
    assert "'=1+2" in pl.read_csv(audit.content, infer_schema=False)["patient_id"]


@pytest.mark.parametrize(
    ("view", "question", "message"),
    [
        ("0/futures", ASKED | {"subject": "nobody"}, "no subject 'nobody'"),
        ("0/futures", ASKED | {"horizon": -1}, "Check “Ahead”"),
        ("0/futures", ASKED | {"plans": {"A": [HALVED | {"amount": -1}]}}, "0 or more"),
        ("0/futures", ASKED | {"plans": {"A": [INSULIN | {"name": "insuline"}]}}, "are 'insulin'"),
        ("0/futures", ASKED | {"plans": {"A": [RULE | {"when": " "}]}}, "Say when"),
        ("0/futures", ASKED | {"plans": {"A": [RULE | {"when": "glucose"}]}}, "Expected one of"),
        ("0/futures/other.csv", ASKED, "nothing to export"),
        ("1/simulation", {"withhold": ["E11"]}, "“Withhold” E11: E11 is a chronic"),
        ("1/graph", {"feature": "N17"}, "“Edges of one feature” names 'N17'"),
        ("1/plans", {"patient": "nobody"}, "“Patient” names patient 'nobody'"),
        ("2/overview", {}, "no such view"),
    ],
)
def test_a_mistaken_question_gets_a_message_that_names_no_option(client, view, question, message):
    error = client.post(f"/api/{view}", json=question).json()["error"]
    assert message in error
    assert "--" not in error and "`" not in error


def test_rewording_leaves_the_users_own_text_alone():
    message = "Can't find 'a --where b' in --path. A run with --mode delayed reaches further."
    assert on_the_page(message) == "Can't find 'a --where b' in “Your own path”."


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "clinic.example"},
        {"Host": "127.0.0.1.clinic.example:8750"},
        {"Origin": "http://clinic.example"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(client, headers):
    assert client.post("/api/0/subjects", json={}, headers={"Origin": HOME}).status_code == 200
    assert client.post("/api/0/subjects", json={}, headers=headers).status_code in (400, 403)
    assert client.get("/", headers=headers).status_code in (400, 403)


def test_the_browser_is_told_to_store_no_answer_and_to_reach_no_other_origin(client):
    assert (
        client.post("/api/0/record", json={"subject": "7"}).headers["Cache-Control"] == "no-store"
    )
    policy = client.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self'; connect-src 'self'" in policy


def test_the_server_listens_on_loopback_only(monkeypatch):
    bound = []
    monkeypatch.setattr(
        "uvicorn.Server.run", lambda _, sockets: bound.extend(s.getsockname()[0] for s in sockets)
    )
    serve([], port=0)
    assert bound == ["127.0.0.1"]


def test_a_port_in_use_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(clef.ClefError, match="another --port"),
    ):
        serve([], port=taken.getsockname()[1])


def test_a_run_whose_dataset_moved_asks_for_it_and_then_takes_it(run, tmp_path):
    (moved := tmp_path / "run").mkdir()
    replace(run.trained, dataset=tmp_path / "gone").write(moved)
    assert "--data" in client_of(moved).post("/api/0/overview", json={}).json()["error"]
    data = shutil.copytree(run.dataset().path, tmp_path / "data")
    assert client_of(moved, data=[data]).post("/api/0/overview", json={}).json()["subjects"] == 200


def test_a_misspelt_unit_says_what_to_do(run):
    with pytest.raises(clef.ClefError, match="nearest are 'glucose'"):
        open_sources([run.path], units={"glucoze": "mg/dL"})


def test_each_dataset_goes_to_the_run_that_was_fitted_on_it_in_any_order(run, dated_run):
    data = [dated_run.dataset().path, run.dataset().path]
    sources = open_sources([run.path, dated_run.path], data)
    assert [source.served.data for source in sources] == data[::-1]


def test_another_cohorts_dataset_goes_to_every_run(run, dated_run, tmp_path):
    twin, other = shutil.copytree(run.path, tmp_path / "twin"), dated_run.dataset().path
    assert [source.served.data for source in open_sources([run.path, twin], [other])] == [other] * 2


def test_data_records_or_cells_that_belong_to_nothing_are_refused(run, dated_run, records, cells):
    with pytest.raises(clef.ClefError, match="which run --data"):
        open_sources([run.path], [run.dataset().path, dated_run.dataset().path])
    with pytest.raises(clef.ClefError, match="has no study"):
        open_sources([run.path], records=[records])
    with pytest.raises(clef.ClefError, match="no run on a time course"):
        open_sources([run.path], cells=[cells])
