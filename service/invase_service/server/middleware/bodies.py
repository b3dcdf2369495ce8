"""Reading a request's body, within the limits on its size and on its time."""

import asyncio
import gzip
import io
import zlib

from starlette.types import Receive, Scope

from invase_service.runtime.cancellation import Stopped
from invase_service.server.error_responses import HttpError
from invase_service.server.limits.budgets import FREE_BYTES, Reservation
from invase_service.server.settings import Settings

Headers = dict[bytes, bytes]


class BodyReader:
    def __init__(self, settings: Settings) -> None:
        self._limit, self._timeout = settings.max_body_bytes, settings.body_timeout
        # The decompressed size is not known in advance, so only one body is decompressed at a time.
        self._decompressing = asyncio.Lock()

    async def read(
        self, scope: Scope, headers: Headers, receive: Receive, reservation: Reservation
    ) -> bytes:
        """Reserves only bytes that have arrived, so a large Content-Length blocks no one else."""
        declared = int(headers.get(b"content-length", 0))
        self._check_size(declared)
        if scope.get("has_arrived") and 0 < declared <= FREE_BYTES:
            # The usual single row, which needs neither a timer nor a reservation.
            whole: bytes | None = (await receive()).get("body")
            if whole is None:
                raise Stopped
            return whole
        reservation.check(declared)
        body = io.BytesIO()
        try:
            async with asyncio.timeout(self._timeout):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise Stopped
                    body.write(message.get("body", b""))
                    self._check_size(body.tell())
                    reservation.hold(body.tell())
                    if not message.get("more_body"):
                        return body.getvalue()
        except TimeoutError:
            raise HttpError(408, "The body did not arrive in time.") from None
        finally:
            # An error's traceback would keep it, uncounted, until the next garbage collection.
            body.close()

    async def decompress(self, compressed: bytes, reservation: Reservation) -> bytes:
        async with self._decompressing:
            body = await asyncio.to_thread(self._gunzip, compressed)
            reservation.hold(len(body))
            return body

    def _gunzip(self, compressed: bytes) -> bytes:
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(compressed)).read(self._limit + 1)
        except (OSError, EOFError, zlib.error):
            raise HttpError(400, "The body is not the gzip that Content-Encoding says.") from None
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limit):
            raise HttpError(413, f"The body is over the limit of {limit:,} bytes. Split the batch.")


def is_gzip(headers: Headers) -> bool:
    """Whether the body is gzipped. Raises a 415 for any other content encoding."""
    coding = headers.get(b"content-encoding", b"").lower()
    if coding not in (b"", b"identity", b"gzip", b"x-gzip"):
        raise HttpError(415, "This Content-Encoding is not supported. Send gzip, or none.")
    return coding.endswith(b"gzip")
