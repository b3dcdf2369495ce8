"""The limits on what callers may make a worker hold, and for how long."""

import asyncio
import gzip
import json
import socket
from contextlib import ExitStack

import pytest
import uvloop

from invase_service.server.limits.accepting import AcceptingLoop
from invase_service.server.middleware.delivery import accepts_gzip
from tests.support import PENGUIN, serving, wait_for

BATCH = json.dumps({"instances": [PENGUIN] * 4000}).encode()
HEALTH = b"GET /health/live HTTP/1.1\r\nHost: test\r\n\r\n"


@pytest.fixture(scope="module")
def small():
    sizes = ["--max-held-bytes", 1_000_000, "--max-reply-bytes", 2_400_000]
    with serving(*sizes, "--max-connections", 8, "--body-timeout", 2, "--keep-alive", 2) as server:
        # So that the test's own idle connection is never the one that is closed.
        server.headers["Connection"] = "close"
        yield server


def connect(server, sent=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(sent)
    return connection


def post(body):
    return b"POST /explain HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n" % len(body) + body


def until_closed(connection):
    with connection:
        try:
            return connection.makefile("rb").read()
        except ConnectionResetError:
            return b""


def test_bodies_share_a_budget_that_spares_small_ones(small):
    padded = json.dumps({"instances": [PENGUIN]}).encode().ljust(900_000)
    asking = b"POST /explain HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 200000\r\n\r\n"

    def answer():
        with connect(small, asking) as connection:
            return connection.recv(12)

    assert answer() == b"HTTP/1.1 100"
    with connect(small, post(padded)[:-1]):
        wait_for(lambda: answer() == b"HTTP/1.1 503")
        assert small.explain(PENGUIN).status_code == 200
    wait_for(lambda: small.post("/explain", content=padded).status_code == 200)


def test_stalled_connections_are_closed_and_their_responses_let_go(small):
    silent, halfway, unread = (connect(small, sent) for sent in (b"", HEALTH[:20], post(BATCH)))
    assert unread.recv(12) == b"HTTP/1.1 200"
    rejection = small.explain(*[PENGUIN] * 100)
    assert (rejection.status_code, rejection.headers["retry-after"]) == (503, "1")
    assert small.explain(PENGUIN).status_code == 200
    assert until_closed(silent) == until_closed(halfway) == b""
    wait_for(lambda: small.explain(*[PENGUIN] * 100).status_code == 200)
    assert not until_closed(unread).endswith(b"}]}")


def test_a_new_connection_replaces_the_one_silent_for_longest(small):
    with ExitStack() as stack:
        oldest, *others = (stack.enter_context(connect(small)) for _ in range(8))
        assert small.get("/health/live").status_code == 200
        oldest.settimeout(1)
        assert until_closed(oldest) == b""
        others[-1].sendall(HEALTH)
        assert others[-1].recv(12) == b"HTTP/1.1 200"


def test_of_too_many_large_bodies_the_least_advanced_is_dropped(server):
    request = post(json.dumps({"instances": [PENGUIN]}).encode().ljust(200_000))
    with ExitStack() as stack:
        ahead, least = (stack.enter_context(connect(server, request[:n])) for n in (3000, 1000))
        assert server.get("/health/live").status_code == 200
        for _ in range(127):
            stack.enter_context(connect(server, request[:2000]))
        least.settimeout(10)
        assert until_closed(least) == b""
        ahead.sendall(request[3000:])
        assert ahead.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize("headers", [b"A: b\r\n" * 101, b"A: " + b"b" * 66_000 + b"\r\n"], ids=len)
@pytest.mark.parametrize("end", [b"", b"\r\n"])
def test_a_head_has_limits(small, headers, end):
    with connect(small, HEALTH[:-2] + headers + end) as connection:
        assert connection.recv(12) == b"HTTP/1.1 431"


def test_a_few_requests_may_be_sent_ahead(small):
    last = HEALTH[:-2] + b"Connection: close\r\n\r\n"
    assert until_closed(connect(small, HEALTH * 9 + last)).count(b"200 OK") == 10
    assert until_closed(connect(small, HEALTH * 99 + last)).count(b"200 OK") == 0


def test_a_response_has_a_limit_that_counts_warnings(small):
    assert small.explain(*[PENGUIN] * 9000).status_code == 413
    assert small.explain(*[PENGUIN] * 2000).status_code == 200
    rejection = small.explain(*[PENGUIN | dict.fromkeys("abcdefghij")] * 2000)
    assert (rejection.status_code, "The response" in rejection.text) == (413, True)


def test_a_body_has_a_limit_once_parsed(server):
    rejection = server.post("/explain", content=b'{"instances": [' + b"{}," * 1_500_000 + b"{}]}")
    assert (rejection.status_code, "so many values" in rejection.text) == (413, True)


def test_a_row_with_very_many_keys_is_explained(server):
    row = PENGUIN | dict.fromkeys(map(str, range(100_000, 200_000)))
    warnings = server.explain(row).json()["explanations"][0]["warnings"]
    assert [w["feature"] for w in warnings][:10] == [str(100_000 + n) for n in range(10)]


def test_a_batch_whose_caller_has_left_is_not_explained(small):
    before = small.metric("invase_rows_total")
    connect(small, post(BATCH)).close()
    wait_for(lambda: small.metric('invase_requests_total{route="/explain",status="499"'))
    assert small.metric("invase_rows_total") == before


def test_waiting_connections_are_accepted_together():
    made = []

    class Counted(asyncio.Protocol):
        def connection_made(self, transport):
            made.append(transport)

    async def turns_to_accept(count):
        server = await asyncio.get_running_loop().create_server(Counted, "127.0.0.1", 0)
        address, turns = server.sockets[0].getsockname(), 0
        callers = [socket.create_connection(address) for _ in range(count)]
        while len(made) < count:
            await asyncio.sleep(0)
            turns += 1
        for each in [*callers, *made, server]:
            each.close()
        return turns

    assert uvloop.run(turns_to_accept(50), loop_factory=AcceptingLoop) < 10


@pytest.mark.parametrize("path", ["/", "/health/live", "/models/penguins/report", "/v2", "/none"])
def test_head_is_get_without_the_body(server, path):
    head, got = server.head(path), server.get(path)
    assert (head.status_code, head.content) == (got.status_code, b"")
    assert head.headers["content-length"] == got.headers["content-length"]


def test_a_gzip_body_is_read_within_the_limit(server):
    def send(content, coding="gzip"):
        return server.post("/explain", content=content, headers={"Content-Encoding": coding})

    body = json.dumps({"instances": [PENGUIN]}).encode()
    in_two_members = gzip.compress(body[:9]) + gzip.compress(body[9:])
    assert send(in_two_members, "GZIP").json() == server.explain(PENGUIN).json()
    assert send(gzip.compress(body.ljust((16 << 20) + 1), 1)).status_code == 413
    assert send(body).status_code == send(in_two_members[:-3]).status_code == 400
    rejection = send(body, "br")
    assert (rejection.status_code, rejection.headers["accept-encoding"]) == (415, "gzip")


def test_large_responses_are_compressed_for_callers_who_ask(server):
    body = {"instances": [PENGUIN] * 100}
    packed, plain = (
        server.post("/explain", json=body, headers={"Accept-Encoding": accepted})
        for accepted in ("gzip", "gzip;q=0")
    )
    assert packed.content == plain.content
    assert packed.num_bytes_downloaded < plain.num_bytes_downloaded / 4
    assert packed.headers["vary"] == plain.headers["vary"] == "Accept-Encoding"
    assert "content-encoding" not in server.explain(PENGUIN).headers


def test_which_callers_accept_gzip():
    assert all(map(accepts_gzip, ["br, GZIP", "*", "gzip ; q=0.5", "identity;q=0.1, gzip"]))
    assert not any(map(accepts_gzip, ["", "br", "*, gzip;q=0.0", "gzip;q=0.5, identity"]))
