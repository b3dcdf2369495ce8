import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import PENGUIN, serving, wait_for

BODY = json.dumps({"instances": [PENGUIN]}).encode()
HEAD = (
    "POST /explain HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\n"
    f"Content-Length: {len(BODY)}\r\n\r\n"
).encode()
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


@pytest.fixture(scope="module")
def tight():
    limits = ["--max-instances", 20, "--max-text-length", 30, "--max-in-flight", 1]
    with serving(*limits, "--body-timeout", 1, INVASE_MAX_BODY_BYTES="10000") as server:
        yield server


def begin_request(server):
    """A request whose body the server has asked for, and has begun to get."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    # Or the kernel keeps the rest of the body until the beginning has been acknowledged.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(HEAD)
    assert connection.recv(len(CONTINUE)) == CONTINUE
    connection.sendall(BODY[:10])
    return connection


def status_of(connection):
    with connection:
        return int(connection.recv(12)[9:])


def test_body_size(tight):
    assert tight.post("/explain", content=BODY.ljust(10_000)).status_code == 200
    assert tight.post("/explain", content=BODY.ljust(10_001)).status_code == 413


def test_body_size_when_chunked(tight):
    assert tight.post("/explain", content=iter([BODY[:9], BODY[9:]])).status_code == 200
    assert tight.post("/explain", content=iter([BODY, *[b" " * 4000] * 3])).status_code == 413


def test_instances(tight):
    assert tight.explain(*[PENGUIN] * 20).status_code == 200
    assert tight.explain(*[PENGUIN] * 21).status_code == 413
    tensor = {"name": "rows", "shape": [10**9, 6], "datatype": "FP32", "data": []}
    assert tight.post("/v2/models/penguins/infer", json={"inputs": [tensor]}).status_code == 413


def test_nesting(tight):
    response = tight.post("/explain", content='{"instances": ' + "[" * 4000 + "]" * 4000 + "}")
    assert (response.status_code, "nested" in response.text) == (422, True)


def test_text_length(tight):
    assert tight.explain(PENGUIN | {"island": "x" * 30}).status_code == 200
    assert tight.explain(PENGUIN | {"island": "x" * 31}).status_code == 422


def test_a_body_that_stalls_keeps_nobody_out_and_is_timed_out(tight):
    with begin_request(tight) as stalled:
        assert tight.explain(PENGUIN).status_code == 200
        response = stalled.makefile("rb").read()
    assert response.startswith(b"HTTP/1.1 408")
    assert b"connection: close" in response


def test_work_in_flight(tight):
    held = [begin_request(tight) for _ in range(2)]
    # Both bodies then end in one turn of the server's loop.
    tight.process.send_signal(signal.SIGSTOP)
    os.waitpid(tight.process.pid, os.WUNTRACED)
    for connection in held:
        connection.sendall(BODY[10:])
    tight.process.send_signal(signal.SIGCONT)
    assert sorted(map(status_of, held)) == [200, 503]
    assert tight.explain(PENGUIN).status_code == 200


def test_ten_times_its_capacity_is_shed_and_it_recovers():
    batch = json.dumps({"instances": [PENGUIN] * 1500})
    with serving("--max-in-flight", 4) as server, ThreadPoolExecutor(40) as pool:
        responses = [pool.submit(server.post, "/explain", content=batch) for _ in range(120)]
        assert server.get("/health/live").status_code == 200
        assert {response.result().status_code for response in responses} == {200, 503}
        assert server.post("/explain", content=batch).status_code == 200


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_requests_in_flight_within_a_limit(workers):
    with serving("--workers", workers, "--shutdown-timeout", 2) as server:
        finishing, stuck = begin_request(server), begin_request(server)
        server.process.terminate()
        wait_for(lambda: "Shutting down" in server.log())
        finishing.sendall(BODY[10:])
        assert status_of(finishing) == 200
        server.process.wait(15)
        stuck.close()


def test_workers_stop_when_their_parent_is_killed():
    with serving("--workers", 2) as server:
        children = psutil.Process(server.process.pid).children()
        server.process.kill()

        def has_ended(child):
            try:
                return child.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        assert len(children) >= 2
        wait_for(lambda: all(map(has_ended, children)))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", server.port))
