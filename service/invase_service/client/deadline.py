"""A total deadline for a blocking httpx request.

httpx applies its timeout to each socket operation, so a response that trickles in never times out.
Here each operation gets only the time that is left. A DNS lookup cannot be interrupted.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import httpx

# httpcore restarts the timeout after each partial write, so it is given little at a time.
WRITE_BYTES = 16 << 10

# Connections are reused, so they look up the deadline of the request that is using them.
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


def send_within(
    http: httpx.Client, request: httpx.Request, seconds: float | None
) -> httpx.Response:
    """Raises a timeout error if the whole exchange takes over `seconds`. None means no limit."""
    request.extensions["trace"] = _limit_new_stream
    token = _deadline.set(None if seconds is None else time.monotonic() + seconds)
    try:
        return http.send(request)
    finally:
        _deadline.reset(token)


def _limit_new_stream(event: str, info: dict[str, Any]) -> None:
    """A callback for httpx's `trace` extension, which passes each new network stream."""
    if not event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        return
    stream = info["return_value"]
    write = _with_time_left(stream.write)

    def write_in_chunks(buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), WRITE_BYTES):
            write(buffer[start : start + WRITE_BYTES])

    stream.read, stream.write = _with_time_left(stream.read), write_in_chunks
    stream.start_tls = _with_time_left(stream.start_tls)


def _with_time_left(operation: Callable[..., Any]) -> Callable[..., Any]:
    def limited(*arguments: Any, **options: Any) -> Any:
        deadline = _deadline.get()
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            raise TimeoutError
        return operation(*arguments, **options | {"timeout": left})

    return limited
