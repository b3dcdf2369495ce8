"""What every protocol's routes call: find the model, bound the work, and run it in its lane."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from invase_service.core.answers import Answers
from invase_service.core.batch import Batch
from invase_service.core.engine import Options
from invase_service.core.notices import Warnings
from invase_service.errors import Fault, InvalidInput, printable
from invase_service.inputs.kind import Limits
from invase_service.server.logs import describe_error, log
from invase_service.server.pooling import Pool
from invase_service.server.problems import Refusal
from invase_service.server.prometheus import Monitor
from invase_service.server.registry import Registry, Served
from invase_service.server.settings import Settings

Result = TypeVar("Result")
Body = TypeVar("Body", bound=BaseModel)

# Work this small is over before a thread could be woken for it.
INLINE_BYTES = 256 << 10
INLINE_MICROSECONDS = 1000
FLUSH_SECONDS = 0.25


class Lane:
    """One thread and a short queue, so that one kind of slow work cannot hold up the others."""

    def __init__(self, name: str, places: int) -> None:
        self._name, self._places = name, places
        self._thread = ThreadPoolExecutor(1, name)

    async def run(self, work: Callable[[], Result]) -> Result:
        if not self._places:
            raise Refusal(503, f"Too many {self._name} are waiting. Try again shortly.")
        self._places -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._places += 1


class Service:
    def __init__(self, settings: Settings) -> None:
        assert settings.path
        self.settings = settings
        self.monitor = Monitor()
        self.registry = Registry(
            settings.path,
            settings.cached_versions,
            Limits(settings.threads_per_worker, settings.max_text_length),
            lambda name: self.monitor.load_failures.labels(name).inc(),
        )
        places = max(1, settings.max_in_flight // 4)
        self.batches, self.pictures = Lane("batches", places), Lane("pictures", places)
        self.pool = Pool(self.explain_rows)
        self.disk = Lane("reads of models", places)

    def refresh(self) -> None:
        before = self.registry.models
        self.registry.refresh()
        for name in before.keys() - self.registry.models.keys():
            self.monitor.version.labels(name).set(0)
        for name, served in self.registry.models.items():
            self.monitor.version.labels(name).set(
                int(served.version) if served.version.isdecimal() else 1
            )

    async def watch_models(self) -> None:
        while True:
            await asyncio.sleep(self.settings.reload_interval)
            try:
                await asyncio.to_thread(self.refresh)
            # Whatever went wrong, the loaded models go on serving and the next look may succeed.
            except Exception as error:
                log("error", "reload_failed", **describe_error(error))

    async def flush_metrics(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            self.monitor.flush()

    async def parse(self, content: bytes, shape: type[Body]) -> Body:
        """Whatever the content type says, since `curl -d` and tritonclient do not say JSON."""
        if len(content) <= INLINE_BYTES:
            return _parse(content, shape)
        return await self.batches.run(lambda: _parse(content, shape))

    async def model(self, request: Request, name: str | None, version: str | int | None) -> Served:
        name = self.settings.default_model if name is None else name
        if name is None:
            detail = "name a model, since the service has no default; GET /models lists them"
            raise InvalidInput([Fault(("model",), detail)])
        served = self.registry.default_version(name)
        if version is not None and (wanted := str(version)) != served.version:
            served = self.registry.cached(name, wanted) or await self.disk.run(
                lambda: self.registry.load_older(name, wanted)
            )
        request.scope["logged"].update(model=served.name, version=served.version)
        return served

    def check_count(self, served: Served, rows: int) -> None:
        limit = self.settings.max_images if served.kind.is_heavy else self.settings.max_instances
        if rows > limit:
            detail = f"There are more instances than the limit of {limit:,}. Split the batch."
            raise Refusal(413, detail, [Fault(("instances",), detail)])

    async def run(self, served: Served, rows: int, work: Callable[[], Result]) -> Result:
        self.check_count(served, rows)
        if is_small(served, rows):
            return work()
        return await (self.pictures if served.kind.is_heavy else self.batches).run(work)

    def explain(self, served: Served, batch: Batch, options: Options) -> Answers:
        answers = served.engine.explain(batch, options)
        self.monitor.explained(served.name, answers)
        return answers

    def explain_rows(self, served: Served, rows: list[Any], options: Options) -> list[Any]:
        return self.explain(served, served.engine.batch(rows), options).to_json()

    def predict(
        self, served: Served, batch: Batch, keep: list[str] | None
    ) -> tuple[list[dict[str, Any]], Warnings]:
        predictions, warnings = served.engine.predict(batch, keep)
        self.monitor.answered(served.name, "predict", len(batch), warnings)
        return predictions, warnings


def is_small(served: Served, rows: int) -> bool:
    return rows * served.kind.cost <= INLINE_MICROSECONDS


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _parse(content: bytes, shape: type[Body]) -> Body:
    try:
        # NaN and Infinity get through here, so that the encoder can point at them.
        fields = from_json(content.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        too_deep = "recursion limit" in str(error)
        detail = (
            "The body is nested over 200 deep." if too_deep else f"The body is not JSON: {error}."
        )
        raise Refusal(422 if too_deep else 400, detail, [Fault((), detail)]) from None
    if not isinstance(fields, dict):
        raise InvalidInput([Fault((), "the body must be a JSON object")])
    # pydantic would describe every stray key, however many there are.
    if len(fields) > 50:
        raise InvalidInput([Fault((), "the body has too many keys; rows go in 'instances'")])
    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False, include_context=False)
        faults = [Fault(tuple(p["loc"]), printable(p["msg"], 200)) for p in problems]
        raise InvalidInput(faults) from None
