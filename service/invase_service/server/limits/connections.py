"""Limits that uvicorn lacks: on the number of connections, header size, uploads and idle time.

uvicorn's own `limit_concurrency` does not fit, because it gives health checks a 503 too.
"""

import asyncio
import socket
from collections import OrderedDict
from typing import Any, ClassVar

from invase_service.server.protocol import HttpProtocol
from invase_service.server.settings import Settings

MAX_HEAD_BYTES, MAX_HEADERS = 64 << 10, 100
# Requests that a client may send without waiting for the responses.
MAX_PIPELINED = 16
# The kernel's buffers count toward a container's memory too, and would grow to megabytes each.
UNREAD_BYTES, UNSENT_BYTES = 256 << 10, 128 << 10
# A body over this size fills its connection's buffers while it arrives, even if it is rejected.
UPLOAD_BYTES, MAX_UPLOADS = 128 << 10, 128
CHECK_SECONDS = 1


class Connection(HttpProtocol):
    # A worker's connections, starting with the one that has been idle longest.
    _by_idle_time: OrderedDict["Connection", None] = OrderedDict()
    # Connections that are receiving a large body, and the bytes received so far.
    _uploads: ClassVar[dict["Connection", int]] = {}

    def __init__(self, settings: Settings, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings
        # Bytes since the last headers or body chunk ended.
        self._head_bytes = 0
        self._is_in_head = False
        self._stall: tuple[str | None, int] = None, 0
        self._stalled_since, self._requests = 0.0, 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        sock = transport.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UNREAD_BYTES)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
        self._by_idle_time[self] = None
        self._check_timeout()
        if len(self._by_idle_time) > self._settings.max_connections:
            # The new one may be a health check. It is last, so it closes only if all are busy.
            next(other for other in self._by_idle_time if other._waiting_for())._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._by_idle_time.move_to_end(self)
        if self.is_lingering:
            self._count_upload(0)
            return
        self._head_bytes += len(data)
        super().data_received(data)
        if (
            self._is_in_head and len(self.headers) > MAX_HEADERS
        ) or self._head_bytes > MAX_HEAD_BYTES:
            self.reject(431)
        elif self.cycle and not self._is_in_head and "has_arrived" not in self.scope:
            self._count_upload(len(data))

    def on_message_begin(self) -> None:
        self._is_in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            self._drop()
        elif len(self.headers) > MAX_HEADERS or (
            self._head_bytes > MAX_HEAD_BYTES
            and len(self.url) + sum(len(n) + len(v) for n, v in self.headers) > MAX_HEAD_BYTES
        ):
            self.reject(431)
        if self.is_lingering or self.transport.is_closing():
            raise ConnectionAbortedError  # It stops the parser.
        self._head_bytes, self._is_in_head = 0, False
        self._requests += 1
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.scope["has_arrived"] = True  # type: ignore[typeddict-unknown-key]
        self._uploads.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            # What was read of a rejected body would stay until the next request.
            self.cycle.body.clear()
        super().on_response_complete()

    def _count_upload(self, size: int) -> None:
        uploads = self._uploads
        if self not in uploads:
            declared = None if self.is_lingering else dict(self.headers).get(b"content-length")
            if (declared and int(declared) <= UPLOAD_BYTES) or self.transport.is_closing():
                return
            if len(uploads) >= MAX_UPLOADS:
                min(uploads, key=uploads.__getitem__)._drop()
        uploads[self] = 0 if self.is_lingering else uploads.get(self, 0) + size

    def _waiting_for(self) -> str | None:
        """What the client must do next, or None while the service is working."""
        if self.is_lingering:
            return "close"
        if self.transport.get_write_buffer_size():
            return "read"
        if self.cycle is None or self.cycle.response_complete:
            return "headers" if self._is_in_head else "request"
        return "body" if self.cycle.more_body else None

    def _check_timeout(self) -> None:
        waiting_for, now = self._waiting_for(), self.loop.time()
        if (waiting_for, self._requests) != self._stall:
            self._stall, self._stalled_since = (waiting_for, self._requests), now
        self._timer = self.loop.call_later(CHECK_SECONDS, self._check_timeout)
        # BodyReader handles a stalled body, with a 408.
        if waiting_for and waiting_for != "body":
            settings = self._settings
            limit = settings.keep_alive if waiting_for == "request" else settings.body_timeout
            if now - self._stalled_since >= limit:
                self._drop()

    def _forget(self) -> None:
        self._by_idle_time.pop(self, None)
        self._uploads.pop(self, None)

    def _drop(self) -> None:
        self._forget()
        # close() would wait for the client to read what is buffered.
        self.transport.abort()
