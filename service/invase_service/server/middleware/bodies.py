"""Reading a request's body, within the limits on its size and on its time."""

import asyncio
import gzip
import io
import zlib

from starlette.types import Receive, Scope

from invase_service.runtime.cancellation import Abandoned
from invase_service.server.budgets import FREE_BYTES, Reservation
from invase_service.server.error_responses import HttpError
from invase_service.server.settings import Settings

Headers = dict[bytes, bytes]


class BodyReader:
    def __init__(self, settings: Settings) -> None:
        self._limit, self._timeout = settings.max_body_bytes, settings.body_timeout
        # What a body unpacks to is known only afterwards, so one is unpacked at a time.
        self._unpacking = asyncio.Lock()

    async def read(
        self, scope: Scope, headers: Headers, receive: Receive, share: Reservation
    ) -> bytes:
        """Only bytes that have arrived are held, so a promise of many keeps nobody out."""
        promised = int(headers.get(b"content-length", 0))
        self._check_size(promised)
        if scope.get("has_arrived") and 0 < promised <= FREE_BYTES:
            # The usual single row, which needs neither a timer nor a share.
            whole: bytes | None = (await receive()).get("body")
            if whole is None:
                raise Abandoned
            return whole
        share.check(promised)
        body = io.BytesIO()
        try:
            async with asyncio.timeout(self._timeout):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise Abandoned
                    body.write(message.get("body", b""))
                    self._check_size(body.tell())
                    share.hold(body.tell())
                    if not message.get("more_body"):
                        return body.getvalue()
        except TimeoutError:
            raise HttpError(408, "The body did not arrive in time.") from None
        finally:
            # An error's traceback would keep it, uncounted, until the next garbage collection.
            body.close()

    async def unpack(self, packed: bytes, share: Reservation) -> bytes:
        async with self._unpacking:
            body = await asyncio.to_thread(self._gunzip, packed)
            share.hold(len(body))
            return body

    def _gunzip(self, packed: bytes) -> bytes:
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(self._limit + 1)
        except (OSError, EOFError, zlib.error):
            raise HttpError(400, "The body is not the gzip that Content-Encoding says.") from None
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limit):
            raise HttpError(413, f"The body is over the limit of {limit:,} bytes. Split the batch.")


def is_gzip(headers: Headers) -> bool:
    """Rejects any other coding."""
    coding = headers.get(b"content-encoding", b"").lower()
    if coding not in (b"", b"identity", b"gzip", b"x-gzip"):
        raise HttpError(415, "This Content-Encoding is not supported. Send gzip, or none.")
    return coding.endswith(b"gzip")
