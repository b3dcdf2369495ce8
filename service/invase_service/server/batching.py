"""Small requests that arrive together, explained together.

One row costs nearly as much as twenty. No clock is waited on: a pool holds only the requests that
the event loop picked up within a few turns. An answer does not depend on its batch.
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

# A request takes about five turns of the event loop from its socket to its response. With a shorter
# wait, busy callers stay out of step with each other, in as many small pools.
TURNS = 6


class PendingRequest(NamedTuple):
    rows: Rows
    sent: Rows | None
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
        self, model: Model, rows: Rows, options: Options, sent: Rows | None = None
    ) -> asyncio.Future[Rows]:
        # In a pool, one caller's spare prediction would make up for another's missing one.
        check_count(sent, len(rows))
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._answer_all, TURNS)
        future: asyncio.Future[Rows] = loop.create_future()
        self._waiting[model, options, sent is None].append(PendingRequest(rows, sent, future))
        return future

    def _answer_all(self, turns: int) -> None:
        if turns > 1:
            asyncio.get_running_loop().call_soon(self._answer_all, turns - 1)
            return
        while self._waiting:
            (model, options, _), callers = self._waiting.popitem()
            self._answer(model, options, callers)

    def _answer(self, model: Model, options: Options, callers: list[PendingRequest]) -> None:
        if not (callers := [caller for caller in callers if not caller.future.done()]):
            return
        rows = [row for caller in callers for row in caller.rows]
        sent = [one for caller in callers for one in caller.sent or []]
        work = partial(self._explain, model, rows, options, sent or None)
        self._deliver(model, options, callers, work)

    def _answer_each(self, model: Model, options: Options, callers: list[PendingRequest]) -> None:
        """Finding the words for a mistake is slow, so this may take several turns of the loop."""
        end = time.perf_counter() + SLICE_SECONDS
        for at, caller in enumerate(callers):
            if time.perf_counter() > end:
                loop = asyncio.get_running_loop()
                loop.call_soon(self._answer_each, model, options, callers[at:])
                return
            self._answer(model, options, [caller])

    def _deliver(
        self,
        model: Model,
        options: Options,
        callers: list[PendingRequest],
        work: Callable[[], Rows],
    ) -> None:
        try:
            explanations = work()
        except LongSearch:

            def finish(task: asyncio.Task[Rows]) -> None:
                self._searching.discard(task)
                if not task.cancelled():
                    self._deliver(model, options, callers, task.result)

            task = asyncio.create_task(self._in_lane(work))
            self._searching.add(task)
            task.add_done_callback(finish)
        except Exception as error:
            if len(callers) > 1:
                # One caller's mistake must neither fail the others nor be shown to them.
                self._answer_each(model, options, callers)
            elif not callers[0].future.done():
                callers[0].future.set_exception(error)
        else:
            start = 0
            for rows, _, future in callers:
                if not future.done():
                    future.set_result(explanations[start : start + len(rows)])
                start += len(rows)
