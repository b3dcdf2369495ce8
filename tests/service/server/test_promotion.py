import json
import shutil
import threading

import httpx
import pytest

from invase_service import BundleError, Explainer
from invase_service.cli import main
from invase_service.modalities.modality import Limits
from invase_service.server.registry import NotAvailable, Registry
from tests.support import DEMO, PENGUIN, edit_manifest, serving, wait_for


@pytest.fixture
def model(models):
    """Three versions, each with a digest of its own."""
    for number in "23":
        add_version(models / "penguins", number)
    return models / "penguins"


def add_version(model, number):
    staged = shutil.copytree(DEMO / "1", model / ".staging")
    edit_manifest(staged, libraries={"version": number})
    staged.rename(model / number)


def started(root):
    registry = Registry(root, 4, Limits(1), lambda _: None)
    registry.refresh()
    return registry


def test_workers_follow_a_promotion_with_no_failed_request_and_name_the_digest(model):
    seen, stop = [], threading.Event()

    def call(url):
        with httpx.Client(headers={"Connection": "close"}) as client:
            while not stop.wait(0.01):
                response = client.post(f"{url}/explain", json={"instances": [PENGUIN]})
                seen.append(
                    (response.json().get("version"), response.headers.get("X-Model-Digest"))
                )

    def loads(number):
        return server.log().count(f'"model_loaded","model":"penguins","version":"{number}"')

    digests = {number: Explainer.load(model, number).digest for number in "123"}
    with serving(model.parent, "--workers", 2, "--reload-interval", 0.1) as server:
        wait_for(lambda: server.log().count("Application startup complete") == 2)
        caller = threading.Thread(target=call, args=[server.url])
        caller.start()
        try:
            wait_for(lambda: seen)
            assert main(["promote", str(model), "2"]) == 0
            wait_for(lambda: loads(2) == 2 and seen[-1][0] == "2")
            add_version(model, "4")
            wait_for(lambda: server.explain(PENGUIN, version=4).is_success)
            assert server.metric("invase_promotion_failed") == 0
            shutil.rmtree(model / "2")
            wait_for(lambda: server.metric("invase_promotion_failed") == 1)
            assert server.explain(PENGUIN).json()["version"] == "2"
            Explainer.promote(model, 1)
            wait_for(lambda: loads(1) == 2 and seen[-1][0] == "1")
            wait_for(lambda: server.metric("invase_promotion_failed") == 0)
        finally:
            stop.set()
            caller.join()
        listed = server.get("/models/penguins").json()["versions"]
        lines = map(json.loads, server.log().splitlines())
    assert set(seen) == set(digests.items())
    assert [entry["version"] for entry in listed] == ["4", "3", "1"]
    logged = {(of["version"], of["digest"]) for of in lines if "request_id" in of and "model" in of}
    assert logged > set(seen)


def test_a_rollback_deletes_nothing_and_latest_undoes_it(model):
    assert Explainer.promote(model, 1).version == Explainer.load(model).version == "1"
    assert Explainer.load(model, 3).version == "3"
    assert started(model / "3").models["penguins"].version == "3"
    assert Explainer.promote(model, "latest").version == Explainer.load(model).version == "3"


def test_a_new_worker_falls_back_only_to_a_version_that_was_the_default(model):
    add_version(model, "4")
    for number in (1, 3):
        Explainer.promote(model, number)
    (model / "3/selector.onnx").write_bytes(b"half")
    registry = started(model)
    assert registry.models["penguins"].version == Explainer.load(model).version == "1"
    assert registry.promotion_failed("penguins")

    shutil.rmtree(model / "1")
    with pytest.raises(NotAvailable, match="promoted version"):
        started(model).default_version("penguins")
    shutil.copy(DEMO / "1/selector.onnx", model / "3")
    registry.refresh()
    assert registry.models["penguins"].version == "3"
    assert not registry.promotion_failed("penguins")


@pytest.mark.parametrize("content", ["", '{"version": "../1"}', '{"version": "9"}'])
def test_a_damaged_promotion_lets_no_waiting_version_in(model, content):
    Explainer.promote(model, 2)
    registry = started(model.parent)
    (model / "promoted.json").write_text(content)
    registry.refresh()
    assert registry.models["penguins"].version == "2"
    assert registry.promotion_failed("penguins")
    with pytest.raises(BundleError, match="promoted"):
        Explainer.load(model)
    assert Explainer.promote(model, 2).version == Explainer.load(model).version


@pytest.mark.parametrize(
    ("inside", "version", "message"),
    [("", "9", "It has: 3, 2, 1."), ("", "3", "wrong checksum"), ("1", "1", "is one version")],
)
def test_a_rejected_promotion_changes_nothing(model, capsys, inside, version, message):
    Explainer.promote(model, 2)
    (model / "3/selector.onnx").write_bytes(b"half")
    assert main(["promote", str(model / inside), version]) == 1
    assert message in capsys.readouterr().err
    assert Explainer.load(model).version == "2"
