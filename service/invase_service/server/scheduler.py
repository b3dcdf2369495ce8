"""Where and when a request's work runs.

Small work runs at once on the event loop. Other work, and small work that turns out to be slow,
gets a thread. The threads take turns in short slices, which end at a `checkpoint`.
"""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from starlette.types import Receive

from invase_service.runtime.cancellation import Job, Stopped, current_job
from invase_service.server.error_responses import HttpError
from invase_service.server.settings import Settings
from invase_service.server.turns import SLICE_SECONDS, Memory, TakingTurns, Turns

Result = TypeVar("Result")

# Work up to this size and estimated time is tried on the event loop, which saves a thread's cost.
INLINE_BYTES, INLINE_MICROSECONDS = 256 << 10, 7000
# Work on the event loop is stopped, and a turn is taken away, after one to two of these.
OVERDUE_SECONDS = 0.03


class RequestJob(TakingTurns):
    """A request's work, from when its body has arrived until it has a response."""

    def __init__(self, scheduler: "Scheduler", receive: Receive | None = None) -> None:
        super().__init__(scheduler.turns, scheduler.memory)
        self.deadline = time.monotonic() + scheduler.timeout
        self.has_small_body, self.parsed_size = True, 0
        self.running: asyncio.Future[Any] | None = None
        self._receive = receive
        self._disconnection: asyncio.Task[None] | None = None

    def disconnection(self) -> asyncio.Task[None]:
        """A task that ends when the client disconnects. It is started on first use."""
        if self._disconnection is None:
            self._disconnection = asyncio.create_task(self._wait_for_disconnect())
        return self._disconnection

    def __enter__(self) -> None:
        self._token = current_request.set(self)

    def __exit__(self, *_: object) -> None:
        """Stops what still runs, and frees the job's memory once its thread has let go of it."""
        current_request.reset(self._token)
        if self._disconnection is None or self.running is None:
            return
        self._disconnection.cancel()
        self.stop()
        self.running.add_done_callback(self._free)

    def _free(self, running: asyncio.Future[Any]) -> None:
        # Nobody may be waiting for its error any longer.
        running.exception()
        self.running = None
        self.memory.release(self)

    async def _wait_for_disconnect(self) -> None:
        if self._receive is None:
            await asyncio.Event().wait()
        while self._receive and (await self._receive())["type"] != "http.disconnect":
            pass


current_request: ContextVar[RequestJob] = ContextVar("current_request")


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self.timeout, self.pacer = settings.request_timeout, Pacer()
        self.turns, self.memory = Turns(), Memory()
        self._free_places = settings.queue_capacity
        # A stopped job may keep its thread for a moment after its request has ended.
        self._threads = ThreadPoolExecutor(2 * settings.max_in_flight + 8, "work")
        self.inline: Job | None = None
        threading.Thread(
            target=_watch, args=[weakref.ref(self)], name="watchdog", daemon=True
        ).start()

    def try_inline(self, work: Callable[[], Result]) -> Result:
        """Raises `Stopped` if it is slow. Before its last checkpoint, it must change nothing."""
        self.inline = Job()
        token = current_job.set(self.inline)
        try:
            return work()
        finally:
            self.inline = None
            current_job.reset(token)

    async def in_thread(self, work: Callable[[], Result], is_batch: bool = True) -> Result:
        """Runs the current request's work in turns, until its client leaves or its time is up.

        Batches have a limited number of places, which leaves the rest to single instances.
        """
        if is_batch and not self._free_places:
            raise HttpError(503, "Too many batches are in progress. Try again shortly.")
        job, loop = current_request.get(), asyncio.get_running_loop()
        disconnection = job.disconnection()
        running = job.running = loop.run_in_executor(
            self._threads, copy_context().run, job.run, work, job.parsed_size
        )
        self._free_places -= is_batch
        try:
            await asyncio.wait(
                [running, disconnection],
                timeout=job.deadline - time.monotonic(),
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            self._free_places += is_batch
        if disconnection.done():
            raise Stopped
        if not running.done():
            detail = f"The work was stopped after the limit of {self.timeout:g} s. Split the batch."
            raise HttpError(504, detail)
        try:
            result: Result = running.result()
        finally:
            # An error's traceback holds this frame, and the cycle would keep the request's data.
            del running
        return result


def _watch(reference: "weakref.ref[Scheduler]") -> None:
    """A network or a library call has no checkpoint inside it, so it is watched from here."""
    inline, turn, never = None, 0, threading.Event()
    while not never.wait(OVERDUE_SECONDS) and (scheduler := reference()):
        if inline and inline is scheduler.inline:
            inline.stop()
        scheduler.turns.pass_on(turn)
        inline, turn = scheduler.inline, scheduler.turns.began
        del scheduler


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
