"""What every protocol's routes call: find the model, bound the work, and run it in its lane."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.requests import Request

from invase_service.counterfactuals.find import find_counterfactuals
from invase_service.counterfactuals.request import Query
from invase_service.data.batch import Batch
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.json_columns import JsonColumn
from invase_service.engine.one_row import Explained
from invase_service.engine.options import Options
from invase_service.engine.until_agreed import LongSearch
from invase_service.engine.warnings import Warnings
from invase_service.errors import ErrorDetail, InvalidInput
from invase_service.loading import Model
from invase_service.modalities.modality import Limits
from invase_service.server.batching import Batcher
from invase_service.server.error_responses import HttpError
from invase_service.server.lanes import Lane, Result, has_small_body, is_small, search_allowance
from invase_service.server.limits import budgets
from invase_service.server.observability.decision_log import DecisionLog
from invase_service.server.observability.logs import describe_error, log
from invase_service.server.observability.prometheus import Monitor
from invase_service.server.parsing import Body, parse_body
from invase_service.server.registry import Registry
from invase_service.server.settings import Settings

FLUSH_SECONDS = 0.25


class Service:
    def __init__(self, settings: Settings) -> None:
        assert settings.path
        self.settings = settings
        self.monitor = Monitor()
        path = settings.decision_log
        self.decisions = DecisionLog(path, self.monitor.unlogged.inc) if path else None
        self.registry = Registry(
            settings.path,
            settings.cached_versions,
            Limits(
                settings.threads_per_worker, settings.max_text_length, settings.max_picture_bytes
            ),
            lambda name: self.monitor.load_failures.labels(name).inc(),
        )
        capacity = settings.queue_capacity
        self.batches, self.heavy = Lane("batches", capacity), Lane("slow requests", capacity)
        self.searches = Lane("searches", settings.max_in_flight)
        self.batcher = Batcher(self.explain_rows, self.searches.run_shared)
        self.disk = Lane("model reads", capacity)

    def refresh(self) -> None:
        self.registry.refresh()
        self.monitor.promotions({n: self.registry.promotion_failed(n) for n in self.registry.names})
        self.monitor.serving(self.registry.models)

    async def watch_models(self) -> None:
        while True:
            await asyncio.sleep(self.settings.reload_interval)
            try:
                await asyncio.to_thread(self.refresh)
            # Whatever went wrong, the loaded models go on serving and the next poll may succeed.
            except Exception as error:
                log("error", "reload_failed", **describe_error(error))

    async def flush_metrics(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            self.monitor.flush()

    async def parse(self, content: bytes, shape: type[Body]) -> Body:
        if has_small_body():
            return parse_body(content, shape)
        return await self.batches.run(lambda: parse_body(content, shape))

    async def model(self, request: Request, name: str | None, version: str | int | None) -> Model:
        """The version that the route or the query names, or else the default one."""
        queried = request.query_params.get("version") if request.scope["query_string"] else None
        if queried is not None:
            if version is not None and str(version) != queried:
                raise InvalidInput([ErrorDetail(("version",), "the query names another version")])
            version = queried
        name = self.settings.default_model if name is None else name
        if name is None:
            detail = "name a model, since the service has no default; GET /models lists them"
            raise InvalidInput([ErrorDetail(("model",), detail)])
        model = self.registry.default_version(name)
        if version is not None and (wanted := str(version)) != model.version:
            model = self.registry.cached(name, wanted) or await self.disk.run(
                lambda: self.registry.load_older(name, wanted)
            )
        request.scope["logged"].update(model=model.name, version=model.version, digest=model.digest)
        if self.decisions:
            self.decisions.begin(request.scope["logged"]["request_id"])
        return model

    def check_count(self, model: Model, rows: int) -> None:
        limit = self.settings.max_images if model.modality.is_heavy else self.settings.max_instances
        if rows > limit:
            detail = f"There are more instances than the limit of {limit:,}. Split the batch."
            raise HttpError(413, detail, [ErrorDetail(("instances",), detail)])
        self.check_response(model, rows)

    def check_response(self, model: Model, rows: int, extras: int = 0) -> None:
        # One row cannot be split.
        if rows > 1:
            size = rows * budgets.row_size(model.manifest) + extras
            budgets.check_response_size(size, self.settings.max_reply_bytes)

    async def run(
        self, model: Model, rows: int, work: Callable[[], Result], options: Options | None = None
    ) -> Result:
        self.check_count(model, rows)
        if is_small(model, rows, options):
            with suppress(LongSearch):
                return work()
        if is_small(model, rows):
            # A few rows whose options may take long. Most do not, so they wait behind no batch.
            return await self.searches.run(work)
        return await (self.heavy if model.modality.is_heavy else self.batches).run(work)

    def explain(self, model: Model, batch: Batch, options: Options) -> ExplanationBatch:
        explanations = model.engine.explain(batch, options, search_allowance(model))
        self._record(model, explanations)
        return explanations

    def _record(self, model: Model, explanations: Explained) -> None:
        if isinstance(explanations, ExplanationBatch):
            self.check_response(model, len(explanations.full), budgets.extras_size(explanations))
        self.monitor.explained(model, explanations)
        if self.decisions:
            self.decisions.explained(model, explanations)

    def explain_rows(
        self, model: Model, rows: Any, options: Options, supplied: list[Any] | None = None
    ) -> JsonColumn:
        batch = model.engine.batch(rows, supplied)
        explanations = model.json_engine.explain(batch, options, search_allowance(model))
        self._record(model, explanations)
        return explanations.to_texts(options.selection_probabilities)

    def predict(
        self, model: Model, batch: Batch, keep: list[str] | None
    ) -> tuple[JsonColumn, Warnings]:
        predictions, warnings = model.engine.predict(
            batch, keep, partial(self.monitor.count_inputs, model)
        )
        self.check_response(model, len(batch), budgets.warnings_size(warnings))
        self.monitor.count_rows(model.name, "predict", len(batch), warnings)
        if self.decisions:
            self.decisions.predicted(model, predictions, warnings, keep)
        return predictions, warnings

    def counterfactuals(self, model: Model, batch: Batch, query: Query) -> list[dict[str, Any]]:
        results, warnings = find_counterfactuals(model, batch, query)
        self.check_response(model, len(batch), budgets.warnings_size(warnings))
        self.monitor.count_rows(model.name, "counterfactuals", len(batch), warnings)
        if self.decisions:
            self.decisions.write(model, ({"counterfactuals": result} for result in results))
        return results


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
