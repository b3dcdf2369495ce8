"""The two clients: their public methods, and how each waits."""

import asyncio
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, Self

import httpx

from invase_service.bundle.manifest import Label
from invase_service.client.exchange import Calls, Exchange, Post
from invase_service.results.explanation import Explanation, explanation_from_json
from invase_service.results.types import Prediction, predictions_from_json


class Client(Calls):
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
        selection_probabilities: bool = True,
    ) -> Sequence[Explanation]:
        """As `Explainer.explain`. Raises `ServiceError`."""
        fields = _choices(
            threshold,
            max_features,
            contributions,
            reasons,
            toward,
            until_agreed,
            selection_probabilities,
        )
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
                if isinstance(step, Post):
                    outcome = self._send(step)
                else:
                    time.sleep(step)
            except (httpx.TransportError, TimeoutError) as error:
                outcome = error
            except StopIteration as end:
                return end.value

    def _send(self, post: Post) -> httpx.Response:
        """httpx times each read and not the whole, so a thread does the waiting."""
        response: Future[httpx.Response] = Future()

        def send() -> None:
            try:
                response.set_result(self._http.send(post.build(self._http)))
            except Exception as error:
                response.set_exception(error)

        # The context carries the caller's trace, if there is one.
        threading.Thread(target=copy_context().run, args=[send], daemon=True).start()
        return response.result(post.seconds_left)


class AsyncClient(Calls):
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
        selection_probabilities: bool = True,
    ) -> Sequence[Explanation]:
        """As `Explainer.explain`. Raises `ServiceError`."""
        fields = _choices(
            threshold,
            max_features,
            contributions,
            reasons,
            toward,
            until_agreed,
            selection_probabilities,
        )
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
                if isinstance(step, Post):
                    async with asyncio.timeout(step.seconds_left):
                        outcome = await self._http.send(step.build(self._http))
                else:
                    await asyncio.sleep(step)
            except (httpx.TransportError, TimeoutError) as error:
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
    selection_probabilities: bool,
) -> dict[str, Any]:
    """A service from before there were reasons rejects their fields, so they go only if used."""
    newer = {"reasons": reasons or None, "toward": toward, "until_agreed": until_agreed}
    newer["selection_probabilities"] = None if selection_probabilities else False
    used = {name: value for name, value in newer.items() if value is not None}
    return {
        "threshold": threshold,
        "max_features": max_features,
        "contributions": contributions,
        **used,
    }
