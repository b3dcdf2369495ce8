"""Starting the service, in one process or several."""

import logging.config
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from pydantic import SecretStr
from uvicorn.supervisors import Multiprocess

from invase_service.errors import InvaseError, quote, suggest
from invase_service.server.app import create_app
from invase_service.server.limits.connections import Connection
from invase_service.server.limits.tuning import tune_process
from invase_service.server.observability import logs
from invase_service.server.observability.prometheus import SHARED_FOLDER
from invase_service.server.service import Service
from invase_service.server.settings import Settings

# Open files beside the connections: those being accepted, models, and metrics.
SPARE_FILES = 1024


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
    settings = service.settings = _within_open_files(settings)
    if settings.workers == 1:
        uvicorn.run(_tuned_app(service), **_uvicorn_options(settings))
        return
    del service
    # Workers are started afresh, and read their settings from the environment.
    for name, value in settings:
        if value is not None:
            text = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            os.environ[f"INVASE_{name.upper()}"] = text
    with tempfile.TemporaryDirectory(prefix="invase-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        options = _uvicorn_options(settings)
        config = uvicorn.Config(f"{__name__}:worker_app", factory=True, **options)
        _Supervisor(config, [config.bind_socket()]).run()


def worker_app() -> FastAPI:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    service = Service(Settings())
    service.refresh()
    return _tuned_app(service)


def _tuned_app(service: Service) -> FastAPI:
    app = create_app(service)
    tune_process()
    return app


def demo_folder() -> Path:
    """Inside the package when it came from a wheel, else in the checkout."""
    package = Path(__file__).parent.parent
    checkout = package.parent.parent / "models/penguins"
    return package / "demo/penguins" if (package / "demo").is_dir() else checkout


def _with_default_model(service: Service) -> Settings:
    """Decided once, at start-up, so that neither a reload nor a restarted worker can change it."""
    registry, settings = service.registry, service.settings
    if registry.load_errors and not registry.models:
        raise InvaseError(f"No model can be served. {next(iter(registry.load_errors.values()))[1]}")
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


def _within_open_files(settings: Settings) -> Settings:
    """Raises the limit on open files as far as is allowed, and keeps the connections under it."""
    if sys.platform == "win32":
        return settings
    import resource

    wanted = settings.max_connections + SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return settings.model_copy(
        update={"max_connections": settings.max_connections * allowed // wanted or 1}
    )


def _stop_with_parent() -> None:
    """A parent that is killed cannot stop its workers, and they would keep the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While the parent holds a worker's end of the pipe too, it cannot see that end close,
        # and waits out the whole health check for a worker that died during it.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


def _uvicorn_options(settings: Settings) -> dict[str, Any]:
    return {
        "host": settings.host,
        "port": settings.port,
        "workers": settings.workers,
        "root_path": settings.root_path.rstrip("/"),
        "log_config": logs.CONFIG,
        "access_log": False,
        "server_header": False,
        "proxy_headers": False,
        "ws": "none",
        "http": partial(Connection, settings),
        "loop": "auto"
        if sys.platform == "win32"
        else f"{__package__}.limits.accepting:AcceptingLoop",
        "timeout_keep_alive": settings.keep_alive,
        "timeout_lame_duck": settings.drain_seconds,
        "timeout_graceful_shutdown": settings.shutdown_timeout,
        "timeout_worker_healthcheck": 60,
    }
