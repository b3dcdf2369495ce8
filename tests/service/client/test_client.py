import asyncio
import json
import threading
import time
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pytest

from invase_service import AsyncClient, Client, ServiceError
from invase_service.client import sync_client
from tests.mock_server import receiving
from tests.support import (
    PENGUIN,
    edit_manifest,
    free_port,
    random_penguins,
    serving,
)

ROWS = random_penguins(25)


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame])
def test_in_batches_it_returns_what_the_explainer_does(server, demo, make):
    with Client(server.url, "penguins", batch_size=7) as client:
        assert client.explain(make(ROWS), contributions=True) == demo.explain(
            ROWS, contributions=True
        )
        assert client.predict(make(ROWS), keep=["sex"]) == demo.predict(ROWS, keep=["sex"])


def test_selection_probabilities_can_be_left_out(server, demo):
    with Client(server.url, "penguins") as client:
        lean = client.explain(ROWS, selection_probabilities=False)
    assert lean == [replace(e, selection_probabilities={}) for e in demo.explain(ROWS)]


def test_the_async_twin(server, demo):
    async def call():
        async with AsyncClient(server.url, batch_size=7) as client:
            return await client.explain(ROWS, max_features=1), await client.predict(ROWS)

    assert asyncio.run(call()) == (demo.explain(ROWS, max_features=1), demo.predict(ROWS))


def test_an_error_carries_the_details_and_points_into_the_whole_input(server):
    with Client(server.url, batch_size=7) as client, pytest.raises(ServiceError) as raised:
        client.explain([*ROWS, PENGUIN | {"body_mass_g": "heavy"}])
    assert raised.value.status == 422
    assert raised.value.problem["errors"][0]["pointer"] == "/instances/25/body_mass_g"
    assert "'heavy' is not a number" in str(raised.value)


def test_retries_are_bounded(monkeypatch):
    waits = []
    monkeypatch.setattr(sync_client.time, "sleep", waits.append)
    with Client(f"http://127.0.0.1:{free_port()}", retries=2) as client:
        with pytest.raises(ServiceError, match="could not be reached"):
            client.explain(ROWS)
        assert len(waits) == 2


def test_it_waits_as_told_and_shrinks_batches_that_are_too_large(demo, monkeypatch):
    def busy_once(handler):
        if len(front.bodies) == 1:
            return handler.response(503, headers={"Retry-After": "1"})
        response = server.post("/explain", content=front.bodies[-1])
        return handler.response(response.status_code, response.content)

    waits = []
    with (
        serving("--max-instances", 4) as server,
        receiving(busy_once) as front,
        Client(front.url) as client,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sync_client.time, "sleep", waits.append)
        assert client.explain(ROWS) == demo.explain(ROWS)
    assert len(waits) == 1
    assert waits[0] >= 1


def test_a_decimal_is_a_number_to_a_model_of_decimal_commas(models, demo):
    [version] = models.glob("penguins/[0-9]*")
    features = json.loads((version / "manifest.json").read_text())["features"]
    spelling = {"spelling": {"decimal": ",", "thousands": True}}
    edit_manifest(version, features=[feature | spelling for feature in features])
    with serving(models) as server, Client(server.url) as client:
        sent = client.predict(PENGUIN | {"bill_length_mm": Decimal("38.800")})
    assert sent == demo.predict(PENGUIN | {"bill_length_mm": 38.8})


def explain_with(kind, url, rows, **options):
    async def call():
        async with AsyncClient(url, **options) as client:
            return await client.explain(rows)

    if kind is AsyncClient:
        return asyncio.run(call())
    with Client(url, **options) as client:
        return client.explain(rows)


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_response_that_trickles_meets_the_deadline_and_is_not_asked_for_again(kind):
    done = threading.Event()

    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        with suppress(OSError):
            for _ in range(200):
                if done.wait(0.05):
                    return
                handler.wfile.write(b".")

    with receiving(trickle) as mock:
        with pytest.raises(ServiceError, match=r"timed out after 0\.5 seconds"):
            explain_with(kind, mock.url, ROWS, timeout=0.5)
        done.set()
    assert len(mock.bodies) == 1


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_batches_share_one_deadline(kind, server):
    response = server.explain(PENGUIN).content

    def slowly(handler):
        time.sleep(0.1)
        handler.response(200, response)

    with receiving(slowly) as mock, pytest.raises(ServiceError, match="timed out"):
        explain_with(kind, mock.url, ROWS, timeout=0.45, batch_size=1)
    assert len(mock.bodies) <= 5


def test_the_default_timeout_starts_again_with_each_batch(server, monkeypatch):
    response, clock = server.explain(PENGUIN).content, SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("invase_service.client.exchange.time", clock)
    with receiving(lambda handler: handler.response(200, response)) as mock:
        clock.monotonic = lambda: 20 * len(mock.bodies)
        assert len(explain_with(Client, mock.url, ROWS[:4], batch_size=1)) == 4


def test_it_does_not_wait_for_a_retry_that_would_come_too_late():
    busy = receiving(lambda handler: handler.response(503, b"busy", {"Retry-After": "20"}))
    with busy as mock, pytest.raises(ServiceError, match="503: busy"):
        explain_with(Client, mock.url, ROWS, timeout=10)
    assert len(mock.bodies) == 1


def test_a_key_is_trimmed_and_never_shown():
    echo = receiving(
        lambda handler: handler.response(401, handler.headers["Authorization"].encode())
    )
    with echo as mock, pytest.raises(ServiceError, match=r"^401: Bearer s3cret$"):
        explain_with(Client, mock.url, ROWS, api_key=" s3cret\r\n", timeout=None)
    with pytest.raises(ValueError, match="line break") as raised:
        Client(mock.url, api_key="s3cret\nsecond line")
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("url", ["localhost:8000", "127.0.0.1:8000", "", "http://", "http://a:b"])
def test_a_url_that_cannot_work_is_rejected_at_once(url):
    with pytest.raises(ValueError, match="http:// or https://"):
        Client(url)


def test_a_timed_out_call_on_a_reused_connection_closes_it(server):
    response, ports, closed = server.explain(PENGUIN).content, [], threading.Event()

    def respond_then_trickle(handler):
        ports.append(handler.client_address[1])
        if len(ports) == 1:
            handler.protocol_version, handler.close_connection = "HTTP/1.1", False
            return handler.response(200, response)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n")
        try:
            for _ in range(500):
                handler.wfile.write(b" ")
                time.sleep(0.02)
        except OSError:
            closed.set()

    with receiving(respond_then_trickle) as mock, Client(mock.url, timeout=0.5) as client:
        client.explain([PENGUIN])
        with pytest.raises(ServiceError, match="timed out"):
            client.explain([PENGUIN])
        assert closed.wait(5)
    assert ports[0] == ports[1]
