"""Sending responses: compressed if asked, and counted until they have been read."""

import asyncio
import gzip
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from invase_service.server.limits.budgets import FREE_BYTES, Budget, Reservation
from invase_service.server.settings import Settings

# The quickest level, because a worker's CPU time matters more than a few bytes.
GZIP_LEVEL = 1
_ACCEPTED = re.compile(r"([\w*-]+)\s*(?:;\s*q=([01](?:\.\d*)?))?")


class Delivery:
    """A large response is sent after its request has ended, so a slow reader holds nothing else."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self.responses = Budget(settings.max_held_bytes, "responses that have not been read")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start: Message | None = None
        large = b""

        async def keep_large(message: Message) -> None:
            nonlocal start, large
            if message["type"] == "http.response.start":
                start = message
            elif start and len(message["body"]) > FREE_BYTES and not message.get("more_body"):
                large = message["body"]
            else:
                if start:
                    await send(start)
                    start = None
                await send(message)

        await self.app(scope, receive, keep_large)
        if not start:
            return
        reservation = Reservation(self.responses)
        try:
            reservation.hold(len(large))
            headers = MutableHeaders(scope=start)
            # A file's ETag and ranges are about its bytes as they are stored.
            if "etag" not in headers:
                headers.add_vary_header("Accept-Encoding")
                if accepts_gzip(", ".join(Headers(scope=scope).getlist("accept-encoding"))):
                    large = await asyncio.to_thread(gzip.compress, large, GZIP_LEVEL, mtime=0)
                    headers.update({"Content-Encoding": "gzip", "Content-Length": str(len(large))})
                    reservation.release()
                    reservation.hold(len(large))
            await send(start)
            await send({"type": "http.response.body", "body": large, "more_body": True})
            # This final message waits until the client has read the body.
            await send({"type": "http.response.body"})
        finally:
            large = b""
            reservation.release()


def accepts_gzip(accepted: str) -> bool:
    """By the weights of RFC 9110, section 12.5.3."""
    weights = {name: float(weight or 1) for name, weight in _ACCEPTED.findall(accepted.lower())}
    weight = weights.get("gzip", weights.get("x-gzip", weights.get("*", 0)))
    return weight > 0 and weight >= weights.get("identity", 0)
