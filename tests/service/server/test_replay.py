"""Ids, the inputs in the decision log, and `invase replay`."""

import asyncio
import json
import shutil

import pandas as pd
import pytest

from invase_service import Client, InvalidInput
from invase_service.cli import main
from invase_service.server import service
from invase_service.server.settings import Settings
from tests.support import DEMO, FIXTURES, PENGUIN, random_penguins, serving

ROWS, IDS = random_penguins(3), ["a", 7, "=1+1\n"]


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A log of every route, and the models that wrote it."""
    root = tmp_path_factory.mktemp("replay")
    models, log = root / "models", root / "log.jsonl"
    shutil.copytree(DEMO, models / "penguins")
    for name in ("regression", "text", "image"):
        shutil.copytree(FIXTURES / "format-3" / name, models / name)
    options = "--decision-log", log, "--decision-log-inputs", "--default-model", "penguins"
    with serving(models, *options) as server:
        server.models, server.file = models, log
        frame = pd.DataFrame(ROWS).assign(key=["x", "007", "z"])
        tensors = [
            {"name": key, "shape": [3], "datatype": "BYTES", "data": [row[key] for row in ROWS]}
            for key in PENGUIN
        ]
        tensors.append({"name": "ids", "shape": [3], "datatype": "INT64", "data": [4, 5, 6]})
        given = {"instances": ROWS, "ids": IDS}
        server.responses = {
            "explain": server.explain(*ROWS, ids=IDS, reasons=1, toward="Gentoo", threshold=0.3),
            "supplied": server.explain(PENGUIN | {"other": 1}, predictions=[{"Adelie": 1}]),
            "predict": server.post("/predict", json=given | {"keep": ["bill_length_mm"]}),
            "goal": server.post("/counterfactuals", json=given | {"goal": "Gentoo", "count": 2}),
            "v1": server.post("/v1/models/penguins:explain", json=given),
            "v2": server.post("/v2/models/penguins/infer", json={"inputs": tensors}),
            "csv": server.post(
                "/models/penguins/explain-csv?ids=key&reasons=true",
                content=frame.to_csv(sep=";", decimal=",", na_rep="NA", index=False),
            ),
        }
        for name in ("regression", "text", "image"):
            example = server.get(f"/models/{name}").json()["example"]
            server.responses[name] = server.explain(example, model=name)
        assert {response.status_code for response in server.responses.values()} == {200}
        server.lines = log.read_text().splitlines()
        yield server


def replay(capsys, log, models):
    return main(["replay", str(log), str(models)]), capsys.readouterr().out


def test_each_route_returns_and_logs_the_ids(logged):
    responses = {name: response.json() for name, response in logged.responses.items()}
    for name, key in [
        ("explain", "explanations"),
        ("predict", "predictions"),
        ("goal", "counterfactuals"),
        ("v1", "explanations"),
    ]:
        assert [result["id"] for result in responses[name][key]] == IDS
    assert [result["id"] for result in responses["csv"]["explanations"]] == ["x", "007", "z"]
    assert responses["v2"]["outputs"][-1]["data"] == [4, 5, 6]
    ids = [record["id"] for record in map(json.loads, logged.lines) if "id" in record]
    assert ids == [*IDS * 4, 4, 5, 6, "x", "007", "z"]


def test_python_takes_ids_too(server, demo):
    with Client(server.url, batch_size=2) as client:
        for model in (demo, client):
            assert [one.id for one in model.explain(ROWS, ids=IDS)] == IDS
            assert [one.id for one in model.predict(ROWS, ids=pd.Series([1, 2, 3]))] == [1, 2, 3]
            assert [one.id for one in model.counterfactuals(ROWS, "Gentoo", ids=IDS)] == IDS


@pytest.mark.parametrize("ids", [[1, 2], [True], [1.5], [None], ["x" * 257], [2**64], "a"])
def test_wrong_ids_are_rejected(server, demo, ids):
    assert server.explain(PENGUIN, ids=ids).json()["errors"][0]["pointer"].startswith("/ids")
    with pytest.raises(InvalidInput, match="/ids"):
        demo.explain([PENGUIN], ids=ids)


def test_the_command_takes_a_column_of_ids(tmp_path, capsys):
    pd.DataFrame(ROWS).assign(key=["x", "007", "z"]).to_csv(tmp_path / "a.csv", index=False)
    command = ["explain", str(DEMO), str(tmp_path / "a.csv"), "--out", str(tmp_path / "a.jsonl")]
    assert main([*command, "--ids", "KEY"]) == 0
    lines = (tmp_path / "a.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == ["x", "007", "z"]
    assert main([*command, "--ids", "absent"]) == 1
    assert "no column is named 'absent'" in capsys.readouterr().err


def test_every_result_is_reproduced_wherever_its_version_now_is(logged, tmp_path, capsys):
    (tmp_path / "log").write_text("\n".join(logged.lines))
    moved = shutil.copytree(logged.models, tmp_path / "moved")
    (moved / "penguins").rename(moved / "birds").joinpath("1").rename(moved / "birds/9")
    summary = "Matching: 22. Different: 0. Not checked: 0.\n"
    assert replay(capsys, tmp_path / "log", moved) == (0, summary)


def test_it_says_what_differs_and_what_could_not_be_checked(logged, tmp_path, capsys):
    record = json.loads(logged.lines[0])
    without = {key: value for key, value in record.items() if key != "instance"}
    lines = [*map(json.dumps, [record | {"digest": "0" * 64}, without]), logged.lines[0][:50]]
    (tmp_path / "log").write_text("\n".join(lines))
    status, printed = replay(capsys, tmp_path / "log", logged.models)
    assert status == 1
    for cause in ("no version has the digest", "--decision-log-inputs", "not a whole record"):
        assert cause in printed
    record["reasons"]["items"][0]["effect"] += 0.001
    (tmp_path / "log").write_text("\n".join([*lines, json.dumps(record)]))
    status, printed = replay(capsys, tmp_path / "log", logged.models)
    assert status == 3
    assert "row 0, id 'a') differs: /reasons/items/0/effect was" in printed


def test_a_record_after_a_torn_line_begins_a_new_line(logged):
    with logged.file.open("a") as file:
        file.write('{"time":"20')
    logged.explain(PENGUIN, ids=["next"])
    *_, torn, whole = logged.file.read_text().splitlines()
    assert (torn, json.loads(whole)["id"]) == ('{"time":"20', "next")


def test_metrics_are_still_flushed_after_an_error(monkeypatch):
    monkeypatch.setattr(service, "FLUSH_SECONDS", 0)
    serving, outcomes = service.Service(Settings(path=DEMO)), [asyncio.CancelledError, ValueError]

    def flush():
        raise outcomes.pop()

    monkeypatch.setattr(serving.monitor, "flush", flush)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(serving.flush_metrics())
