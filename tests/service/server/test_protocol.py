import http.client
import json
import socket
import urllib.error
import urllib.request

import pytest

from tests.support import PENGUIN, serving, wait_for

BODY = json.dumps({"instances": [PENGUIN]}).encode()
KEY = {"Authorization": "Bearer key"}
# More than the sockets' buffers hold, so the client is still sending when the response is ready.
LARGE = b" " * (12 << 20)
CHUNKED = b"9\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n" % (BODY[:9], len(BODY) - 9, BODY[9:])


@pytest.fixture(scope="module")
def guarded():
    limits = ["--max-body-bytes", 13 << 20, "--max-held-bytes", 1 << 20, "--body-timeout", 2]
    with serving(*limits, INVASE_API_KEY="key") as server:
        server.headers.update(KEY)
        yield server


def connect(server):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def head(headers, line="POST /explain"):
    fields = "".join(f"{name}: {value}\r\n" for name, value in (KEY | headers).items())
    return f"{line} HTTP/1.1\r\nHost: test\r\n{fields}\r\n".encode()


def response_on(file):
    status, headers = int(file.readline().split()[1]), http.client.parse_headers(file)
    return status, headers, file.read(int(headers.get("Content-Length", 0)))


@pytest.mark.parametrize("protocol", ["h2c", "websocket", "TLS/1.3, other"])
@pytest.mark.parametrize(
    ("framing", "body"),
    [({"Content-Length": len(BODY)}, BODY), ({"Transfer-Encoding": "chunked"}, CHUNKED)],
    ids=["length", "chunked"],
)
def test_an_offer_to_upgrade_is_ignored(guarded, protocol, framing, body):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": protocol, "HTTP2-Settings": ""}
    request, expected = head(offer | framing) + body, guarded.explain(PENGUIN).content
    with connect(guarded) as connection, connection.makefile("rb") as file:
        connection.sendall(request * 2 + head(offer, "GET /health/live"))
        assert [response_on(file)[2] for _ in range(3)] == [expected, expected, b'{"status":"ok"}']
        for byte in request:
            connection.sendall(bytes([byte]))
        assert response_on(file)[2] == expected
        connection.sendall(head(offer | framing | {"Expect": "100-continue"}))
        assert response_on(file)[0] == 100
        connection.sendall(body)
        assert response_on(file)[2] == expected
    assert "upgrade" not in guarded.log().lower()


@pytest.mark.parametrize("headers", [{}, {"Connection": "Upgrade", "Upgrade": "h2c"}])
def test_connect_is_rejected(guarded, headers):
    with connect(guarded) as connection, connection.makefile("rb") as file:
        connection.sendall(head(headers, "CONNECT /"))
        assert response_on(file)[0] == 400


early = pytest.mark.parametrize(
    ("status", "line", "headers"),
    [
        (200, "GET /health/live", {}),
        (400, "POST /explain", {"Bad Name": "x"}),
        (401, "POST /explain", {"Authorization": "Bearer wrong"}),
        (404, "PUT /absent", {}),
        (405, "PUT /explain", {}),
        (413, "POST /explain", {"Content-Length": 14 << 20}),
        (415, "POST /explain", {"Content-Encoding": "br"}),
        (431, "POST /explain", {"Cookie": "x" * 70_000}),
    ],
)


@early
def test_an_early_response_ends_the_connection(guarded, status, line, headers):
    with connect(guarded) as connection, connection.makefile("rb") as file:
        connection.sendall(head({"Content-Length": 99, "Expect": "100-continue"} | headers, line))
        found, fields, _ = response_on(file)
        assert (found, fields.get_all("Connection"), file.read()) == (status, ["close"], b"")


def urllib_status(server, line, headers, body):
    method, path = line.split()
    request = urllib.request.Request(server.url + path, body, KEY | headers, method=method)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        response.read()
        return response.status


@early
def test_a_client_that_sends_its_whole_body_first_gets_the_status(guarded, status, line, headers):
    assert urllib_status(guarded, line, headers, LARGE) == status


def test_a_chunked_body_over_the_limit_gets_its_status(guarded):
    assert urllib_status(guarded, "POST /explain", {}, iter([LARGE] * 3)) == 413


def test_a_body_with_no_room_gets_its_status(guarded):
    with connect(guarded) as holder:
        holder.sendall(head({"Content-Length": len(LARGE) + 1}) + LARGE)
        assert urllib_status(guarded, "POST /explain", {}, LARGE) == 503


def test_a_rejected_body_that_has_arrived_leaves_the_connection_open(guarded):
    length = {"Content-Length": len(BODY)}
    with connect(guarded) as connection, connection.makefile("rb") as file:
        for headers, status in [({"Authorization": "Bearer wrong"}, 401), ({}, 200)]:
            connection.sendall(head(length | headers) + BODY)
            assert response_on(file)[0] == status


def test_a_rejected_body_is_not_read_for_ever(guarded):
    with connect(guarded) as connection:
        connection.sendall(head({"Content-Length": 1 << 40}))
        with pytest.raises(ConnectionError):
            wait_for(lambda: connection.sendall(b" " * 1000))
