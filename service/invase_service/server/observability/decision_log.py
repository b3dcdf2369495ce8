"""The decision log: a JSON line for each instance served. It holds users' values."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from itertools import count, repeat
from pathlib import Path
from typing import IO, Any

import orjson

from invase_service.data.batch import Batch, listed
from invase_service.data.json_values import json_value
from invase_service.errors import InvaseError
from invase_service.loading import Model
from invase_service.parsing.cells import is_null
from invase_service.server.observability.logs import log

# The request's id and its row counter, which continues across the chunks of a file.
_request: ContextVar[tuple[str, Iterator[int]]] = ContextVar("request")


class DecisionLog:
    def __init__(self, path: Path, on_failure: Callable[[], None], inputs: bool = False) -> None:
        self._path, self._on_failure, self._has_inputs = path, on_failure, inputs
        try:
            self._open().close()
        except OSError as error:
            raise InvaseError(f"--decision-log: cannot write {path}: {error.strerror}.") from None

    def begin(self, request_id: str) -> None:
        """Attributes later records of this task, including its work in threads, to this request."""
        _request.set((request_id, count()))

    def write(
        self, model: Model, batch: Batch, options: dict[str, Any], results: Iterable[dict[str, Any]]
    ) -> None:
        """It waits for the disk, so call it from a thread."""
        request_id, rows = _request.get()
        about = {"model": model.name, "version": model.version, "digest": model.digest}
        head = {"time": datetime.now(UTC), "request_id": request_id, **about}
        ids = ({"id": one} for one in batch.ids) if batch.ids else repeat({})
        inputs = _inputs(model, batch, options) if self._has_inputs else repeat({})
        lines = (
            orjson.dumps({**head, "row": next(rows), **own_id, **result, **given}) + b"\n"
            for result, own_id, given in zip(results, ids, inputs, strict=False)
        )
        try:
            with self._open() as file:
                _begin_line(file, self._path)
                file.writelines(lines)
        except OSError as error:
            log("error", "decision_log_failed", request_id=request_id, reason=error.strerror)
            self._on_failure()

    def _open(self) -> IO[bytes]:
        """Reopened for each request, so that the file can be rotated by renaming it."""
        return open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))


def _begin_line(file: IO[bytes], path: Path) -> None:
    """Locks out other writers until the file is closed, and ends a line that a full disk tore."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)
    if size := os.fstat(file.fileno()).st_size:
        # It may just have been rotated, which must not cost a record.
        with suppress(FileNotFoundError, PermissionError), path.open("rb") as written:
            written.seek(size - 1)
            if written.read(1) not in b"\n":
                file.write(b"\n")


def _inputs(model: Model, batch: Batch, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """For each instance, all that `invase replay` needs to compute its result again."""

    def as_json(value: Any) -> orjson.Fragment:
        # orjson takes no integer of over 64 bits.
        return orjson.Fragment(json.dumps(value, default=json_value, separators=(",", ":")))

    shared = {"options": as_json(options)}
    if not batch.dialect.strict:
        spellings = batch.dialect.spellings.items()
        shared["spellings"] = as_json(
            {k: s.model_dump(exclude_defaults=True) for k, s in spellings}
        )
    for row, values in enumerate(zip(*map(listed, batch.columns), strict=True)):
        cells = [None if is_null(value) else value for value in values]
        own = {"instance": as_json(dict(zip(model.modality.keys, cells, strict=True)))}
        if batch.supplied:
            own["supplied_prediction"] = as_json(batch.supplied[row])
        yield own | shared
