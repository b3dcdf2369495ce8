"""What every protocol's routes call: find the model, bound the work, and run it."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from starlette.requests import Request

from invase_service.counterfactuals.find import find_counterfactuals
from invase_service.counterfactuals.request import read_query
from invase_service.data.batch import Batch
from invase_service.data.ids import identified
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.json_columns import JsonColumn, with_ids
from invase_service.engine.one_row import Explained
from invase_service.engine.options import Options
from invase_service.engine.parts import in_parts
from invase_service.errors import ErrorDetail, InvalidInput, InvaseError
from invase_service.loading import Model
from invase_service.modalities.modality import Limits
from invase_service.runtime.cancellation import Stopped, reserve_memory
from invase_service.server.batching import Batcher
from invase_service.server.error_responses import HttpError
from invase_service.server.limits import budgets
from invase_service.server.limits.budgets import NUMBER_BYTES
from invase_service.server.observability.decision_log import DecisionLog
from invase_service.server.observability.logs import describe_error, log
from invase_service.server.observability.prometheus import Monitor
from invase_service.server.parsing import Body, parse_body
from invase_service.server.registry import Registry
from invase_service.server.scheduler import INLINE_MICROSECONDS, Result, Scheduler, current_request
from invase_service.server.settings import Settings

FLUSH_SECONDS = 0.25
# Exact SHAP values take about as long as this many more predictions of a row.
TREE_SHAP_PASSES = 4


class Service:
    def __init__(self, settings: Settings) -> None:
        assert settings.path
        self.settings = settings
        self.monitor = Monitor()
        path = settings.decision_log
        self.decisions: DecisionLog | None = None
        if path:
            inputs = settings.decision_log_inputs
            self.decisions = DecisionLog(path, self.monitor.unlogged.inc, inputs)
        elif settings.decision_log_inputs:
            raise InvaseError("--decision-log-inputs needs a file. Name one with --decision-log.")
        self.registry = Registry(
            settings.path,
            settings.cached_versions,
            Limits(
                settings.threads_per_worker, settings.max_text_length, settings.max_picture_bytes
            ),
            lambda name: self.monitor.load_failures.labels(name).inc(),
        )
        self.scheduler = Scheduler(settings)
        self.batcher = Batcher(self._explain_together)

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
            try:
                self.monitor.flush()
            # That flush's rows go uncounted, but later ones must not pile up.
            except Exception as error:
                log("error", "metrics_failed", **describe_error(error))

    async def parse(self, content: bytes, shape: type[Body]) -> Body:
        if (job := current_request.get()).has_small_body:
            return parse_body(content, shape)
        is_batch = job.parsed_size > budgets.MEDIUM_BYTES
        return await self.scheduler.in_thread(lambda: parse_body(content, shape), is_batch)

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
            model = self.registry.cached(name, wanted) or await self.scheduler.in_thread(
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
        """Rejects a response that would be too large, and waits for the memory to make it."""
        # One row cannot be split.
        if rows > 1:
            size = rows * budgets.row_size(model.manifest) + extras
            budgets.check_response_size(size, self.settings.max_reply_bytes)
            reserve_memory(budgets.WORKING_RATIO * size)

    def expected_extras(
        self, model: Model, batch: Batch, options: Options, word_bytes: int, is_padded: bool = False
    ) -> int:
        """The bytes that texts' words add to a response. Rejects it early if it cannot fit."""
        rows, modality, size = len(batch), model.modality, 0
        if model.engine.gives_shap(options) and not (options.max_reasons or options.direction):
            sentences = rows * int(model.engine.matters.sum())
            self.check_response(model, rows, budgets.SENTENCE_BYTES * sentences)
        if modality.variable_length and rows > 1:
            room = self.settings.max_reply_bytes // word_bytes
            count = partial(budgets.count_words, most=room, padded_rows=rows * is_padded)
            words = count(modality.raw_lengths(batch, exact=False))
            # Counting takes time, so a bound that is far under the limit will do.
            if words > room // 32:
                words = count(modality.raw_lengths(batch, exact=True))
            size = word_bytes * words
        self.check_response(model, rows, size)
        return size

    def microseconds(self, model: Model, rows: int, options: Options | None = None) -> float:
        """An estimate of the work, or infinity if it must not run on the event loop."""
        if self.decisions or not current_request.get().has_small_body:
            return math.inf
        # These two hide each selected feature in turn.
        ablations = options.contributions + (options.max_features is not None) if options else 0
        passes = 1 + ablations * len(model.engine.names)
        if (
            options
            and model.manifest.abilities.shap == "exact"
            and model.engine.gives_shap(options)
        ):
            passes += TREE_SHAP_PASSES
        return rows * passes * model.modality.cost

    async def run(
        self, model: Model, rows: int, work: Callable[[], Result], options: Options | None = None
    ) -> Result:
        self.check_count(model, rows)
        if self.microseconds(model, rows, options) <= INLINE_MICROSECONDS:
            await self.scheduler.pacer.wait()
            with suppress(Stopped):
                return self.scheduler.try_inline(work)
        return await self.scheduler.in_thread(work, is_batch=rows > 1)

    def explain_json(
        self, model: Model, batch: Batch, options: Options, with_predictions: bool = False
    ) -> tuple[JsonColumn, JsonColumn]:
        """Each instance's explanation and, if they are wanted, the full predictions alone."""
        extras = self.expected_extras(model, batch, options, NUMBER_BYTES)
        texts, predictions = [], []
        engine = model.engine if with_predictions else model.json_engine

        def explain(part: Batch) -> tuple[Batch, Explained]:
            return part, engine.explain(part, options)

        for part, explanations in in_parts(model.modality, batch, explain):
            if isinstance(explanations, ExplanationBatch):
                extras += budgets.extras_size(explanations)
                self.check_response(model, len(batch), extras)
                predictions += explanations.full_texts() if with_predictions else []
            self.record(model, part, options, explanations)
            texts += explanations.to_texts(options.selection_probabilities)
        ids = batch.ids
        return with_ids(texts, ids), with_ids(predictions, ids) if with_predictions else []

    def record(self, model: Model, batch: Batch, options: Options, explanations: Explained) -> None:
        """Counts explanations in the metrics, and writes them to the decision log."""
        self.monitor.explained(model, explanations)
        if self.decisions:
            results = map(orjson.loads, explanations.to_texts(with_probabilities=False))
            without = "selection_probabilities"
            kept = ({key: result[key] for key in result if key != without} for result in results)
            self.decisions.write(model, batch, options.as_arguments(), kept)

    def _explain_together(
        self, model: Model, rows: list[Any], options: Options, supplied: list[Any] | None
    ) -> JsonColumn:
        batch = model.engine.batch(rows, supplied)
        return self.scheduler.try_inline(lambda: self.explain_json(model, batch, options)[0])

    def predict(
        self, model: Model, batch: Batch, keep: list[str] | None
    ) -> tuple[JsonColumn, list[list[dict[str, Any]]]]:
        """Each instance's prediction, and its warnings."""
        predictions: JsonColumn = []
        warnings: list[list[dict[str, Any]]] = []
        extras, values = 0, list[Any]()
        self.check_response(model, len(batch))
        on_read = values.append if model.modality.has_columns else None
        predict = partial(model.engine.predict, keep=keep, on_read=on_read)
        for texts, of_part in in_parts(model.modality, batch, predict):
            extras += budgets.warnings_size(of_part)
            self.check_response(model, len(batch), extras)
            self.monitor.count_rows(model.name, "predict", len(texts), of_part)
            predictions += texts
            warnings += of_part.by_row(len(texts))
        for read in values:
            self.monitor.count_inputs(model, read)
        if self.decisions:
            # A request may repeat a name thousands of times.
            keep = keep and list(dict.fromkeys(keep))
            results = (
                {"prediction": orjson.Fragment(text), "keep": keep, "warnings": of_row}
                for text, of_row in zip(predictions, warnings, strict=True)
            )
            self.decisions.write(model, batch, {}, results)
        return with_ids(predictions, batch.ids), warnings

    def counterfactuals(
        self, model: Model, batch: Batch, options: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """`options` are the arguments of `read_query`."""
        results, warnings = find_counterfactuals(
            model, batch, read_query(model.manifest, **options)
        )
        self.check_response(model, len(batch), budgets.warnings_size(warnings))
        self.monitor.count_rows(model.name, "counterfactuals", len(batch), warnings)
        if self.decisions:
            self.decisions.write(model, batch, options, ({"counterfactuals": r} for r in results))
        return identified(results, batch.ids)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
