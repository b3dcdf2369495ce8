"""Slow work takes turns, and stops when its client leaves or its time is up."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import onnx
import psutil
import pytest

from invase_service import BundleError, Explainer, loading
from invase_service.runtime.cancellation import Stopped, checkpoint
from invase_service.server import turns
from invase_service.server.turns import Memory, TakingTurns, Turns
from tests.support import DEMO, FIXTURES, PENGUIN, replace_file, serving, wait_for

# A baseline that loops for ever if some feature has the code for a missing value.
ENDLESS = """<ir_version: 9, opset_import: ["": 18]>
network (int64[n, 6] codes) => (float[n, 3] out)
<int64 zero = {0}, int64 most = {9000000000000000000}, float[1, 3] even = {0.3, 0.3, 0.4}> {
    least = ReduceMin<keepdims=0>(codes)
    is_missing = Equal(least, zero)
    shares = Loop(most, is_missing, even)<body = step (int64 turn, bool going, float[1, 3] before)
        => (bool again, float[1, 3] after) { again = Identity(going) after = Identity(before) }>
    first = ReduceMin<keepdims=0>(codes, one)
    rows = Mul(first, zero)
    out = Gather(shares, rows)
}""".replace("<int64 zero", "<int64[1] one = {1}, int64 zero")
WHOLE = PENGUIN | {"sex": "male"}


def with_baseline(folder, text):
    shutil.copytree(DEMO, folder)
    replace_file(folder / "1", "baseline.onnx", onnx.parser.parse_model(text).SerializeToString())
    return folder


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    models = tmp_path_factory.mktemp("busy")
    with_baseline(models / "endless", ENDLESS)
    shutil.copytree(FIXTURES / "format-3/text", models / "text")
    with serving(models, "--request-timeout", 1.5, "--max-reply-bytes", 2_000_000) as server:
        [server.column] = server.get("/models/text").json()["example"]
        yield server


def becomes_idle(server):
    process = psutil.Process(server.process.pid)
    return wait_for(lambda: process.cpu_percent(0.1) < 20, 5)


def test_an_endless_network_holds_nobody_up_and_is_stopped_at_the_deadline(busy):
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(busy.explain, PENGUIN, model="endless")
        for _ in range(3):
            assert busy.explain(*[WHOLE] * 1500, model="endless").status_code == 200
            assert busy.explain(WHOLE, model="endless").status_code == 200
        assert not endless.done()
    assert (endless.result().status_code, "1.5 s" in endless.result().text) == (504, True)
    assert becomes_idle(busy)


def test_work_stops_when_its_client_leaves(busy):
    body = json.dumps({"model": "endless", "instances": [PENGUIN] * 1500}).encode()
    head = f"POST /explain HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", busy.port)) as connection:
        connection.sendall(head.encode() + body)
        assert busy.explain(WHOLE, model="endless").status_code == 200
    wait_for(lambda: busy.metric('invase_requests_total{route="/explain",status="499"'))
    assert becomes_idle(busy)


def test_single_texts_are_not_rejected_below_the_limit(busy):
    def status(_):
        return busy.explain({busy.column: "a fine film"}, model="text").status_code

    with ThreadPoolExecutor(80) as callers:
        assert set(callers.map(status, range(160))) == {200}


def test_texts_with_too_many_words_are_rejected_before_any_is_explained(busy):
    before, texts = busy.metric("invase_rows_total"), ["$" * 1000] * 200
    tensor = {"name": busy.column, "shape": [200], "datatype": "BYTES"}
    tensor["data"] = [texts[0], *["a"] * 199]
    responses = [
        busy.explain(*({busy.column: text} for text in texts), model="text"),
        busy.post("/v2/models/text/infer", json={"inputs": [tensor]}),
        busy.post("/models/text/explain-csv", content="\n".join([busy.column, *texts])),
    ]
    assert [response.status_code for response in responses] == [413] * 3
    assert busy.metric("invase_rows_total") == before


def test_a_batch_of_texts_in_parts_keeps_its_order_ids_and_errors(busy):
    rows = [{busy.column: "good " * (1 + at % 3)} for at in range(130)]
    rows[120] = rows[120] | {"other": 1}
    found = busy.explain(*rows, model="text", ids=list(range(130))).json()["explanations"]
    assert [(e["id"], len(e["selection_probabilities"])) for e in found] == [
        (at, 1 + at % 3) for at in range(130)
    ]
    assert [e["id"] for e in found if "unknown_key" in str(e["warnings"])] == [120]
    [error] = busy.explain(*rows, {busy.column: []}, model="text").json()["errors"]
    assert error["pointer"] == f"/instances/130/{busy.column}"


def test_a_bundle_that_never_finishes_warming_up_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "WARM_UP_SECONDS", 0.1)
    always = ENDLESS.replace("Equal(least, zero)", "Equal(zero, zero)")
    with pytest.raises(BundleError, match="did not finish in"):
        Explainer.load(with_baseline(tmp_path / "endless", always))


def test_a_short_job_runs_between_the_slices_of_a_long_one():
    shared, has_begun = (Turns(), Memory()), threading.Event()

    def without_end():
        has_begun.set()
        while True:
            checkpoint()

    with ThreadPoolExecutor() as pool:
        long = TakingTurns(*shared)
        running = pool.submit(long.run, without_end, 0)
        has_begun.wait()
        try:
            assert pool.submit(TakingTurns(*shared).run, lambda: 1, 0).result(10) == 1
        finally:
            long.stop()
        assert isinstance(running.exception(10), Stopped)


def test_only_one_job_exceeds_the_shared_memory_and_small_ones_still_fit():
    memory, (first, second, small) = Memory(), "abc"
    assert memory.take(first, 2 * turns.SHARED_BYTES, 0)
    assert not memory.take(second, 2 * turns.SHARED_BYTES, 0)
    assert memory.take(small, turns.SHARED_BYTES // 2, 0)
    assert memory.take(first, 4 * turns.SHARED_BYTES, 0)
    memory.release(first)
    assert memory.take(second, 2 * turns.SHARED_BYTES, 0)
