"""Admission control: which requests a worker accepts, and when each may start."""

import asyncio
import time

from starlette.types import ASGIApp, Receive, Scope, Send

from invase_service.server.error_responses import HttpError, route_path
from invase_service.server.lanes import INLINE_BYTES, SLICE_SECONDS, SerialQueue
from invase_service.server.limits import budgets
from invase_service.server.limits.budgets import Budget, Reservation
from invase_service.server.middleware.bodies import BodyReader, Headers, is_gzip
from invase_service.server.middleware.gateway import PROBES
from invase_service.server.request_state import RequestState, current_request
from invase_service.server.settings import Settings

# A body that would take more than this once parsed waits as bytes, and is parsed in its turn.
BULKY_BYTES = 1 << 20
# A 503 is delayed, or clients that retry at once would keep the worker busy rejecting them.
REJECTION_DELAY_SECONDS, REJECTIONS_PER_ITERATION = 0.5, 32


class Admission:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.settings = app, settings
        self.in_flight = 0
        self.bodies = Budget(settings.max_held_bytes, "requests")
        self.reader, self.pacer = BodyReader(settings), Pacer()
        self.rejecting = asyncio.Semaphore(REJECTIONS_PER_ITERATION)
        self.bulky = SerialQueue("large batches", settings.queue_capacity)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            # A request can inherit the context of the one before it on its connection.
            current_request.set(None)
            if scope["type"] == "http" and route_path(scope) not in PROBES:
                await self.pacer.wait()
            await self.app(scope, receive, send)
            return
        reservation = Reservation(self.bodies)
        try:
            try:
                await self._admit(scope, receive, send, reservation)
            finally:
                # The server keeps the scope for as long as the connection is idle.
                scope.pop("body", None)
                reservation.release()
        except HttpError as error:
            # Its frames hold the body, parsed or not.
            error.__traceback__ = error.__context__ = None
            if error.status_code == 503:
                await asyncio.sleep(REJECTION_DELAY_SECONDS)
                async with self.rejecting:
                    await asyncio.sleep(0)
            raise

    async def _admit(
        self, scope: Scope, receive: Receive, send: Send, reservation: Reservation
    ) -> None:
        headers = dict(scope["headers"])
        is_compressed = is_gzip(headers)
        scope["body"] = await self.reader.read(scope, headers, receive, reservation)
        if self.in_flight >= self.settings.max_in_flight:
            raise HttpError(503, "The service is at capacity. Try again shortly.")
        self.in_flight += 1
        try:
            if is_compressed:
                scope["body"] = await self.reader.decompress(scope["body"], reservation)
            # Small requests run to their end without yielding. Let all that have arrived be
            # counted first, or an overload would pile up unseen in the sockets.
            await asyncio.sleep(0)
            await self.pacer.wait()
            await self._dispatch(scope, headers, receive, send)
        finally:
            self.in_flight -= 1

    async def _dispatch(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        body, size = scope["body"], 0
        if len(body) > INLINE_BYTES:
            size = await asyncio.to_thread(_parsed_size, scope, headers)
        elif len(body) > budgets.FREE_BYTES:
            size = _parsed_size(scope, headers)
        budgets.check_parsed_size(size, self.settings.max_body_bytes)
        is_bulky = size > BULKY_BYTES
        state = RequestState(receive, len(body) <= INLINE_BYTES and not is_bulky)
        token = current_request.set(state)
        try:
            if is_bulky:
                async with self.bulky.turn(state):
                    await self.app(scope, receive, send)
            else:
                await self.app(scope, receive, send)
        finally:
            current_request.reset(token)
            state.stop_watching()


class Pacer:
    """Keeps each event loop iteration short, because a health check needs several."""

    def __init__(self) -> None:
        self._end: float | None = None

    async def wait(self) -> None:
        while self._end is not None and time.perf_counter() > self._end:
            await asyncio.sleep(0)
        if self._end is None:
            self._end = time.perf_counter() + SLICE_SECONDS
            asyncio.get_running_loop().call_soon(self._next_iteration)

    def _next_iteration(self) -> None:
        self._end = None


def _parsed_size(scope: Scope, headers: Headers) -> int:
    body = scope["body"]
    # What follows the JSON in a v2 request is binary, and is not parsed.
    length = headers.get(b"inference-header-content-length", b"")
    if route_path(scope).startswith("/v2/") and length.isdigit() and len(length) <= 12:
        body = body[: int(length)]
    return budgets.parsed_size(body, budgets.JSON_CHARACTER_COSTS)
