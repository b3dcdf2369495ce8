"""What the lanes need to know of the request that they work for."""

import asyncio
from contextvars import ContextVar

from starlette.types import Receive


class RequestState:
    def __init__(self, receive: Receive, has_small_body: bool) -> None:
        self.has_small_body = has_small_body
        self._receive = receive
        self._departure: asyncio.Task[None] | None = None

    def departure(self) -> asyncio.Task[None]:
        """Ends when the caller hangs up. Only a request that waits pays for watching that."""
        if self._departure is None:
            self._departure = asyncio.create_task(self._hang_up())
        return self._departure

    def stop_watching(self) -> None:
        if self._departure:
            self._departure.cancel()

    async def _hang_up(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


current_request: ContextVar[RequestState | None] = ContextVar("current_caller", default=None)
