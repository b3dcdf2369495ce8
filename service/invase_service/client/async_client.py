"""The asyncio client."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Self

import httpx

from invase_service.bundle.manifest import Attribution, Label
from invase_service.client.exchange import BaseClient, Exchange, Post
from invase_service.client.request_json import explain_fields
from invase_service.engine.options import Direction
from invase_service.results.counterfactuals import Counterfactuals, counterfactuals_from_json
from invase_service.results.explanation import Explanation, explanation_from_json
from invase_service.results.types import Prediction, predictions_from_json


class AsyncClient(BaseClient):
    """The asyncio version of `Client`.

    Args:
        url: The service's address.
        model: The model for calls that do not name one.
        api_key: The service's API key, if it has one.
        timeout: Seconds that a call may take in total, including its batches and retries, or
            None for no limit. If you do not pass it, each batch gets 30 seconds.
        retries: How many times to retry a batch when the service is busy or unreachable.
        batch_size: Larger inputs are split into batches of this many instances, which all go
            to the same model version.

    Example:
        ```python
        async with AsyncClient("http://127.0.0.1:8000", "penguins") as client:
            explanations = await client.explain(penguins)
        ```
    """

    async def explain(
        self,
        instances: Any,
        *,
        model: str | None = None,
        version: str | int | None = None,
        threshold: float = 0.5,
        max_features: int | None = None,
        contributions: bool = False,
        reasons: bool | int = False,
        toward: Label | None = None,
        until_agreed: bool | None = None,
        predictions: Any = None,
        selection_probabilities: bool = True,
        attribution: Attribution | None = None,
        direction: Direction | None = None,
        ids: Any = None,
    ) -> Sequence[Explanation]:
        """Explain each instance.

        Args:
            instances: A list of dicts, a dataframe, or a dict of columns.
            model: The model's name. The default is the client's, or else the service's.
            version: The version to use. The default is the promoted one, or else the highest.
            threshold: Features whose selection probability exceeds this are selected.
            max_features: The most features to select for one instance.
            contributions: Add how much the masked prediction drops when each selected feature
                is also hidden.
            reasons: Add signed effects, each with a sentence. A number keeps that many, largest
                first, and adds the others to `rest`.
            direction: "raises" or "lowers", for only the reasons that move the prediction toward
                the class `toward`, or away from it. The others are added to `rest`.
            toward: The class whose probability the reasons are about. The default is the
                positive class, or else each instance's predicted class.
            until_agreed: Add features until the masked and full predictions agree. By default
                it is on for reasons that describe the selection.
            attribution: What reasons describe: "selection", the selected features' effects on the
                masked prediction, or "shap", every feature's effect on the full prediction. By
                default it is the model's own choice.
            predictions: The user model's predictions, which replace the full ones: a list, an
                array, or the names of a dataframe's columns.
            selection_probabilities: Set to False to leave them out, for a smaller response.
            ids: A string or an integer for each instance, which is returned as its result's `id`.

        Returns:
            One explanation for each instance, in order.

        Raises:
            ServiceError: If the service rejects the call, is unreachable or is too slow.

        Example:
            ```python
            [explanation] = await client.explain([penguin], reasons=True)
            ```
        """
        fields = explain_fields(
            threshold,
            max_features,
            contributions,
            reasons,
            toward,
            until_agreed,
            selection_probabilities,
            attribution,
            direction,
        )
        calls = self._batches(
            "/explain",
            "explanations",
            instances,
            predictions,
            ids=ids,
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
        ids: Any = None,
    ) -> Sequence[Prediction]:
        """Predict each instance, from all its features or from chosen ones.

        Args:
            instances: A list of dicts, a dataframe, or a dict of columns.
            model: The model's name. The default is the client's, or else the service's.
            version: The version to use. The default is the promoted one, or else the highest.
            keep: The features to predict from; the others are hidden. The default is all.
            ids: A string or an integer for each instance, which is returned as its result's `id`.

        Returns:
            One prediction for each instance, in order.

        Raises:
            ServiceError: If the service rejects the call, is unreachable or is too slow.

        Example:
            ```python
            [prediction] = await client.predict([penguin], keep=["island"])
            ```
        """
        calls = self._batches(
            "/predict", "predictions", instances, ids=ids, model=model, version=version, keep=keep
        )
        return predictions_from_json(*await self._drive(calls))

    async def counterfactuals(
        self,
        instances: Any,
        goal: Label | Mapping[str, float],
        *,
        model: str | None = None,
        version: str | int | None = None,
        constraints: Mapping[str, Any] | None = None,
        max_changes: int = 3,
        count: int = 1,
        ids: Any = None,
    ) -> Sequence[Counterfactuals]:
        """Find the smallest changes that give each instance another prediction.

        Args:
            instances: A dict, a list of dicts, a dataframe, or a dict of columns.
            goal: A class or, for a number, `{"at_least": x}` or `{"at_most": x}`.
            model: The model's name. The default is the client's, or else the service's.
            version: The version to use. The default is the promoted one, or else the highest.
            constraints: By feature: "fixed", "up", "down", "any", `{"min": a, "max": b}`, or a
                list of allowed categories. They can only narrow the model's wording.
            max_changes: The most features that one option changes, from 1 to 10.
            count: The most options for one instance, from 1 to 10.
            ids: A string or an integer for each instance, which is returned as its result's `id`.

        Returns:
            One result for each instance, in order. Its `options` may be empty.

        Raises:
            ServiceError: If the service rejects the call, is unreachable or is too slow.

        Example:
            ```python
            [result] = await client.counterfactuals([penguin], "Gentoo")
            print([change.text for option in result.options for change in option.changes])
            ```
        """
        fields = {
            "goal": goal,
            "constraints": constraints,
            "max_changes": max_changes,
            "count": count,
        }
        calls = self._batches(
            "/counterfactuals",
            "counterfactuals",
            instances,
            ids=ids,
            model=model,
            version=version,
            **fields,
        )
        return list(map(counterfactuals_from_json, (await self._drive(calls))[0]))

    async def aclose(self) -> None:
        """Close the connections. Leaving an `async with` block does this for you.

        Example:
            ```python
            await client.aclose()
            ```
        """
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
