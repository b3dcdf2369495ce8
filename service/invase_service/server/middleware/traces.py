"""Traces. FastAPI's OpenTelemetry support reads `traceparent`, makes the spans and exports them."""

import os
from importlib import metadata

from fastapi.telemetry import TelemetryConfig
from opentelemetry import trace
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from invase_service.server.error_responses import route_path
from invase_service.server.middleware.gateway import PROBES
from invase_service.server.observability.logs import log

ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def telemetry() -> TelemetryConfig:
    """Only traces are sent. An exception's message, in a log record, might quote a value."""
    return {
        "auto_configure": _can_export(),
        "metrics": False,
        "logs": False,
        "operation_spans": False,
        "exclude": lambda scope: (path := route_path(scope)) in PROBES or path == "/metrics",
    }


def _can_export() -> bool:
    if not any(map(os.getenv, ENDPOINTS)):
        return False
    try:
        metadata.version("opentelemetry-exporter-otlp-proto-http")
    except metadata.PackageNotFoundError:
        # Clusters set these variables for every pod, so this must not stop the service.
        log("warning", "no_traces", detail="Sending traces needs the 'traces' extra.")
        return False
    return True


class SpanDetails:
    """Ties a request's span to its line in the log, and names routes that `FastPath` took."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        span = trace.get_current_span()

        async def send_with_details(message: Message) -> None:
            if message["type"] == "http.response.start" and (logged := scope.get("logged")):
                span.set_attributes({f"invase.{name}": value for name, value in logged.items()})
                logged["trace_id"] = trace.format_trace_id(span.get_span_context().trace_id)
                if route := getattr(scope.get("route"), "path", None):
                    span.update_name(f"{scope['method']} {route}")
                    span.set_attribute("http.route", route)
            await send(message)

        await self.app(scope, receive, send_with_details if span.is_recording() else send)
