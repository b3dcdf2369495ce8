import json
import shutil
import threading
from collections import Counter

import httpx
import pytest

from invase_service.modalities.modality import Limits
from invase_service.server.registry import NotAvailable, Registry
from tests.support import DEMO, PENGUIN, edit_manifest, run, serving, wait_for

QUICK = ["--reload-interval", 0.1]


def version(server, **fields):
    return server.explain(PENGUIN, **fields).json().get("version")


def add_version(models, number, name="penguins"):
    return shutil.copytree(DEMO / "1", models / name / str(number))


def test_every_worker_swaps_and_rolls_back_with_no_failed_request(models):
    seen, stop = [], threading.Event()

    def call(url):
        with httpx.Client(headers={"Connection": "close"}) as client:
            while not stop.is_set() and len(seen) < 50_000:
                response = client.post(f"{url}/explain", json={"instances": [PENGUIN]})
                seen.append((response.status_code, response.json().get("version")))

    def loads(server, number):
        return server.log().count(f'"event":"model_loaded","model":"penguins","version":"{number}"')

    with serving(models, "--workers", 2, *QUICK) as server:
        wait_for(lambda: server.log().count("Application startup complete") == 2)
        callers = [threading.Thread(target=call, args=[server.url]) for _ in range(3)]
        for caller in callers:
            caller.start()
        try:
            added = add_version(models, 2)
            wait_for(lambda: loads(server, 2) >= 2 and set(seen[-30:]) == {(200, "2")}, 10)
            shutil.rmtree(added)
            wait_for(lambda: set(seen[-30:]) == {(200, "1")}, 10)
        finally:
            stop.set()
            for caller in callers:
                caller.join()
        assert set(seen) == {(200, "1"), (200, "2")}
        assert server.metric('invase_rows_total{model="penguins"') == len(seen)
        every_row = 'invase_selection_size_rows_total{le="+Inf"'
        wait_for(lambda: server.metric(every_row) == len(seen))


def test_a_damaged_version_is_logged_and_counted_while_the_last_good_one_serves(models):
    (add_version(models, 2) / "selector.onnx").write_bytes(b"half")
    with serving(models, *QUICK) as server:
        assert version(server) == "1"
        assert "penguins/2/selector.onnx has a wrong checksum" in server.log()
        assert server.explain(PENGUIN, version=2).status_code == 404
        edit_manifest(add_version(models.parent, 3), format_version=99)
        (models.parent / "penguins/3").rename(models / "penguins/3")
        wait_for(lambda: server.metric("invase_model_load_failures_total") == 2)
        assert version(server) == "1"

        shutil.copy(DEMO / "1/selector.onnx", models / "penguins/2")
        wait_for(lambda: version(server) == "2")
        assert version(server, version="1") == "1"
        wait_for(lambda: server.metric("invase_model_version") == 2)


def test_a_new_model_does_not_change_the_default(models):
    with serving(models, *QUICK) as server:
        add_version(models, 1, "another")
        wait_for(lambda: version(server, model="another"))
        assert server.explain(PENGUIN).json()["model"] == "penguins"
        shutil.rmtree(models / "another")
        wait_for(lambda: server.explain(PENGUIN, model="another").status_code == 404)


def test_an_empty_folder_is_not_ready_until_a_model_arrives(tmp_path):
    with serving(tmp_path, *QUICK) as server:
        assert server.get("/health/ready").status_code == 503
        add_version(tmp_path, 1)
        wait_for(lambda: server.get("/health/ready").is_success)
        assert server.explain(PENGUIN).json()["errors"][0]["pointer"] == "/model"


def test_with_nothing_that_loads_it_says_why_and_exits(models):
    edit_manifest(models / "penguins/1", format_version=99)
    result = run("invase", "serve", models, "--port", 0)
    assert result.returncode == 1
    assert "penguins/1 has format version 99" in result.stderr.splitlines()[-1]
    assert json.loads(result.stderr.splitlines()[0])["event"] == "model_refused"


def test_only_so_many_older_versions_stay_in_memory(models):
    for number in range(2, 6):
        add_version(models, number)
    registry = Registry(models, cached_versions=2, limits=Limits(), on_load_error=Counter)
    registry.refresh()
    for number in "1231":
        registry.load_older("penguins", number)
    assert [number for number in "1234" if registry.cached("penguins", number)] == ["1", "3"]


def test_a_served_version_outlives_damage_that_is_reported_once(models):
    newest, rejected = add_version(models, 2), []
    registry = Registry(models, cached_versions=2, limits=Limits(), on_load_error=rejected.append)
    registry.refresh()
    served = registry.default_version("penguins")
    (newest / "selector.onnx").write_bytes(b"half")
    registry.refresh()
    registry.refresh()
    assert (registry.default_version("penguins"), rejected) == (served, ["penguins"])
    with pytest.raises(NotAvailable, match="has no version '7'"):
        registry.load_older("penguins", "7")
