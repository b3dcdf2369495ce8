"""Small requests that arrive together, explained together.

One row costs nearly as much as twenty. Nothing waits for company: a pool holds only the requests
that the event loop picked up in one turn. An answer does not depend on its batch.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from invase_service.core.options import Options
from invase_service.loading import Model

Rows = list[Any]
Waiting = list[tuple[Rows, asyncio.Future[Rows]]]


class Pool:
    def __init__(self, explain: Callable[[Model, Rows, Options], Rows]) -> None:
        self._explain = explain
        self._waiting: defaultdict[tuple[Model, Options], Waiting] = defaultdict(list)

    def explain(self, model: Model, rows: Rows, options: Options) -> asyncio.Future[Rows]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._answer_all)
        future: asyncio.Future[Rows] = loop.create_future()
        self._waiting[model, options].append((rows, future))
        return future

    def _answer_all(self) -> None:
        while self._waiting:
            (model, options), waiting = self._waiting.popitem()
            self._answer(model, options, [one for one in waiting if not one[1].cancelled()])

    def _answer(self, model: Model, options: Options, waiting: Waiting) -> None:
        try:
            answers = self._explain(model, [row for rows, _ in waiting for row in rows], options)
        except Exception as error:
            if len(waiting) == 1:
                waiting[0][1].set_exception(error)
                return
            # One caller's mistake must neither fail the others nor be shown to them.
            for one in waiting:
                self._answer(model, options, [one])
            return
        start = 0
        for rows, future in waiting:
            future.set_result(answers[start : start + len(rows)])
            start += len(rows)
