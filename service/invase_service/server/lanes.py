"""Where work runs: on the event loop if it is small, or else in a lane (a worker thread)."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from typing import TypeVar

from invase_service.engine.options import Options
from invase_service.loading import Model
from invase_service.runtime.cancellation import Abandoned, is_abandoned, stop_if_abandoned
from invase_service.server.error_responses import HttpError
from invase_service.server.request_state import RequestState, current_request

Result = TypeVar("Result")

# Work this small finishes sooner than a thread could wake up for it.
INLINE_BYTES = 256 << 10
INLINE_MICROSECONDS = 7000
# Exact SHAP values take about as long as this many more predictions of a row.
TREE_SHAP_PASSES = 4
# A search that outgrows this starts again in a lane. It allows a few steps for twenty features.
SEARCH_MICROSECONDS = 50_000
# How long requests may block the event loop before it polls its sockets again.
SLICE_SECONDS = 0.01


class Lane:
    """One thread and a short queue, so that one kind of slow work cannot hold up the others."""

    def __init__(self, name: str, capacity: int) -> None:
        self._name, self._free_slots = name, capacity
        self._thread = ThreadPoolExecutor(1, name)

    async def run(self, work: Callable[[], Result]) -> Result:
        """If the client disconnects, the work is skipped, or stops before its next network."""
        if (request := current_request.get()) is None:
            return await self.run_shared(work)
        disconnection = request.disconnection()

        def unless_disconnected() -> Result:
            is_abandoned.set(disconnection.done)
            stop_if_abandoned()
            return work()

        return await self.run_shared(unless_disconnected)

    async def run_shared(self, work: Callable[[], Result]) -> Result:
        """For work that several requests share."""
        if not self._free_slots:
            raise _too_many(self._name)
        self._free_slots -= 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._thread, copy_context().run, work)
        finally:
            self._free_slots += 1


class SerialQueue:
    """A short queue of requests that run one at a time."""

    def __init__(self, name: str, capacity: int) -> None:
        self._name, self._free_slots = name, capacity
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def turn(self, request: RequestState) -> AsyncIterator[None]:
        if not self._free_slots:
            raise _too_many(self._name)
        self._free_slots -= 1
        disconnection = request.disconnection()
        try:
            async with self._lock:
                if disconnection.done():
                    raise Abandoned
                yield
        finally:
            self._free_slots += 1


def _too_many(name: str) -> HttpError:
    return HttpError(503, f"Too many {name} are waiting. Try again shortly.")


def has_small_body() -> bool:
    """Even one row can be a lot of work, if it has a million keys."""
    request = current_request.get()
    return request is None or request.has_small_body


def is_small(model: Model, rows: int, options: Options | None = None) -> bool:
    """Apart from any search for `until_agreed`, which most rows do not need."""
    # These two hide each selected feature in turn.
    ablations = options.contributions + (options.max_features is not None) if options else 0
    passes = 1 + ablations * len(model.manifest.features)
    if options and model.manifest.abilities.shap == "exact" and model.engine.gives_shap(options):
        passes += TREE_SHAP_PASSES
    return rows * passes * model.modality.cost <= INLINE_MICROSECONDS and has_small_body()


def search_allowance(model: Model) -> int | None:
    """How many passes through the predictor a search may take here. In a lane, any number."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return None
    return SEARCH_MICROSECONDS // model.modality.cost
