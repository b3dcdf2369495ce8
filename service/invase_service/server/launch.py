"""Starting the service, in one process or several."""

import gc
import logging.config
import os
import tempfile
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from pydantic import SecretStr

from invase_service.errors import InvaseError, quote, suggest
from invase_service.server import logs
from invase_service.server.app import create_app
from invase_service.server.prometheus import SHARED_FOLDER
from invase_service.server.service import Service
from invase_service.server.settings import Settings

# A batch makes thousands of short-lived dicts. At Python 3.11's default of 700, `/explain` takes
# 1.3 times the CPU time for 256 rows, and twice for 5,000 (`time.process_time` over interleaved
# in-process ASGI calls, with the demo model).
OBJECTS_PER_COLLECTION = 20_000


def serve(settings: Settings) -> None:
    # Models are loaded, and logged, before uvicorn would do this.
    logging.config.dictConfig(logs.CONFIG)
    path = Path(os.path.abspath(settings.path or demo_folder()))
    if not path.is_dir():
        raise InvaseError(
            f"{settings.path} is not a folder. Name a folder of models, or one model."
        )
    service = Service(settings.model_copy(update={"path": path}))
    service.refresh()
    settings = service.settings = _with_default_model(service)
    if settings.workers == 1:
        _run(_tuned(create_app(service)), settings)
        return
    del service
    # Workers are started afresh, and read their settings from the environment.
    for name, value in settings:
        if value is not None:
            text = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            os.environ[f"INVASE_{name.upper()}"] = text
    with tempfile.TemporaryDirectory(prefix="invase-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        _run(f"{__name__}:worker_app", settings)


def worker_app() -> FastAPI:
    service = Service(Settings())
    service.refresh()
    return _tuned(create_app(service))


def demo_folder() -> Path:
    """Inside the package when it came from a wheel, else in the checkout."""
    package = Path(__file__).parent.parent
    checkout = package.parent.parent / "models/penguins"
    return package / "demo/penguins" if (package / "demo").is_dir() else checkout


def _with_default_model(service: Service) -> Settings:
    """Settled once, here, so that neither a reload nor a restarted worker can change it."""
    registry, settings = service.registry, service.settings
    if registry.refusals and not registry.models:
        raise InvaseError(f"No model can be served. {next(iter(registry.refusals.values()))[1]}")
    if not registry.models:
        logs.log("warning", "no_models", detail=f"Not ready until a model is in {settings.path}.")
    elif settings.default_model and settings.default_model not in registry.models:
        hint = suggest(settings.default_model, registry.models)
        raise InvaseError(
            f"--default-model: there is no model {quote(settings.default_model)}.{hint}"
        )
    if settings.default_model is None and len(registry.names) == 1:
        return settings.model_copy(update={"default_model": registry.names[0]})
    return settings


def _tuned(app: FastAPI) -> FastAPI:
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    return app


def _run(app: FastAPI | str, settings: Settings) -> None:
    uvicorn.run(
        app,
        factory=isinstance(app, str),
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        root_path=settings.root_path.rstrip("/"),
        log_config=logs.CONFIG,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=settings.keep_alive,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=settings.shutdown_timeout,
        timeout_worker_healthcheck=60,
    )
