"""Admission control: which requests a worker accepts, and when each may start."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

from invase_service.server.error_responses import HttpError, route_path
from invase_service.server.limits import budgets
from invase_service.server.limits.budgets import Budget, Reservation
from invase_service.server.middleware.bodies import BodyReader, Headers, is_gzip
from invase_service.server.middleware.gateway import PROBES
from invase_service.server.scheduler import INLINE_BYTES, RequestJob, Scheduler, current_request
from invase_service.server.settings import Settings

# A body that would take more than this once parsed waits as bytes, and is parsed in its turn.
INLINE_PARSED_BYTES = 1 << 20
# A 503 is delayed, or clients that retry at once would keep the worker busy rejecting them.
REJECTION_DELAY_SECONDS, REJECTIONS_PER_ITERATION = 0.5, 32


class Admission:
    def __init__(self, app: ASGIApp, settings: Settings, scheduler: Scheduler) -> None:
        self.app, self.settings, self.scheduler = app, settings, scheduler
        self.in_flight = 0
        self.bodies = Budget(settings.max_held_bytes, "requests")
        self.reader, self.pacer = BodyReader(settings), scheduler.pacer
        self.rejecting = asyncio.Semaphore(REJECTIONS_PER_ITERATION)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            if scope["type"] == "http" and route_path(scope) not in PROBES:
                await self.pacer.wait()
            with RequestJob(self.scheduler):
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
            with RequestJob(self.scheduler, receive):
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
        job = current_request.get()
        job.parsed_size = size + len(body)
        job.has_small_body = len(body) <= INLINE_BYTES and size <= INLINE_PARSED_BYTES
        await self.app(scope, receive, send)


def _parsed_size(scope: Scope, headers: Headers) -> int:
    body = scope["body"]
    # What follows the JSON in a v2 request is binary, and is not parsed.
    length = headers.get(b"inference-header-content-length", b"")
    if route_path(scope).startswith("/v2/") and length.isdigit() and len(length) <= 12:
        body = body[: int(length)]
    return budgets.parsed_size(body, budgets.JSON_CHARACTER_COSTS)
