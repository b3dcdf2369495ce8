"""Starting the service, in one process or several."""

import logging.config
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from pydantic import SecretStr
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from invase_service.bundle.store import is_url
from invase_service.errors import InvaseError, printable, quote, suggest
from invase_service.runtime.atomic_write import atomic_write
from invase_service.server.app import create_app
from invase_service.server.limits.connections import Connection
from invase_service.server.limits.tuning import tune_process
from invase_service.server.observability import logs
from invase_service.server.observability.prometheus import SHARED_FOLDER
from invase_service.server.service import Service
from invase_service.server.settings import Settings
from invase_service.server.store_sync import follow_store

# Open files beside the connections: those being accepted, models, and metrics.
SPARE_FILES = 1024
# In the folder that the workers share: why one of them could not start.
FAILURE_FILE = "startup-failure"
# A worker that is killed as it starts may only be unlucky, unless it keeps happening.
MAX_KILLED_STARTS = 3


def serve(settings: Settings) -> None:
    # Models are loaded, and logged, before uvicorn would do this.
    logging.config.dictConfig(logs.CONFIG)
    if is_url(settings.path):
        path = follow_store(str(settings.path), settings.reload_interval)
    else:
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
        supervisor = _Supervisor(config, [config.bind_socket()], Path(folder, FAILURE_FILE))
        supervisor.run()
    if supervisor.failure:
        raise InvaseError(f"A worker could not start. {supervisor.failure}")


def worker_app() -> FastAPI:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        service = Service(Settings())
        service.refresh()
        return _tuned_app(service)
    # Every worker would say the same, so the parent says it, once.
    except Exception as error:
        cause = str(error) if isinstance(error, InvaseError) else f"{type(error).__name__}: {error}"
        with atomic_write(Path(os.environ[SHARED_FOLDER], FAILURE_FILE)) as file:
            file.write(printable(cause, 500).encode())
        sys.exit(STARTUP_FAILURE)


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
    """Replaces a worker that dies, but stops if workers die before they are ready."""

    def __init__(self, config: uvicorn.Config, sockets: list[socket.socket], cause: Path) -> None:
        super().__init__(config, sockets)
        self.failure: str | None = None
        self._cause, self._failed_starts = cause, 0
        self._ready: set[int | None] = set()

    def keep_subprocess_alive(self) -> None:
        # While the parent holds a worker's end of the pipe too, it cannot see that end close,
        # and waits out the whole health check for a worker that died during it.
        for worker in self.processes:
            worker.child_conn.close()
        if self.should_exit.is_set():
            return
        starting = [worker for worker in self.processes if worker.pid not in self._ready]
        for worker in starting:
            if worker.is_ready(self.config.timeout_worker_healthcheck):
                self._ready.add(worker.pid)
                self._failed_starts = 0
        super().keep_subprocess_alive()
        for worker in starting:
            # Ctrl-C reaches the workers too, and is no failure.
            if worker.exitcode and worker.pid not in self._ready and not self.signal_queue:
                self._note_failed_start(worker.exitcode)

    def _note_failed_start(self, status: int) -> None:
        self._failed_starts += 1
        if self._cause.exists():
            self.failure = self._cause.read_text("utf-8")
        elif status > 0:
            self.failure = f"It exited with the status {status}. The log above says why."
        elif self._failed_starts >= MAX_KILLED_STARTS:
            self.failure = f"It was ended by the signal {-status}, perhaps for lack of memory."
        if self.failure:
            self.should_exit.set()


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
