"""Micro-batching: small requests that arrive together are explained in one batch.

A row in a batch costs a small part of one alone. There is no timer: a batch holds only the requests
that the event loop picked up within a few iterations. An explanation does not depend on its batch.
"""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

from invase_service.engine.json_columns import JsonColumn
from invase_service.engine.options import Options
from invase_service.engine.supplied_predictions import check_count
from invase_service.loading import Model
from invase_service.runtime.cancellation import Stopped

Rows = list[Any]
Kind = tuple[Model, Options, bool]

# A request takes about five event loop iterations from socket to response. With a shorter
# wait, concurrent clients stay out of step with each other and form many small batches.
WAIT_ITERATIONS = 6
# A batch runs on the event loop, so it takes only as many requests as are estimated to fit in this.
BATCH_MICROSECONDS = 13_000


class PendingRequest(NamedTuple):
    rows: Rows
    supplied: Rows | None
    future: asyncio.Future[JsonColumn | None]


class Batcher:
    def __init__(self, explain: Callable[[Model, Rows, Options, Rows | None], JsonColumn]) -> None:
        self._explain = explain
        self._waiting: defaultdict[Kind, list[PendingRequest]] = defaultdict(list)

    def explain(
        self, model: Model, rows: Rows, options: Options, supplied: Rows | None = None
    ) -> asyncio.Future[JsonColumn | None]:
        """The result is None if the batch failed or was slow. The request must then run alone."""
        # In a shared batch, one client's extra prediction would make up for another's missing one.
        check_count(supplied, len(rows))
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush, WAIT_ITERATIONS)
        request = PendingRequest(rows, supplied, loop.create_future())
        self._waiting[model, options, supplied is None].append(request)
        return request.future

    def _flush(self, iterations: int) -> None:
        if iterations > 1:
            asyncio.get_running_loop().call_soon(self._flush, iterations - 1)
            return
        # One batch in each iteration, and each kind of request in its turn.
        model, options, _ = kind = next(iter(self._waiting))
        waiting = self._waiting.pop(kind)
        most = BATCH_MICROSECONDS // (model.modality.cost * (1 + options.reasons))
        count = max(1, bisect_right(list(accumulate(len(one.rows) for one in waiting)), most))
        if waiting[count:]:
            self._waiting[kind] = waiting[count:]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._flush, 1)
        if requests := [request for request in waiting[:count] if not request.future.done()]:
            self._run_batch(model, options, requests)

    def _run_batch(self, model: Model, options: Options, requests: list[PendingRequest]) -> None:
        rows = [row for request in requests for row in request.rows]
        supplied = [one for request in requests for one in request.supplied or []]
        try:
            texts, start = self._explain(model, rows, options, supplied or None), 0
        # One request's error must neither fail the others nor be shown to them.
        except (Exception, Stopped):
            texts, start = None, 0
        for own, _, future in requests:
            future.set_result(texts and texts[start : start + len(own)])
            start += len(own)
