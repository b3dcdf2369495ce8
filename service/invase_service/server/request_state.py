"""The state of the current request, which the lanes read."""

import asyncio
from contextvars import ContextVar

from starlette.types import Receive


class RequestState:
    def __init__(self, receive: Receive, has_small_body: bool) -> None:
        self.has_small_body = has_small_body
        self._receive = receive
        self._disconnection: asyncio.Task[None] | None = None

    def disconnection(self) -> asyncio.Task[None]:
        """A task that ends when the client disconnects. It is started on first use."""
        if self._disconnection is None:
            self._disconnection = asyncio.create_task(self._wait_for_disconnect())
        return self._disconnection

    def stop_watching(self) -> None:
        if self._disconnection:
            self._disconnection.cancel()

    async def _wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


current_request: ContextVar[RequestState | None] = ContextVar("current_request", default=None)
