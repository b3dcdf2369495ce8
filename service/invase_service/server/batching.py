"""Micro-batching: small requests that arrive together are explained in one batch.

One row costs nearly as much as twenty. There is no timer: a batch holds only the requests that
the event loop picked up within a few iterations. An explanation does not depend on its batch.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from invase_service.engine.options import Options
from invase_service.engine.supplied_predictions import check_count
from invase_service.engine.until_agreed import LongSearch
from invase_service.loading import Model
from invase_service.server.lanes import SLICE_SECONDS

Rows = list[Any]

# A request takes about five event loop iterations from socket to response. With a shorter
# wait, concurrent clients stay out of step with each other and form many small batches.
WAIT_ITERATIONS = 6


class PendingRequest(NamedTuple):
    rows: Rows
    supplied: Rows | None
    future: asyncio.Future[Rows]


class Batcher:
    def __init__(
        self,
        explain: Callable[[Model, Rows, Options, Rows | None], Rows],
        in_lane: Callable[[Callable[[], Rows]], Coroutine[Any, Any, Rows]],
    ) -> None:
        self._explain, self._in_lane = explain, in_lane
        self._waiting: defaultdict[tuple[Model, Options, bool], list[PendingRequest]] = defaultdict(
            list
        )
        # The event loop does not keep its tasks alive.
        self._searching: set[asyncio.Task[Rows]] = set()

    def explain(
        self, model: Model, rows: Rows, options: Options, supplied: Rows | None = None
    ) -> asyncio.Future[Rows]:
        # In a shared batch, one client's extra prediction would make up for another's missing one.
        check_count(supplied, len(rows))
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush, WAIT_ITERATIONS)
        future: asyncio.Future[Rows] = loop.create_future()
        self._waiting[model, options, supplied is None].append(
            PendingRequest(rows, supplied, future)
        )
        return future

    def _flush(self, iterations: int) -> None:
        if iterations > 1:
            asyncio.get_running_loop().call_soon(self._flush, iterations - 1)
            return
        while self._waiting:
            (model, options, _), requests = self._waiting.popitem()
            self._run_batch(model, options, requests)

    def _run_batch(self, model: Model, options: Options, requests: list[PendingRequest]) -> None:
        if not (requests := [request for request in requests if not request.future.done()]):
            return
        rows = [row for request in requests for row in request.rows]
        supplied = [one for request in requests for one in request.supplied or []]
        work = partial(self._explain, model, rows, options, supplied or None)
        self._deliver(model, options, requests, work)

    def _run_separately(
        self, model: Model, options: Options, requests: list[PendingRequest]
    ) -> None:
        """Building error messages is slow, so this may take several event loop iterations."""
        end = time.perf_counter() + SLICE_SECONDS
        for at, request in enumerate(requests):
            if time.perf_counter() > end:
                loop = asyncio.get_running_loop()
                loop.call_soon(self._run_separately, model, options, requests[at:])
                return
            self._run_batch(model, options, [request])

    def _deliver(
        self,
        model: Model,
        options: Options,
        requests: list[PendingRequest],
        work: Callable[[], Rows],
    ) -> None:
        try:
            explanations = work()
        except LongSearch:

            def finish(task: asyncio.Task[Rows]) -> None:
                self._searching.discard(task)
                if not task.cancelled():
                    self._deliver(model, options, requests, task.result)

            task = asyncio.create_task(self._in_lane(work))
            self._searching.add(task)
            task.add_done_callback(finish)
        except Exception as error:
            if len(requests) > 1:
                # One request's error must neither fail the others nor be shown to them.
                self._run_separately(model, options, requests)
            elif not requests[0].future.done():
                requests[0].future.set_exception(error)
        else:
            start = 0
            for rows, _, future in requests:
                if not future.done():
                    future.set_result(explanations[start : start + len(rows)])
                start += len(rows)
