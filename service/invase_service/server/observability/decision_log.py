"""The decision log: a JSON line for each instance served. It holds users' values."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import IO, Any

import orjson

from invase_service.engine.json_columns import JsonColumn
from invase_service.engine.one_row import Explained
from invase_service.engine.warnings import Warnings
from invase_service.errors import InvaseError
from invase_service.loading import Model
from invase_service.server.observability.logs import log

# The request's id and its row counter, which continues across the chunks of a file.
_request: ContextVar[tuple[str, Iterator[int]]] = ContextVar("request")


class DecisionLog:
    def __init__(self, path: Path, on_failure: Callable[[], None]) -> None:
        self._path, self._on_failure = path, on_failure
        try:
            self._open().close()
        except OSError as error:
            raise InvaseError(f"--decision-log: cannot write {path}: {error.strerror}.") from None

    def begin(self, request_id: str) -> None:
        """Attributes later records of this task, including its work in lanes, to this request."""
        _request.set((request_id, count()))

    def explained(self, model: Model, explanations: Explained) -> None:
        results = map(orjson.loads, explanations.to_texts(with_probabilities=False))
        without = "selection_probabilities"
        self.write(model, ({key: e[key] for key in e if key != without} for e in results))

    def predicted(
        self, model: Model, predictions: JsonColumn, warnings: Warnings, keep: list[str] | None
    ) -> None:
        # A request may repeat a name thousands of times.
        keep = keep and list(dict.fromkeys(keep))
        self.write(
            model,
            (
                {"prediction": orjson.Fragment(text), "keep": keep, "warnings": of_row}
                for text, of_row in zip(predictions, warnings.by_row(len(predictions)), strict=True)
            ),
        )

    def write(self, model: Model, decisions: Iterable[dict[str, Any]]) -> None:
        request_id, rows = _request.get()
        about = {"model": model.name, "version": model.version, "digest": model.digest}
        head = {"time": datetime.now(UTC), "request_id": request_id, **about}
        lines = (
            orjson.dumps({**head, "row": next(rows), **decision}, option=orjson.OPT_APPEND_NEWLINE)
            for decision in decisions
        )
        try:
            # The buffer is written out only between lines, so those of several workers never mix.
            with self._open() as file:
                file.writelines(lines)
        except OSError as error:
            log("error", "decision_log_failed", request_id=request_id, reason=error.strerror)
            self._on_failure()

    def _open(self) -> IO[bytes]:
        """Reopened for each request, so that the file can be rotated by renaming it."""
        return open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))
