"""The logic that both clients share: batching, retries and the deadline."""

import json
import random
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import httpx

from invase_service.client.request_json import json_rows
from invase_service.data.ids import read_ids
from invase_service.data.json_values import json_value
from invase_service.data.tables import FRAME_HEADER, Table, as_table_or_rows
from invase_service.engine.supplied_predictions import check_count, gather
from invase_service.errors import InvaseError, printable

RETRIED = {429, 502, 503, 504}
MAX_WAIT = 30.0


class _PerBatchTimeout(float):
    """A timeout that starts again with each batch, so that no input is too large for it."""


DEFAULT_TIMEOUT = _PerBatchTimeout(30.0)


class Post(NamedTuple):
    path: str
    body: bytes
    headers: dict[str, str]
    deadline: float | None
    """By `time.monotonic`."""

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0, self.deadline - time.monotonic())

    def build(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        return http.build_request(
            "POST", self.path, content=self.body, headers=self.headers, timeout=self.seconds_left
        )


# Yields a request, or seconds to sleep, and is sent the outcome. So the two clients share all their
# logic, and differ only in how they wait.
Exchange = Generator[Post | float, Any, tuple[list[Any], list[Any]]]


class ServiceError(InvaseError):
    """The service rejected a call, could not be reached, or did not respond in time.

    Args:
        message: What went wrong.
        status: The HTTP status, or None if there was no response.
        problem: The response's RFC 9457 problem details. Their pointers count from the first
            instance of the call, not of the batch.

    Example:
        ```python
        try:
            client.explain(penguins)
        except ServiceError as error:
            print(error.status, error.problem.get("errors"))
        ```
    """

    def __init__(self, message: str, status: int | None = None, problem: Any = None) -> None:
        super().__init__(message)
        self.status = status
        self.problem: dict[str, Any] = problem or {}


class BaseClient:
    """The settings and request logic of `Client` and `AsyncClient`."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        model: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        retries: int = 3,
        batch_size: int = 1000,
    ) -> None:
        if batch_size < 1 or retries < 0:
            raise ValueError("batch_size must be 1 or more, and retries 0 or more")
        if timeout is not None and not 0 < timeout <= threading.TIMEOUT_MAX:
            raise ValueError("timeout must be a number of seconds over 0, or None for no limit")
        self._model, self._retries, self._batch_size = model, retries, batch_size
        self._timeout = timeout
        headers = {b"Content-Type": b"application/json", **_authorization(api_key)}
        self._connect(base_url=_address(url), headers=headers)

    def _connect(self, **options: Any) -> None:
        raise NotImplementedError

    def _deadline(self) -> float | None:
        return None if self._timeout is None else time.monotonic() + self._timeout

    def _batches(
        self,
        path: str,
        key: str,
        instances: Any,
        predictions: Any = None,
        ids: Any = None,
        **fields: Any,
    ) -> Exchange:
        """Returns each row's result and warnings."""
        deadline = self._deadline()
        rows, size, headers = as_table_or_rows(instances), self._batch_size, {}
        supplied, columns = gather(predictions, rows)
        if isinstance(rows, Table):
            rows, headers = json_rows(rows, columns), {FRAME_HEADER: "true"}
        check_count(supplied, len(rows))
        ids = read_ids(ids, len(rows))
        fields["model"] = fields["model"] or self._model
        results: list[Any] = []
        warnings: list[Any] = []
        while (start := len(results)) < len(rows):
            if isinstance(self._timeout, _PerBatchTimeout):
                deadline = self._deadline()
            batch = rows[start : start + size]
            if supplied is not None:
                fields["predictions"] = supplied[start : start + size]
            if ids is not None:
                fields["ids"] = ids[start : start + size]
            body = json.dumps(
                fields | {"instances": batch}, default=json_value, skipkeys=True
            ).encode()
            outcome = yield from self._attempts(Post(path, body, headers, deadline))
            if outcome.status_code == 413 and len(batch) > 1:
                size = (len(batch) + 1) // 2
            elif outcome.status_code != 200:
                raise _service_error(outcome, start)
            else:
                response = outcome.json()
                fields |= {"model": response["model"], "version": response["version"]}
                results += response[key]
                warnings += response.get("warnings") or [[]] * len(response[key])
        return results, warnings

    def _attempts(self, post: Post) -> Generator[Post | float, Any, httpx.Response]:
        for attempt in range(self._retries + 1):
            outcome = TimeoutError() if post.seconds_left == 0 else (yield post)
            if isinstance(outcome, TimeoutError | httpx.TimeoutException):
                raise ServiceError(
                    f"The call timed out after {self._timeout} seconds. If the input is large, "
                    "give the client a longer timeout, or None."
                ) from outcome
            if isinstance(outcome, httpx.Response) and not _is_worth_retrying(outcome):
                break
            wait, left = _wait(outcome, attempt), post.seconds_left
            if attempt == self._retries or wait > MAX_WAIT or (left is not None and wait >= left):
                break
            yield wait
        if not isinstance(outcome, httpx.Response):
            raise ServiceError(f"The service could not be reached: {outcome!r}") from outcome
        return outcome


def _is_worth_retrying(response: httpx.Response) -> bool:
    """A 504 from the service itself, and not from a proxy, would only come again."""
    is_ours = "problem+json" in response.headers.get("Content-Type", "")
    return response.status_code in RETRIED and not (is_ours and response.status_code == 504)


def _address(url: str) -> httpx.URL:
    """The error does not quote the address, which may hold a password."""
    with suppress(httpx.InvalidURL):
        if (address := httpx.URL(url)).scheme in ("http", "https") and address.host:
            return address
    raise ValueError("url must be http:// or https:// and a host, such as http://127.0.0.1:8000")


def _authorization(api_key: str | None) -> dict[bytes, bytes]:
    """A key that was read from a file often ends in a line break. The service strips its own."""
    key = (api_key or "").strip()
    if not key.isprintable():
        raise ValueError("api_key has a line break or another control character inside it")
    return {b"Authorization": f"Bearer {key}".encode()} if key else {}


def _wait(outcome: httpx.Response | Exception, attempt: int) -> float:
    """At least what Retry-After asks, with jitter so that callers do not all come back at once."""
    backoff = min(0.2 * 2.0**attempt, 5) * random.uniform(0.5, 1)
    retry_after = (
        outcome.headers.get("Retry-After", "") if isinstance(outcome, httpx.Response) else ""
    )
    if retry_after.isdecimal():
        return int(retry_after) + backoff
    try:
        return (
            max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
            + backoff
        )
    except (ValueError, TypeError):
        return backoff


def _service_error(response: httpx.Response, start: int) -> ServiceError:
    status = response.status_code
    if "problem+json" not in response.headers.get("Content-Type", ""):
        return ServiceError(f"{status}: {printable(response.text, 200)}", status)
    problem = response.json()
    for error in problem.get("errors", []):
        parts = error["pointer"].split("/")
        if len(parts) > 2 and parts[1] in ("instances", "predictions", "ids"):
            error["pointer"] = "/".join([*parts[:2], str(int(parts[2]) + start), *parts[3:]])
    if errors := problem.get("errors"):
        problem["detail"] = "; ".join(f"{f['pointer']}: {f['detail']}" for f in errors[:3])
    return ServiceError(f"{status}: {problem.get('detail')}", status, problem)
