import shutil
import socket
from dataclasses import replace
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from starlette.testclient import TestClient

import clef
from clef.datasets.writing import write_dataset
from clef.lab.app import make_app
from clef.lab.server import open_sources, serve
from clef_recipes.sources import table

HOME = "http://127.0.0.1:8750"
ASKED = {"subject": "7", "steps": 5, "horizon": 24}
INSULIN = {"kind": "give", "name": "insulin", "at": 2, "amount": 4.123456789}
HALVED = {"kind": "scale", "name": "glucose", "amount": 0.5}


def client_of(*folders, **options):
    return TestClient(make_app(open_sources(folders, **options)), base_url=HOME)


@pytest.fixture(scope="module")
def client(run, study):
    return client_of(run.path, study)


def exported_and_reproduced(client, reproduce, view, question):
    answer = client.post(f"/api/{view}", json=question).json()
    files = {
        end: client.post(f"/api/{view}.{end}", json=question).content for end in answer["exports"]
    }
    assert files.get("png", b"\x89PNG").startswith(b"\x89PNG")
    return pl.read_csv(files["csv"]), reproduce(answer["command"], files.get("zip"))


@pytest.mark.parametrize(
    ("view", "question"),
    [
        ("0/futures", ASKED),
        (
            "0/futures",
            ASKED | {"plans": [[INSULIN], [], [{"kind": "withhold", "name": "insulin"}]]},
        ),
        ("0/futures", ASKED | {"plans": [[HALVED]], "rollout": True, "later_conditions": False}),
        ("1/simulation", {"give": ["Insulin@past"], "where": ["E11_history=1", "age>=50"]}),
        ("1/audit", {}),
        ("1/graph", {}),
        ("1/cascades", {"path": "N18_history,N17_last,outcome"}),
        (
            "1/verdict",
            {"patient": "=1+2", "changes": {"Glucose_H_last": 1, "N17_last": 1, "N18_past": 1}},
        ),
    ],
)
def test_a_views_command_writes_the_table_that_it_exports(client, reproduce, view, question):
    exported, reproduced = exported_and_reproduced(client, reproduce, view, question)
    assert exported.height
    assert_frame_equal(exported, reproduced)


def test_plans_with_a_semicolon_in_a_code_are_reproduced_one_by_one(client, reproduce, markup):
    question = ASKED | {"plans": [[INSULIN], [{"kind": "give", "name": f"rare; {markup}"}]]}
    exported, reproduced = exported_and_reproduced(client, reproduce, "0/futures", question)
    assert_frame_equal(exported.drop("plan"), reproduced)


def test_the_future_is_forecast_from_the_chosen_steps_alone(client, run):
    tables = run.dataset().tables()
    events, conditions = (t.filter(subject_id="7") for t in (tables.events, tables.conditions))
    now = events.collect()["time"].unique().sort()[4]
    past = {"events": events, "conditions": conditions}
    past = {name: rows.filter(pl.col("time") <= now) for name, rows in past.items()}
    expected = run.predict(at=[now + 24], subjects=tables.subjects, **past).table
    answer = client.post("/api/0/futures", json=ASKED | {"later_conditions": False}).json()
    for panel in answer["panels"]:
        value = expected.filter(variable=panel["variable"])["value"].item()
        assert panel["factual"]["value"][-1] == pytest.approx(value, rel=1e-5)


def test_pages_hold_every_variable_once_with_the_pinned_and_most_affected_first(client, run):
    question = ASKED | {"plans": [[HALVED]], "first_variables": ["wbc"]}
    pages = [client.post("/api/0/futures", json=question | {"page": n}).json() for n in (0, 1)]
    names = [panel["variable"] for page in pages for panel in page["panels"]]
    assert (names[:2], sorted(names)) == (["wbc", "glucose"], sorted(run.variables))


def test_a_search_puts_the_exact_id_first_and_reads_its_text_literally(client):
    def found(text):
        answer = client.post("/api/0/subjects", json={"text": text}).json()
        return [match["value"] for match in answer["matches"]]

    assert found("19")[0] == "19"
    assert found("=1+") == ["=1+2"]
    assert found(".*") == []


def test_an_id_that_is_a_formula_stays_text_in_an_export(client):
    exported = client.post("/api/0/futures.csv", json=ASKED | {"subject": "=1+2"}).content
    assert set(pl.read_csv(exported)["subject_id"]) == {"'=1+2"}
    assert (
        "'=1+2"
        in pl.read_csv(client.post("/api/1/audit.csv", json={}).content, infer_schema=False)[
            "patient_id"
        ]
    )


@pytest.mark.parametrize(
    ("view", "question", "message"),
    [
        ("0/futures", ASKED | {"subject": "nobody"}, "no subject 'nobody'"),
        ("0/futures", ASKED | {"horizon": -1}, "Check the horizon"),
        ("0/futures", ASKED | {"plans": [[HALVED | {"amount": -1}]]}, "0 or more"),
        ("1/simulation", {"withhold": ["E11"]}, "chronic"),
        ("1/plans", {"patient": "nobody"}, "'nobody'"),
        ("2/overview", {}, "no such view"),
    ],
)
def test_a_mistaken_question_gets_a_message(client, view, question, message):
    assert message in client.post(f"/api/{view}", json=question).json()["error"]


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
    assert client_of(moved, data=data).post("/api/0/overview", json={}).json()["subjects"] == 200


def test_a_misspelt_unit_says_what_to_do(run):
    with pytest.raises(clef.ClefError, match="nearest are 'glucose'"):
        open_sources([run.path], units={"glucoze": "mg/dL"})


def test_a_run_on_timestamps_with_no_conditions_counts_in_hours(reproduce, tmp_path):
    row = pl.int_range(240)
    start = pl.lit(datetime(2024, 3, 1)).dt.replace_time_zone("UTC")
    events = pl.select(
        subject_id=row // 8, time=start + pl.duration(days=row % 8), glucose=100.0 + row % 7
    )
    data = write_dataset(table.recipe(events), tmp_path / "data", source="table")
    client = client_of(clef.fit(data, out=tmp_path / "run", max_steps=2, members=1).path)
    overview = client.post("/api/0/overview", json={}).json()
    assert (
        client.post("/api/0/record", json={"subject": "7"})
        .json()["labels"][0]
        .startswith("2024-03-01")
    )
    question = ASKED | {"horizon": overview["horizon"], "plans": [[HALVED]]}
    assert client.post("/api/0/futures", json=question).json()["offsets"][:2] == [24, 48]
    assert_frame_equal(*exported_and_reproduced(client, reproduce, "0/futures", question))
