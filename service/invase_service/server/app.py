"""Assembles the FastAPI application from its routes and middleware."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client.multiprocess import mark_process_dead
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from invase_service.server.error_responses import render
from invase_service.server.middleware import traces
from invase_service.server.middleware.admission import Admission
from invase_service.server.middleware.delivery import Delivery
from invase_service.server.middleware.fast_path import FastPath
from invase_service.server.middleware.gateway import Gateway
from invase_service.server.middleware.head import HeadAsGet
from invase_service.server.observability.prometheus import SHARED_FOLDER
from invase_service.server.openapi.document import document
from invase_service.server.routes import explorer_files, kserve, native, open_inference, page
from invase_service.server.service import Service


def create_app(service: Service) -> FastAPI:
    """`service` has loaded its models already, so the first request is as quick as any."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks = [
            asyncio.create_task(task()) for task in (service.watch_models, service.flush_metrics)
        ]
        yield
        for task in tasks:
            task.cancel()
        service.monitor.flush()
        if SHARED_FOLDER in os.environ:
            mark_process_dead(os.getpid())

    telemetry = traces.telemetry()
    app: FastAPI = FastAPIOffline(
        title="invase-service",
        version=metadata.version("invase-service"),
        lifespan=lifespan,
        redoc_url=None,
        static_url="/docs-assets",
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry=telemetry,
    )
    app.state.service = service
    for module in (native, page, explorer_files, open_inference, kserve):
        app.include_router(module.router)
    app.mount("/static", page.Files(directory=page.STATIC))
    app.openapi = lambda: document(app, service)  # type: ignore[method-assign]
    # FastAPI would render these in its own format. Every other error reaches the gateway.
    app.add_exception_handler(HTTPException, _reject)
    app.add_middleware(FastPath, routers=[native.router, open_inference.router])
    app.add_middleware(Admission, settings=service.settings, scheduler=service.scheduler)
    app.add_middleware(Delivery, settings=service.settings)
    app.add_middleware(HeadAsGet)
    app.add_middleware(Gateway, service=service)
    if telemetry["auto_configure"]:
        app.add_middleware(traces.SpanDetails)
    if origins := [o.strip() for o in service.settings.cors_origins.split(",") if o.strip()]:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "HEAD", "POST"],
            allow_headers=["Authorization", "Content-Encoding", "Content-Type", "X-Request-ID"],
            expose_headers=["Retry-After", "X-Model-Digest", "X-Request-ID"],
        )
    return app


async def _reject(request: Request, error: Any) -> Response:
    if error.status_code == 405 and (error.headers or {}).get("Allow") == "GET":
        error.headers = {"Allow": "GET, HEAD"}
    return render(request.scope, error)
