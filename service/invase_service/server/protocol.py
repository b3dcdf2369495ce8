"""Corrections to uvicorn's HTTP/1.1: offers to upgrade, and responses that precede the body.

This subclasses a uvicorn internal, which is why pyproject.toml caps uvicorn's version.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)


class HttpProtocol(HttpToolsProtocol):
    # True once the connection's last response has begun. What arrives after that is discarded.
    is_lingering = False

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while not self.is_lingering:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                # httptools skips the body of such a request, so parse it again without the offer.
                data = self._head_without_upgrade() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                self.logger.warning(message := "Invalid HTTP request received.")
                self.reject(400, message)
                return

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
        elif b"upgrade" not in dict(self.headers):
            raise ValueError("CONNECT is not supported")

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.is_lingering:
            self._linger()
        else:
            super().on_response_complete()

    def reject(self, status: int, message: str = "") -> None:
        """Responds to a request that cannot be parsed, and ends the connection."""
        if self.is_lingering or self.transport.is_closing():
            return
        self.transport.write(
            STATUS_LINE[status]
            + b"content-type: text/plain; charset=utf-8\r\nconnection: close\r\n"
            + f"content-length: {len(message)}\r\n\r\n{message}".encode()
        )
        if self.pipeline:
            self.transport.close()
            return
        if self.cycle:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self._linger()

    def shutdown(self) -> None:
        if self.is_lingering:
            self.transport.close()
        else:
            super().shutdown()

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += [name + b": " + value for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        super()._start_asgi_task(cycle, partial(self._run, cycle, app))

    async def _run(
        self, cycle: RequestResponseCycle, app: Any, scope: Any, receive: Any, _: Any
    ) -> None:
        await app(scope, receive, partial(self._send, cycle) if cycle.more_body else cycle.send)

    async def _send(self, cycle: RequestResponseCycle, message: Any) -> None:
        """A response that precedes the end of the body is the connection's last.

        The client may never send the rest, and its next request would then be read as the body.
        """
        if cycle.response_started or not cycle.more_body:
            await cycle.send(message)
            return
        self.is_lingering, cycle.keep_alive = True, False
        await cycle.send(message)
        # `Connection: close` is sent. This stops uvicorn from closing before `_linger` can run.
        cycle.keep_alive = True

    def _linger(self) -> None:
        """Stops writing but keeps reading, as in RFC 9112, section 9.6.

        Closing with data unread resets the connection, and a client that is still sending would
        get a broken pipe instead of the response. `Connection` limits how long this lasts.
        """
        self.is_lingering = True
        if not self.transport.is_closing():
            self.flow.resume_reading()
            with suppress(OSError):
                self.transport.write_eof()
