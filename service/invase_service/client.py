"""Calling a running service."""

import asyncio
import base64
import json
import random
import time
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Self

import httpx
import numpy as np

from invase_service.bundle.manifest import Label
from invase_service.core.batch import listed
from invase_service.core.cells import category_text, is_null
from invase_service.core.results import (
    Explanation,
    Prediction,
    explanation_from_json,
    predictions_from_json,
)
from invase_service.core.sent import check_count, gather
from invase_service.core.tables import FRAME_HEADER, Table, understood
from invase_service.errors import InvaseError, printable

RETRIED = {429, 502, 503, 504}
MAX_WAIT = 30.0

# Yields a request's path, body and headers, or seconds to sleep, and is sent the outcome. So the
# two clients share all their logic, and differ only in how they wait.
Exchange = Generator[tuple[str, bytes, dict[str, str]] | float, Any, tuple[list[Any], list[Any]]]


class ServiceError(InvaseError):
    """The service refused a call or, if `status` is None, could not be reached.

    `problem` is its problem detail. Pointers there count from the first instance of the call.
    """

    def __init__(self, message: str, status: int | None = None, problem: Any = None) -> None:
        super().__init__(message)
        self.status = status
        self.problem: dict[str, Any] = problem or {}


class _Calls:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        model: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 30.0,
        retries: int = 3,
        batch_size: int = 1000,
    ) -> None:
        """`model` is the one that calls use unless they name another.

        Each request may take `timeout` seconds, and is tried `retries` more times if the service
        is busy or out of reach. Large inputs go in batches of `batch_size`, all to one version.
        """
        if batch_size < 1 or retries < 0:
            raise ValueError("batch_size must be 1 or more, and retries 0 or more")
        self._model, self._retries, self._batch_size = model, retries, batch_size
        headers = {"Content-Type": "application/json"}
        if api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        self._connect(base_url=url, headers=headers, timeout=timeout)

    def _connect(self, **options: Any) -> None:
        raise NotImplementedError

    def _batches(
        self, path: str, key: str, instances: Any, predictions: Any = None, **fields: Any
    ) -> Exchange:
        """Gives each row's result, and the warnings that came beside them."""
        rows, size, headers = understood(instances), self._batch_size, {}
        sent, columns = gather(predictions, rows)
        if isinstance(rows, Table):
            rows, headers = _rows(rows, columns), {FRAME_HEADER: "true"}
        check_count(sent, len(rows))
        fields["model"] = fields["model"] or self._model
        results: list[Any] = []
        warnings: list[Any] = []
        while (start := len(results)) < len(rows):
            batch = rows[start : start + size]
            if sent is not None:
                fields["predictions"] = sent[start : start + size]
            body = json.dumps(fields | {"instances": batch}, default=_plain, skipkeys=True).encode()
            for attempt in range(self._retries + 1):
                outcome = yield path, body, headers
                reached = isinstance(outcome, httpx.Response)
                if attempt == self._retries or (reached and outcome.status_code not in RETRIED):
                    break
                if (wait := _wait(outcome, attempt)) > MAX_WAIT:
                    break
                yield wait
            if not reached:
                raise ServiceError(f"The service could not be reached: {outcome!r}") from outcome
            if outcome.status_code == 413 and len(batch) > 1:
                size = (len(batch) + 1) // 2
            elif outcome.status_code != 200:
                raise _refusal(outcome, start)
            else:
                reply = outcome.json()
                fields |= {"model": reply["model"], "version": reply["version"]}
                results += reply[key]
                warnings += reply.get("warnings") or [[]] * len(reply[key])
        return results, warnings


class Client(_Calls):
    """A service's models, with the methods of `Explainer`. Close it, or use it in `with`."""

    def explain(
        self,
        instances: Any,
        *,
        model: str | None = None,
        version: str | int | None = None,
        threshold: float = 0.5,
        max_features: int | None = None,
        contributions: bool = False,
        reasons: bool = False,
        toward: Label | None = None,
        until_agreed: bool | None = None,
        predictions: Any = None,
    ) -> Sequence[Explanation]:
        """As `Explainer.explain`. Raises `ServiceError`."""
        fields = _choices(threshold, max_features, contributions, reasons, toward, until_agreed)
        calls = self._batches(
            "/explain",
            "explanations",
            instances,
            predictions,
            model=model,
            version=version,
            **fields,
        )
        return list(map(explanation_from_json, self._drive(calls)[0]))

    def predict(
        self,
        instances: Any,
        *,
        model: str | None = None,
        version: str | int | None = None,
        keep: Sequence[str] | None = None,
    ) -> Sequence[Prediction]:
        """As `Explainer.predict`. Raises `ServiceError`."""
        calls = self._batches(
            "/predict", "predictions", instances, model=model, version=version, keep=keep
        )
        return predictions_from_json(*self._drive(calls))

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, **options: Any) -> None:
        self._http = httpx.Client(**options)

    def _drive(self, exchange: Exchange) -> Any:
        outcome: Any = None
        while True:
            try:
                step = exchange.send(outcome)
                if isinstance(step, tuple):
                    outcome = self._http.post(step[0], content=step[1], headers=step[2])
                else:
                    time.sleep(step)
            except httpx.TransportError as error:
                outcome = error
            except StopIteration as end:
                return end.value


class AsyncClient(_Calls):
    """`Client`, for asyncio. Close it, or use it in `async with`."""

    async def explain(
        self,
        instances: Any,
        *,
        model: str | None = None,
        version: str | int | None = None,
        threshold: float = 0.5,
        max_features: int | None = None,
        contributions: bool = False,
        reasons: bool = False,
        toward: Label | None = None,
        until_agreed: bool | None = None,
        predictions: Any = None,
    ) -> Sequence[Explanation]:
        """As `Explainer.explain`. Raises `ServiceError`."""
        fields = _choices(threshold, max_features, contributions, reasons, toward, until_agreed)
        calls = self._batches(
            "/explain",
            "explanations",
            instances,
            predictions,
            model=model,
            version=version,
            **fields,
        )
        return list(map(explanation_from_json, (await self._drive(calls))[0]))

    async def predict(
        self,
        instances: Any,
        *,
        model: str | None = None,
        version: str | int | None = None,
        keep: Sequence[str] | None = None,
    ) -> Sequence[Prediction]:
        """As `Explainer.predict`. Raises `ServiceError`."""
        calls = self._batches(
            "/predict", "predictions", instances, model=model, version=version, keep=keep
        )
        return predictions_from_json(*await self._drive(calls))

    async def aclose(self) -> None:
        """Close the connections."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _connect(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)

    async def _drive(self, exchange: Exchange) -> Any:
        outcome: Any = None
        while True:
            try:
                step = exchange.send(outcome)
                if isinstance(step, tuple):
                    outcome = await self._http.post(step[0], content=step[1], headers=step[2])
                else:
                    await asyncio.sleep(step)
            except httpx.TransportError as error:
                outcome = error
            except StopIteration as end:
                return end.value


def _choices(
    threshold: float,
    max_features: int | None,
    contributions: bool,
    reasons: bool,
    toward: Label | None,
    until_agreed: bool | None,
) -> dict[str, Any]:
    """A service from before there were reasons refuses their fields, so they go only if used."""
    newer = {"reasons": reasons or None, "toward": toward, "until_agreed": until_agreed}
    used = {name: value for name, value in newer.items() if value is not None}
    return {
        "threshold": threshold,
        "max_features": max_features,
        "contributions": contributions,
        **used,
    }


def _rows(table: Table, without: Sequence[str]) -> list[Any]:
    names, columns = table.names, {}
    counts = Counter(names)
    for place, name in enumerate(names):
        if name not in without:
            # JSON has no repeated keys. Padded, the service still sees that they share a name.
            key = name + " " * (place + 1) * (counts[name] > 1)
            columns[key] = [None if is_null(v) else v for v in listed(table.values(place))]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(value: Any) -> Any:
    """A value that `json` does not know, as one that it does."""
    if is_null(value) and not isinstance(value, np.floating):
        return None
    if isinstance(value, date | timedelta | np.timedelta64):
        return category_text(value)
    if isinstance(value, Decimal):
        # As text, it would be read with the training file's decimal mark.
        is_whole = value.is_finite() and value.adjusted() < 300 and value == int(value)
        return int(value) if is_whole else float(value)
    if isinstance(value, Path):
        value = value.read_bytes()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, np.number | np.bool_ | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return str(value)


def _wait(outcome: httpx.Response | Exception, attempt: int) -> float:
    """At least what Retry-After asks, with jitter so that callers do not all come back at once."""
    backoff = min(0.2 * 2.0**attempt, 5) * random.uniform(0.5, 1)
    asked = outcome.headers.get("Retry-After", "") if isinstance(outcome, httpx.Response) else ""
    if asked.isdecimal():
        return int(asked) + backoff
    try:
        return max(0, (parsedate_to_datetime(asked) - datetime.now(UTC)).total_seconds()) + backoff
    except (ValueError, TypeError):
        return backoff


def _refusal(response: httpx.Response, start: int) -> ServiceError:
    status = response.status_code
    if "problem+json" not in response.headers.get("Content-Type", ""):
        return ServiceError(f"{status}: {printable(response.text, 200)}", status)
    problem = response.json()
    for fault in problem.get("errors", []):
        parts = fault["pointer"].split("/")
        if len(parts) > 2 and parts[1] in ("instances", "predictions"):
            fault["pointer"] = "/".join([*parts[:2], str(int(parts[2]) + start), *parts[3:]])
    if faults := problem.get("errors"):
        problem["detail"] = "; ".join(f"{f['pointer']}: {f['detail']}" for f in faults[:3])
    return ServiceError(f"{status}: {problem.get('detail')}", status, problem)
